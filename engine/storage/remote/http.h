#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace regraft {

struct HttpReply {
  long status = 0;
  std::map<std::string, std::string> headers{};  // By their names in lower case.
  std::string body{};
  int64_t received_bytes = 0;  // Into the request's `into`.
  std::string url{};           // Where the redirects led. It may be signed, so it is never shown.

  bool ok() const { return status / 100 == 2; }
  std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

struct HttpRequest {
  std::string subject;  // What messages call it.
  std::string url{};
  std::string method = "GET";
  std::vector<std::string> headers{};
  std::span<const std::byte> body{};
  // Takes the body of a success. The rest of a longer one is not waited for.
  std::span<std::byte> into{};
  // The token goes to this origin alone.
  std::string token{};
  std::string token_origin{};
  // If these are set, it is signed for S3, and follows no redirect.
  std::string aws_region{};
  std::string aws_keys{};
  // Replies that are worth another try, beside 408, 429 and 5xx.
  std::function<bool(const HttpReply&)> is_transient{};
  bool is_cleanup = false;  // It is given up on soon.
};

// Sends requests from any thread, over connections that it keeps open. It loads libcurl on first
// use.
class HttpClient {
 public:
  HttpClient() = default;
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  // Follows redirects, and tries again after faults that may pass. Throws OutsideFailure if they
  // last, and BadInput for a bad certificate or URL.
  HttpReply send(HttpRequest request);

 private:
  HttpReply send_with_retries(const HttpRequest& request);
  // Returns libcurl's result.
  int send_once(const HttpRequest& request, HttpReply& reply);

  std::mutex mutex_;
  std::vector<void*> idle_handles_;
  std::atomic<bool> has_answered_ = false;
};

// "https://host:443". Empty for what is no HTTP URL.
std::string origin_of(const std::string& url);
// Percent-encodes all but letters, digits, "-._~", and the characters in `kept`.
std::string url_escaped(std::string_view text, std::string_view kept = {});
// The first of these variables that is set and not empty.
std::string first_variable(std::initializer_list<const char*> names, std::string fallback = {});

}  // namespace regraft
