#pragma once

#include "engine/storage/remote/http.h"
#include "engine/storage/storage.h"

namespace regraft {

// One version of a file on a server.
struct RemoteObject {
  int64_t size_bytes = 0;
  std::string version;
  // Sends a GET for it, and throws unless that succeeds.
  std::function<HttpReply(HttpRequest)> get;
  // A config or an index is read several times, so it is kept.
  std::mutex mutex{};
  std::string text{};
};

std::shared_ptr<InputFile> remote_file(Location location, std::shared_ptr<RemoteObject> object);

// Asks for a URL once, and then for where that led, until that link expires.
class SignedLink {
 public:
  HttpReply get(HttpClient& client, HttpRequest request);

 private:
  std::mutex mutex_;
  std::string url_;
};

[[noreturn]] void fail_changed_on_server(const std::string& subject);
[[noreturn]] void fail_to_serve_ranges(const std::string& subject);

// A storage that is only read.
class ReadOnlyStorage : public Storage {
 public:
  bool is_remote() const override { return true; }
  void check_is_writable(const Path& output) const override;
  void check_destination(const Destination& destination) const override {
    check_is_writable(destination.folder);
  }
  std::unique_ptr<PendingOutput> begin_output(const Destination& destination,
                                              const std::optional<SharedJob>& job) override;
};

// A path as a key: without `.`, `..` or a last slash.
std::string key_of_path(const Path& path);

std::shared_ptr<Storage> hub_storage(const std::string& repository, const std::string& revision);
std::shared_ptr<Storage> s3_storage(const std::string& bucket);
Location url_location(const std::string& url);

}  // namespace regraft
