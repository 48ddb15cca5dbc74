// One file at an http or https URL.

#include <fmt/format.h>

#include <array>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/storage/remote/remote_file.h"

namespace regraft {
namespace {

class UrlStorage : public ReadOnlyStorage {
 public:
  // A query or a password may be a secret, so neither is shown.
  explicit UrlStorage(std::string url) : url_(std::move(url)) {
    std::string shown = url_.substr(0, url_.find_first_of("?#"));
    const size_t host = shown.find("://") + 3;
    if (const size_t at = shown.rfind('@', shown.find('/', host)); at != std::string::npos)
      shown.erase(host, at + 1 - host);
    if (shown.find('/', host) == std::string::npos) shown += '/';
    folder_ = shown.substr(0, shown.rfind('/') + 1);
    name = shown.substr(folder_.size());
  }

  std::string url_of(const Path& path) const override { return folder_ + path.string(); }
  FileStatus status(const Path& path) const override {
    return {key_of_path(path) == name ? FileStatus::Kind::file : FileStatus::Kind::absent};
  }
  std::vector<FolderItem> list(const Path& /*folder*/) const override { return {}; }

  std::shared_ptr<InputFile> open(const Location& location) override {
    if (!location.is_file())
      throw BadInput(location.string() + " is not read, since a URL stands for one file",
                     "download the folder first");
    const std::scoped_lock lock(mutex_);
    if (!object_) object_ = look_up(location.string());
    return remote_file(location, object_);
  }

  std::string name;

 private:
  static std::string version_of(const HttpReply& reply) {
    return reply.header("etag") + reply.header("last-modified");
  }

  // A signed URL is good for GET alone, so this asks for the first byte.
  std::shared_ptr<RemoteObject> look_up(const std::string& subject) {
    std::array<std::byte, 1> first{};
    const HttpReply reply = link_.get(
        client_, {.subject = subject, .url = url_, .headers = {"Range: bytes=0-0"}, .into = first});
    if (!reply.ok() && reply.status != 416) refuse(subject, reply);
    const std::string range = reply.header("content-range");
    const size_t slash = range.find('/');
    if (slash == std::string::npos || !is_digit(range[slash + 1])) fail_to_serve_ranges(subject);
    auto object = std::make_shared<RemoteObject>();
    object->size_bytes = std::strtoll(range.c_str() + slash + 1, nullptr, 10);
    object->version = fmt::format("{} {}", object->size_bytes, version_of(reply));
    object->get = [this, version = version_of(reply)](HttpRequest request) {
      request.url = url_;
      HttpReply later = link_.get(client_, request);
      if (later.status == 404 || later.status == 416 ||
          (later.ok() && version_of(later) != version))
        fail_changed_on_server(request.subject);
      if (!later.ok()) refuse(request.subject, later);
      return later;
    };
    return object;
  }

  [[noreturn]] static void refuse(const std::string& subject, const HttpReply& reply) {
    if (reply.status == 404 || reply.status == 410)
      throw BadInput(subject + " does not exist", "check the URL");
    throw BadInput(fmt::format("{} may not be read (status {})", subject, reply.status),
                   "a signed link may have expired; for the hub or S3, write hf:// or s3://");
  }

  std::string url_;
  std::string folder_;
  HttpClient client_;
  SignedLink link_;
  std::mutex mutex_;
  std::shared_ptr<RemoteObject> object_;
};

}  // namespace

Location url_location(const std::string& url) {
  const auto storage = std::make_shared<UrlStorage>(url);
  return {storage, storage->name};
}

}  // namespace regraft
