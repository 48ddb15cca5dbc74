#pragma once

#include "engine/storage/remote/s3_bucket.h"

namespace regraft {

// The hidden folder, in an output's own, that holds the notes.
inline constexpr const char* kS3NotesFolder = ".regraft-ranks/";

// What the ranks of a job tell each other, and later attempts, through the bucket: which uploads
// are finished, and which process leads.
//
// A machine that was cut off may come back at any time. So a note's key holds its job's name, which
// keeps another plan's bytes out, and a leader that has been replaced must delete nothing.
class S3Notes {
 public:
  // An upload that has all its parts, and is not completed.
  struct Note {
    std::string key;
    std::string upload_id;
    std::vector<std::string> etags;
    std::string text;
  };

  S3Notes(S3Bucket& bucket, const std::string& prefix, const Destination& destination,
          std::string job);
  S3Notes(const S3Notes&) = delete;
  S3Notes& operator=(const S3Notes&) = delete;
  // Gives up the lead.
  ~S3Notes();

  // Takes the lead from whoever has it.
  void take_lead();
  bool has_leader() const;
  // Whether another run has taken the lead from this one. If the bucket does not say, it throws.
  bool is_replaced(bool is_cleanup = false) const;

  void write(const Note& note);
  std::optional<Note> read(const std::string& key) const;
  // Deletes the note, and aborts its upload.
  void discard(const std::string& key);
  // Does so for the notes of all jobs, except this job's for these keys. Returns whether there was
  // anything to delete.
  bool discard_all_but(const std::set<std::string>& keys);

 private:
  std::string note_key(const std::string& key) const;
  std::string leader_key() const { return start_ + "leader"; }
  std::optional<std::string> fetch(const std::string& key, bool is_cleanup = false) const;
  std::optional<Note> read_at(const std::string& note_key) const;
  void discard_at(const std::string& note_key);

  S3Bucket& bucket_;
  std::string start_;  // Of every note's key.
  std::string job_;
  std::string claim_;  // What this process wrote as the leader. Else empty.
};

}  // namespace regraft
