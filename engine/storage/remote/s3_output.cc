// Each file is a multipart upload, which nobody sees until `publish` completes it.

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/storage/remote/remote_file.h"
#include "engine/storage/remote/s3_notes.h"

namespace regraft {
namespace {

std::string folder_prefix(const Destination& destination) {
  const std::string key = key_of_path(destination.folder);
  return key.empty() ? "" : key + "/";
}

// For cleaning up, whose failure must not hide the run's result.
template <class Step>
void quietly(const Step& step) noexcept {
  try {
    step();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

struct Upload {
  struct Part {
    std::unique_ptr<std::byte[]> bytes;
    int64_t filled_bytes = 0;
  };
  std::string key;
  int64_t size_bytes = 0;
  std::string id{};                  // Empty before it has begun, and once it is no longer ours.
  std::vector<std::string> etags{};  // By part. Empty for one that is not uploaded.
  bool is_noted = false;             // If so, it stays open for a later attempt.
  std::map<int64_t, Part> open_parts{};
  std::mutex mutex{};
  std::mutex start_mutex{};
};

// Whoever fills a part uploads it, so a slow network holds the workers back.
class S3OutputFile : public OutputFile {
 public:
  S3OutputFile(S3Bucket& bucket, Upload& upload) : bucket_(bucket), upload_(upload) {}

  void write(int64_t offset_bytes, std::span<const std::byte> bytes) override {
    const int64_t part_bytes = s3_part_bytes(upload_.size_bytes);
    while (!bytes.empty()) {
      const int64_t index = offset_bytes / part_bytes;
      const int64_t size = std::min(part_bytes, upload_.size_bytes - (index * part_bytes));
      const int64_t count = std::min(std::ssize(bytes), size - (offset_bytes % part_bytes));
      std::unique_lock lock(upload_.mutex);
      Upload::Part& part = upload_.open_parts[index];
      if (!part.bytes) part.bytes = std::make_unique_for_overwrite<std::byte[]>(size);
      lock.unlock();
      std::copy_n(bytes.begin(), count, part.bytes.get() + (offset_bytes % part_bytes));
      lock.lock();
      part.filled_bytes += count;
      if (part.filled_bytes == size) {
        const auto full = upload_.open_parts.extract(index);
        lock.unlock();
        send_part(index, {reinterpret_cast<const char*>(full.mapped().bytes.get()),
                          static_cast<size_t>(size)});
      }
      offset_bytes += count;
      bytes = bytes.subspan(count);
    }
  }

  void sync(const Poll& /*poll*/) override {
    if (upload_.size_bytes == 0) send_part(0, {});
  }

 private:
  void send_part(int64_t index, std::string_view bytes) {
    upload_.etags[index] =
        bucket_
            .change("PUT", upload_.key,
                    {{"partNumber", std::to_string(index + 1)}, {"uploadId", id()}}, bytes)
            .header("etag");
  }

  std::string id() {
    const std::scoped_lock lock(upload_.start_mutex);
    if (!upload_.id.empty()) return upload_.id;
    ThreadPoll::check();
    // To stop in the middle of this would leave an upload whose id nobody knows.
    const ThreadPoll no_stopping([] {});
    return upload_.id = xml_text(bucket_.change("POST", upload_.key, {{"uploads", ""}}).body,
                                 "InitiateMultipartUploadResult.UploadId");
  }

  S3Bucket& bucket_;
  Upload& upload_;
};

class S3Output : public PendingOutput {
 public:
  S3Output(S3Bucket& bucket, Destination destination, const std::optional<SharedJob>& job,
           std::function<void()> on_published)
      : bucket_(bucket),
        destination_(std::move(destination)),
        prefix_(folder_prefix(destination_)),
        is_shared_(job.has_value()),
        notes_(bucket, prefix_, destination_, job ? job->name : ""),
        on_published_(std::move(on_published)) {
    if (job && job->is_leader) notes_.take_lead();
  }
  S3Output(const S3Output&) = delete;
  S3Output& operator=(const S3Output&) = delete;
  ~S3Output() override {
    std::vector<Removal> open;
    for (const auto& [name, upload] : uploads_) {
      if (!upload.id.empty() && !upload.is_noted)
        open.push_back({upload.key, {{"uploadId", upload.id}}});
    }
    remove(open);
  }

  bool is_streamed() const override { return true; }

  std::unique_ptr<OutputFile> open(const std::string& name, int64_t size_bytes) override {
    return std::make_unique<S3OutputFile>(bucket_, upload_of(name, size_bytes));
  }

  void publish() override {
    check_still_leads();
    check_s3_destination(bucket_, destination_);
    // A loader starts from the last, so until then it finds nothing.
    std::vector<Removal> made;
    std::mutex mutex;
    try {
      for (const int turn : {0, 1, 2}) {
        std::vector<DestinationFile> files = destination_.files;
        std::erase_if(files, [&](const DestinationFile& file) {
          return (file.replaceable ? 2 : file.entry_point ? 1 : 0) != turn;
        });
        if (turn > 0 && !files.empty()) check_still_leads();
        for_each_index(files.size(), true, [&](size_t i) {
          Upload& upload = uploads_.at(files[i].name);
          {
            const std::scoped_lock lock(mutex);
            // A noted upload that cannot be completed would fail every later attempt too.
            if (upload.is_noted) made.push_back({upload.key, {{"uploadId", upload.id}}});
            if (destination_.files.size() > 1 && !files[i].replaceable)
              made.push_back({upload.key, {}});
          }
          complete(upload);
        });
      }
    } catch (...) {
      // Once another run has taken over, these objects may be its finished output.
      bool is_replaced = false;
      quietly([&] {
        is_replaced = notes_.is_replaced(true);
        if (!is_replaced) remove(made);
      });
      if (is_replaced) fail_taken_over(bucket_.url_of(prefix_));
      throw;
    }
    made.clear();
    for (const std::string& name : destination_.obsolete) {
      if (!uploads_.contains(name)) made.push_back({prefix_ + name, {}});
    }
    remove(made);
    quietly([&] {
      if (notes_.discard_all_but({}) || is_shared_) abort_uploads_of_lost_ranks();
    });
    is_published_ = true;
    on_published_();
  }

  bool is_prepared() const override { return notes_.has_leader(); }

  void mark_finished(const std::string& name, const std::string& note) override {
    Upload& upload = uploads_.at(name);
    upload.is_noted = true;  // The note may arrive even if the request fails.
    notes_.write({upload.key, upload.id, upload.etags, note});
    if (notes_.has_leader()) return;
    notes_.discard(upload.key);
    fail_taken_over(bucket_.url_of(prefix_));
  }

  std::optional<std::string> finished_note(const std::string& name, int64_t size_bytes,
                                           bool only_if_unmodified) const override {
    Upload& upload = upload_of(name, size_bytes);
    const std::optional<S3Notes::Note> note = notes_.read(upload.key);
    if (!note || note->upload_id.empty() || note->etags.size() != upload.etags.size())
      return std::nullopt;
    if (only_if_unmodified) {
      // A lifecycle rule may have aborted it since. A part that differs fails `complete`.
      const S3Bucket::Query parts = {{"uploadId", note->upload_id}, {"max-parts", "1"}};
      if (!bucket_.send(upload.key, parts, {}).ok()) return std::nullopt;
    } else {
      upload.id = note->upload_id;
      upload.etags = note->etags;
      upload.is_noted = true;
    }
    return note->text;
  }

  void keep_only(const std::set<std::string>& names) override {
    if (is_published_) return;
    check_still_leads();
    std::set<std::string> keys;
    for (const std::string& name : names) keys.insert(prefix_ + name);
    notes_.discard_all_but(keys);
  }

 private:
  using Removal = std::pair<std::string, S3Bucket::Query>;

  void check_still_leads() const {
    if (notes_.is_replaced()) fail_taken_over(bucket_.url_of(prefix_));
  }

  void abort_uploads_of_lost_ranks() {
    for_each_index(destination_.files.size(), true, [&](size_t i) {
      const std::string key = prefix_ + destination_.files[i].name;
      for (const std::string& id : bucket_.open_uploads(key))
        bucket_.remove(key, {{"uploadId", id}});
    });
  }

  Upload& upload_of(const std::string& name, int64_t size_bytes) const {
    const std::scoped_lock lock(mutex_);
    Upload& upload = uploads_[name];
    if (!upload.key.empty()) return upload;
    upload.key = prefix_ + name;
    upload.size_bytes = size_bytes;
    upload.etags.resize((std::max<int64_t>(size_bytes - 1, 0) / s3_part_bytes(size_bytes)) + 1);
    return upload;
  }

  void complete(Upload& upload) {
    std::string parts;
    for (size_t i = 0; i < upload.etags.size(); ++i) {
      if (upload.etags[i].empty())
        throw OutsideFailure(
            fmt::format("part {} of {} was not uploaded", i + 1, bucket_.url_of(upload.key)));
      parts += fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", i + 1,
                           upload.etags[i]);
    }
    bucket_.change("POST", upload.key, {{"uploadId", upload.id}},
                   "<CompleteMultipartUpload>" + parts + "</CompleteMultipartUpload>");
    upload.id.clear();
  }

  // Objects or uploads.
  void remove(const std::vector<Removal>& removals) noexcept {
    quietly([&] {
      for_each_index(removals.size(), true,
                     [&](size_t i) { bucket_.remove(removals[i].first, removals[i].second); });
    });
  }

  S3Bucket& bucket_;
  Destination destination_;
  std::string prefix_;
  bool is_shared_;
  bool is_published_ = false;
  S3Notes notes_;
  std::function<void()> on_published_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Upload> uploads_;
};

}  // namespace

void check_s3_destination(S3Bucket& bucket, const Destination& destination) {
  const std::string prefix = folder_prefix(destination);
  const auto fail_not_replaced = [&](const std::string& key) {
    throw BadInput(
        bucket.url_of(key) + " already exists, and S3 cannot replace several files in one step",
        "choose another output, or delete this one first");
  };
  const auto list = [&](const std::string& start) {
    std::optional<std::vector<S3Bucket::Object>> found = bucket.list(start);
    if (!found) {
      throw BadInput(
          bucket.url_of(start) + " may not be listed, so it is not known whether the output exists",
          "check the credentials, and that they have the permission s3:ListBucket");
    }
    return *found;
  };
  for (const DestinationFile& file : destination.files) {
    if (!stays_inside(file.name))
      throw BadInput(
          fmt::format("'{}' does not name a file inside {}", file.name, bucket.url_of(prefix)));
  }
  if (destination.is_folder) {
    if (bucket.head(key_of_path(destination.folder)).value_or(S3Bucket::Object{}).size_bytes > 0)
      throw BadInput(
          bucket.url_of(key_of_path(destination.folder)) + " exists, and is not a folder",
          "choose another output");
    for (const S3Bucket::Object& object : list(prefix)) {
      if (object.key != prefix && object.key != prefix + kS3NotesFolder) fail_not_replaced(prefix);
    }
    return;
  }
  for (const DestinationFile& file : destination.files) {
    const std::string key = prefix + file.name;
    for (const S3Bucket::Object& object : list(key)) {
      if (object.key == key + "/")
        throw BadInput(bucket.url_of(key) + " is a folder, but a file is to be written",
                       "name a file inside it");
      if (object.key != key || file.replaceable) continue;
      if (destination.files.size() > 1) fail_not_replaced(key);
      if (!destination.replace)
        throw BadInput(bucket.url_of(key) + " already exists",
                       "pass --force to replace it, or choose another output");
    }
  }
}

std::unique_ptr<PendingOutput> s3_output(S3Bucket& bucket, const Destination& destination,
                                         const std::optional<SharedJob>& job,
                                         std::function<void()> on_published) {
  return std::make_unique<S3Output>(bucket, destination, job, std::move(on_published));
}

}  // namespace regraft
