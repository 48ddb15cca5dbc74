// A bucket as folders and files. What it has listed once, it keeps, so a run sees one state.

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/storage/remote/remote_file.h"
#include "engine/storage/remote/s3_bucket.h"

namespace regraft {
namespace {

class S3Storage : public Storage {
 public:
  explicit S3Storage(const std::string& bucket) : bucket_(bucket) {}

  bool is_remote() const override { return true; }
  std::string url_of(const Path& path) const override { return bucket_.url_of(path); }
  Path absolute_path(const Path& path) const override { return key_of_path(path); }
  int64_t part_bytes(int64_t file_bytes) const override { return s3_part_bytes(file_bytes); }

  FileStatus status(const Path& path) const override {
    const std::string key = key_of_path(path);
    if (key.empty()) return {FileStatus::Kind::folder};
    const std::scoped_lock lock(mutex_);
    if (!listed_.contains(key.substr(0, key.rfind('/') + 1))) learn(key);
    // Some tools mark a folder by an empty object of its name.
    const auto file = objects_.find(key);
    const bool is_folder = objects_.contains(key + "/");
    if (file != objects_.end() && (!is_folder || file->second->size_bytes > 0))
      return {FileStatus::Kind::file};
    return {is_folder ? FileStatus::Kind::folder : FileStatus::Kind::absent};
  }

  std::vector<FolderItem> list(const Path& folder) const override {
    const std::string key = key_of_path(folder);
    const std::string prefix = key.empty() ? "" : key + "/";
    const std::scoped_lock lock(mutex_);
    learn(prefix);
    std::map<std::string, FileStatus> found;
    for (auto each = objects_.upper_bound(prefix);
         each != objects_.end() && each->first.starts_with(prefix); ++each) {
      const std::string rest = each->first.substr(prefix.size());
      const std::string name = rest.substr(0, rest.find('/'));
      if (stays_inside(name)) found[name] = status(prefix + name);
    }
    std::vector<FolderItem> items;
    items.reserve(found.size());
    for (const auto& [name, its_status] : found) items.push_back({name, its_status});
    return items;
  }

  std::shared_ptr<InputFile> open(const Location& location) override {
    const std::string key = key_of_path(location.path());
    if (location.is_folder())
      throw BadInput(location.string() + " is a folder, not a file", "name a file in it");
    if (!location.is_file()) {
      // This tells what is absent from what is not permitted.
      bucket_.checked(bucket_.send(key, {}, {.subject = {}, .method = "HEAD"}), key, "read");
      fail_changed_on_server(location.string());
    }
    const std::scoped_lock lock(mutex_);
    return remote_file(location, objects_.at(key));
  }

  void check_destination(const Destination& destination) const override {
    check_s3_destination(bucket_, destination);
  }

  std::unique_ptr<PendingOutput> begin_output(const Destination& destination,
                                              const std::optional<SharedJob>& job) override {
    check_destination(destination);
    return s3_output(bucket_, destination, job, [this] {
      const std::scoped_lock lock(mutex_);
      listed_.clear();
      objects_.clear();
    });
  }

 private:
  void learn(const std::string& prefix) const {
    if (listed_.contains(prefix)) return;
    std::optional<std::vector<S3Bucket::Object>> found = bucket_.list(prefix);
    if (!found && (prefix.empty() || prefix.ends_with('/'))) {
      throw BadInput(bucket_.url_of(prefix) + " may not be listed",
                     "ask for the permission s3:ListBucket, or name a single file");
    }
    if (const auto one = found ? std::nullopt : bucket_.head(prefix)) found = {{*one}};
    for (const auto& [key, size_bytes, etag] : found.value_or(std::vector<S3Bucket::Object>())) {
      const auto object = std::make_shared<RemoteObject>();
      object->size_bytes = size_bytes;
      object->version = etag;
      object->get = [this, own = key, tag = etag](HttpRequest request) {
        if (!tag.empty()) request.headers.push_back("If-Match: " + tag);
        const HttpReply reply = bucket_.send(own, {}, std::move(request));
        if (reply.status == 404 || reply.status == 412 || reply.status == 416)
          fail_changed_on_server(bucket_.url_of(own));
        return bucket_.checked(reply, own, "read");
      };
      objects_.emplace(key, object);
    }
    listed_.insert(prefix);
  }

  mutable S3Bucket bucket_;
  mutable std::recursive_mutex mutex_;
  mutable std::set<std::string> listed_;  // Prefixes.
  mutable std::map<std::string, std::shared_ptr<RemoteObject>> objects_;
};

}  // namespace

std::shared_ptr<Storage> s3_storage(const std::string& bucket) {
  return std::make_shared<S3Storage>(bucket);
}

}  // namespace regraft
