#include "engine/storage/remote/s3_notes.h"

#include <fmt/format.h>

#include <random>

#include "engine/core/json.h"
#include "engine/core/text.h"

namespace regraft {

S3Notes::S3Notes(S3Bucket& bucket, const std::string& prefix, const Destination& destination,
                 std::string job)
    : bucket_(bucket), job_(std::move(job)) {
  // Outputs that are files may share their folder.
  const bool is_alone = destination.is_folder || destination.files.empty();
  start_ = prefix + kS3NotesFolder + (is_alone ? "" : hash_text(destination.files[0].name) + "-");
}

S3Notes::~S3Notes() {
  try {
    if (!claim_.empty() && !is_replaced(true)) bucket_.remove(leader_key());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next run takes over.
  }
}

void S3Notes::take_lead() {
  std::random_device random;
  claim_ = fmt::format("{} {:08x}{:08x}", job_, random(), random());
  bucket_.change("PUT", leader_key(), {}, claim_);
  // From now on, a refusal is taken for a note that is absent.
  bucket_.checked(bucket_.send(leader_key(), {}, {}), leader_key(), "read");
}

bool S3Notes::has_leader() const { return fetch(leader_key()).value_or("").starts_with(job_); }

bool S3Notes::is_replaced(bool is_cleanup) const {
  return !claim_.empty() && fetch(leader_key(), is_cleanup) != claim_;
}

void S3Notes::write(const Note& note) {
  const auto& [key, upload_id, etags, text] = note;
  bucket_.change("PUT", note_key(key), {},
                 dump_json({{"key", key}, {"id", upload_id}, {"etags", etags}, {"note", text}}));
}

std::optional<S3Notes::Note> S3Notes::read(const std::string& key) const {
  return read_at(note_key(key));
}

void S3Notes::discard(const std::string& key) { discard_at(note_key(key)); }

bool S3Notes::discard_all_but(const std::set<std::string>& keys) {
  std::set<std::string> kept;
  for (const std::string& key : keys) kept.insert(note_key(key));
  if (!claim_.empty()) kept.insert(leader_key());
  auto found = bucket_.list(start_).value_or(std::vector<S3Bucket::Object>());
  std::erase_if(found, [&](const S3Bucket::Object& each) { return kept.contains(each.key); });
  for_each_index(found.size(), true, [&](size_t i) { discard_at(found[i].key); });
  return !found.empty();
}

std::string S3Notes::note_key(const std::string& key) const {
  return start_ + hash_text(job_ + key);
}

std::optional<std::string> S3Notes::fetch(const std::string& key, bool is_cleanup) const {
  const HttpReply reply = bucket_.send(key, {}, {.subject = {}, .is_cleanup = is_cleanup});
  // S3 says 403 for an absent key to those who may not list the whole bucket.
  if (reply.status == 404 || reply.status == 403) return std::nullopt;
  return bucket_.checked(reply, key, "read").body;
}

std::optional<S3Notes::Note> S3Notes::read_at(const std::string& note_key) const {
  const std::optional<std::string> text = fetch(note_key);
  if (!text) return std::nullopt;
  try {
    const Json form = Json::parse(*text);
    return Note{form.at("key").get<std::string>(), form.at("id").get<std::string>(),
                form.at("etags").get<std::vector<std::string>>(),
                form.at("note").get<std::string>()};
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

void S3Notes::discard_at(const std::string& note_key) {
  // Without an id, the request would delete the object itself.
  if (const std::optional<Note> note = read_at(note_key); note && !note->upload_id.empty())
    bucket_.remove(note->key, {{"uploadId", note->upload_id}});
  bucket_.remove(note_key);
}

}  // namespace regraft
