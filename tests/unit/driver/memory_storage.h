#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "engine/core/errors.h"
#include "engine/storage/storage.h"

namespace regraft::testing {

// Shaped like an object store. A folder is only a prefix that some keys share, nothing is renamed,
// and an object appears whole, when it is published. It overrides no more than it must.
class MemoryStorage : public Storage {
 public:
  struct Range {
    int64_t offset_bytes = 0;
    int64_t count_bytes = 0;
  };
  // One call of `read` or of `read_ranges`.
  struct Fetch {
    std::string key;
    std::vector<Range> ranges;
    bool is_batch = false;
  };

  explicit MemoryStorage(std::string bucket) : bucket_(std::move(bucket)) {}

  std::set<std::string> unlistable;

  void put(const std::string& key, std::string content) {
    objects_[key] = std::make_shared<const std::string>(std::move(content));
  }
  const std::string& get(const std::string& key) const { return *objects_.at(key); }
  std::vector<std::string> keys_under(const std::string& prefix) const {
    std::vector<std::string> keys;
    for (const auto& [key, content] : objects_) {
      if (key.starts_with(prefix)) keys.push_back(key.substr(prefix.size()));
    }
    return keys;
  }
  // Those since the last call.
  std::vector<Fetch> take_fetches() { return std::exchange(fetches_, {}); }

  std::string url_of(const Path& path) const override {
    return "memory://" + bucket_ + "/" + key_of(path);
  }

  FileStatus status(const Path& path) const override {
    if (objects_.contains(key_of(path))) return {FileStatus::Kind::file};
    const bool is_prefix = key_of(path).empty() || !keys_under(prefix_of(path)).empty();
    return {is_prefix ? FileStatus::Kind::folder : FileStatus::Kind::absent};
  }

  std::vector<FolderItem> list(const Path& folder) const override {
    if (unlistable.contains(key_of(folder))) throw BadInput("may not list " + url_of(folder));
    if (status(folder).kind != FileStatus::Kind::folder)
      throw BadInput("no key starts with " + url_of(folder));
    std::set<std::string> names;
    for (const std::string& key : keys_under(prefix_of(folder)))
      names.insert(key.substr(0, key.find('/')));
    std::vector<FolderItem> items;
    for (const std::string& name : names) items.push_back({name, status(folder / name)});
    return items;
  }

  std::shared_ptr<InputFile> open(const Location& location) override {
    const auto found = objects_.find(key_of(location.path()));
    if (found == objects_.end()) throw BadInput("there is no object " + location.string());
    return std::make_shared<Download>(*this, location, found->second);
  }

  void check_destination(const Destination& destination) const override {
    if (destination.replace) return;
    for (const DestinationFile& file : destination.files) {
      const Path path = destination.folder / file.name;
      if (!file.replaceable && objects_.contains(key_of(path)))
        throw BadInput(url_of(path) + " exists");
    }
  }

  std::unique_ptr<PendingOutput> begin_output(const Destination& destination,
                                              const std::optional<SharedJob>& job) override {
    if (job) throw std::logic_error("one process has this storage to itself");
    check_destination(destination);
    return std::make_unique<Upload>(*this, destination);
  }

 private:
  // Keeps the object as it was when it was opened.
  class Download : public InputFile {
   public:
    Download(MemoryStorage& storage, Location path, std::shared_ptr<const std::string> content)
        : InputFile(std::move(path)), storage_(storage), content_(std::move(content)) {}

    int64_t size_bytes() const override { return std::ssize(*content_); }
    void read(int64_t offset_bytes, std::span<std::byte> out) const override {
      fetch({{{offset_bytes, out}}}, false);
    }
    void read_ranges(std::span<const ReadRange> ranges,
                     const std::function<void(const ReadRange&)>& on_read) const override {
      fetch(ranges, true);
      for (const ReadRange& range : ranges) on_read(range);
    }

   private:
    void fetch(std::span<const ReadRange> ranges, bool is_batch) const {
      Fetch record{.key = key_of(path().path()), .is_batch = is_batch};
      for (const auto& [offset_bytes, out] : ranges) {
        check_range(offset_bytes, std::ssize(out));
        std::ranges::copy(std::as_bytes(std::span(*content_)).subspan(offset_bytes, out.size()),
                          out.begin());
        record.ranges.push_back({offset_bytes, std::ssize(out)});
      }
      const std::scoped_lock lock(storage_.fetches_mutex_);
      storage_.fetches_.push_back(std::move(record));
    }

    MemoryStorage& storage_;  // The location owns it.
    std::shared_ptr<const std::string> content_;
  };

  class UploadedFile : public OutputFile {
   public:
    explicit UploadedFile(std::string& content)
        : bytes_(std::as_writable_bytes(std::span(content))) {}

    void write(int64_t offset_bytes, std::span<const std::byte> bytes) override {
      if (offset_bytes + std::ssize(bytes) > std::ssize(bytes_))
        throw std::logic_error("a write goes past the size that was announced");
      std::ranges::copy(bytes, bytes_.begin() + offset_bytes);
    }
    void sync(const Poll& /*poll*/) override {}

   private:
    std::span<std::byte> bytes_;
  };

  class Upload : public PendingOutput {
   public:
    Upload(MemoryStorage& storage, Destination destination)
        : storage_(storage), destination_(std::move(destination)) {}

    std::unique_ptr<OutputFile> open(const std::string& name, int64_t size_bytes) override {
      const std::scoped_lock lock(mutex_);
      return std::make_unique<UploadedFile>(
          contents_.try_emplace(name, size_bytes, '\0').first->second);
    }
    void publish() override {
      for (const std::string& name : destination_.obsolete)
        storage_.objects_.erase(key_of(destination_.folder / name));
      for (const DestinationFile& file : destination_.files)
        storage_.put(key_of(destination_.folder / file.name), contents_.at(file.name));
    }

    bool is_prepared() const override { return true; }
    void mark_finished(const std::string& /*name*/, const std::string& /*note*/) override {}
    std::optional<std::string> finished_note(const std::string& /*name*/, int64_t /*size_bytes*/,
                                             bool /*only_if_untouched*/) const override {
      return std::nullopt;
    }
    void keep_only(const std::set<std::string>& /*names*/) override {}

   private:
    MemoryStorage& storage_;
    Destination destination_;
    std::mutex mutex_;
    std::map<std::string, std::string> contents_;
  };

  // Empty for the top, and with no slash at its end.
  static std::string key_of(const Path& path) {
    std::string key = path.lexically_normal();
    if (key.ends_with('/')) key.pop_back();
    return key == "." ? "" : key;
  }
  static std::string prefix_of(const Path& folder) {
    return key_of(folder).empty() ? "" : key_of(folder) + "/";
  }

  std::string bucket_;
  std::map<std::string, std::shared_ptr<const std::string>> objects_;
  std::mutex fetches_mutex_;
  std::vector<Fetch> fetches_;
};

}  // namespace regraft::testing
