#pragma once

#include <optional>

#include "engine/storage/remote/aws_settings.h"
#include "engine/storage/remote/http.h"
#include "engine/storage/storage.h"

namespace regraft {

// S3's requests, for one bucket and from any thread.
class S3Bucket {
 public:
  using Query = std::map<std::string, std::string>;
  struct Object {
    std::string key;  // That of a folder ends in "/".
    int64_t size_bytes = 0;
    std::string etag{};
  };

  explicit S3Bucket(std::string name) : name_(std::move(name)) {}

  std::string url_of(const std::string& key) const { return "s3://" + name_ + "/" + key; }
  // Returns whatever S3 answers.
  HttpReply send(const std::string& key, const Query& query, HttpRequest request);
  // Throws BadInput, with S3's reason, unless that is a success.
  HttpReply checked(HttpReply reply, const std::string& key, std::string_view verb) const;
  HttpReply change(const char* method, const std::string& key, const Query& query,
                   std::string_view body = {});
  // Deletes an object, or with an `uploadId` aborts an upload. It gives up soon, and ignores a
  // refusal.
  void remove(const std::string& key, const Query& query = {});
  // The objects and folders that start with the prefix, up to the next slash. Empty if the bucket
  // may not be listed.
  std::optional<std::vector<Object>> list(const std::string& prefix);
  // By a request for itself. Empty if it is absent, or may not be read.
  std::optional<Object> head(const std::string& key);
  // The ids of the key's open uploads. Empty if they may not be listed.
  std::vector<std::string> open_uploads(const std::string& key);

 private:
  std::string name_;
  HttpClient client_;
  std::mutex mutex_;
  std::optional<AwsSettings> settings_;
};

// The text at a path such as "Error.Code". Empty if there is none, or this is no XML.
std::string xml_text(const std::string& xml, const std::string& path);

// `on_published` is called once the bucket has changed.
std::unique_ptr<PendingOutput> s3_output(S3Bucket& bucket, const Destination& destination,
                                         const std::optional<SharedJob>& job,
                                         std::function<void()> on_published);
void check_s3_destination(S3Bucket& bucket, const Destination& destination);
// S3 takes at most 10,000 parts, of 5 MiB or more.
inline int64_t s3_part_bytes(int64_t file_bytes) {
  return std::max(int64_t{8} << 20, (file_bytes / 10'000) + 1);
}

}  // namespace regraft
