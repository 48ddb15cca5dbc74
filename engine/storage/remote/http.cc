#include "engine/storage/remote/http.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <thread>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/platform/process.h"
#include "engine/storage/remote/libcurl.h"
#include "engine/storage/storage.h"

namespace regraft {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Transfer {
  const HttpRequest& request;
  HttpReply& reply;
  std::span<const std::byte> unsent;
  bool has_enough = false;
  std::exception_ptr cancellation{};
};

size_t take_header(char* data, size_t /*one*/, size_t count, void* state) {
  HttpReply& reply = static_cast<Transfer*>(state)->reply;
  const std::string line(data, count);
  const size_t colon = line.find(':');
  if (line.starts_with("HTTP/")) {
    reply = {.status = std::strtol(line.c_str() + std::min(line.find(' '), count), nullptr, 10)};
  } else if (colon != std::string::npos) {
    const size_t first = std::min(line.find_first_not_of(" \t", colon + 1), count);
    const size_t end = std::max(line.find_last_not_of(" \t\r\n") + 1, first);
    reply.headers[lower_case(line.substr(0, colon))] = line.substr(first, end - first);
  }
  return count;
}

size_t take_body(char* data, size_t /*one*/, size_t count, void* state) {
  auto& [request, reply, unsent, has_enough, cancellation] = *static_cast<Transfer*>(state);
  if (request.into.empty() || !reply.ok()) {
    has_enough = reply.body.size() > kMaxTextBytes;
    return has_enough ? 0 : (reply.body.append(data, count), count);
  }
  const size_t taken = std::min(count, request.into.size() - reply.received_bytes);
  std::memcpy(request.into.data() + reply.received_bytes, data, taken);
  reply.received_bytes += static_cast<int64_t>(taken);
  has_enough = taken < count;
  return taken;
}

size_t give_body(char* data, size_t /*one*/, size_t count, void* state) {
  std::span<const std::byte>& unsent = static_cast<Transfer*>(state)->unsent;
  count = std::min(count, unsent.size());
  std::copy_n(unsent.begin(), count, reinterpret_cast<std::byte*>(data));
  unsent = unsent.subspan(count);
  return count;
}

int check_for_cancellation(void* state, curl_off_t /*a*/, curl_off_t /*b*/, curl_off_t /*c*/,
                           curl_off_t /*d*/) {
  try {
    ThreadPoll::check();
    return 0;
  } catch (...) {
    static_cast<Transfer*>(state)->cancellation = std::current_exception();
    return 1;
  }
}

// A part of `url`, after following `link` from it.
std::string url_part(const std::string& url, CURLUPart part, unsigned flags,
                     const std::string& link = {}) {
  const Libcurl& curl = libcurl();
  const std::unique_ptr<CURLU, decltype(curl.url_cleanup)> parsed(curl.url(), curl.url_cleanup);
  char* text = nullptr;
  if (curl.url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      (!link.empty() && curl.url_set(parsed.get(), CURLUPART_URL, link.c_str(), 0) != CURLUE_OK) ||
      curl.url_get(parsed.get(), part, &text, flags) != CURLUE_OK)
    return {};
  return std::unique_ptr<char, decltype(curl.free)>(text, curl.free).get();
}

// S3 and most servers say Retry-After. The hub says RateLimit: "resolvers";r=0;t=55.
Seconds stated_wait(const HttpReply& reply) {
  const std::string limit = reply.header("ratelimit");
  const size_t time = limit.find(";t=");
  const std::string text =
      time == std::string::npos ? reply.header("retry-after") : limit.substr(time + 3);
  return Seconds(reply.status == 429 ? std::max(0L, std::strtol(text.c_str(), nullptr, 10)) : 0);
}

Seconds patience() {
  const long stated =
      std::strtol(environment_variable("REGRAFT_RETRY_SECONDS").c_str(), nullptr, 10);
  return Seconds(stated > 0 ? stated : 60);
}

void sleep_unless_cancelled(Seconds time) {
  constexpr Seconds kStep(0.02);
  for (; time > Seconds(0); time -= kStep) {
    ThreadPoll::check();
    std::this_thread::sleep_for(std::min(time, kStep));
  }
}

}  // namespace

std::string origin_of(const std::string& url) {
  const std::string scheme = url_part(url, CURLUPART_SCHEME, 0);
  if (scheme != "http" && scheme != "https") return {};
  return fmt::format("{}://{}:{}", scheme, lower_case(url_part(url, CURLUPART_HOST, 0)),
                     url_part(url, CURLUPART_PORT, CURLU_DEFAULT_PORT));
}

std::string url_escaped(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const char c : text) {
    const bool is_plain = is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
                          std::string_view("-._~").find(c) != std::string_view::npos ||
                          kept.find(c) != std::string_view::npos;
    escaped += is_plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return escaped;
}

std::string first_variable(std::initializer_list<const char*> names, std::string fallback) {
  for (const char* name : names) {
    if (std::string value = environment_variable(name); !value.empty()) return value;
  }
  return fallback;
}

HttpClient::~HttpClient() {
  for (void* handle : idle_handles_) libcurl().easy_cleanup(handle);
}

int HttpClient::send_once(const HttpRequest& request, HttpReply& reply) {
  const Libcurl& curl = libcurl();
  std::unique_lock lock(mutex_);
  CURL* handle = idle_handles_.empty() ? curl.easy_init() : idle_handles_.back();
  if (!idle_handles_.empty()) idle_handles_.pop_back();
  lock.unlock();
  const auto set = [&](CURLoption option, auto value) {
    (curl.easy_setopt)(handle, option, value);
  };
  const auto set_text = [&](CURLoption option, const std::string& text) {
    if (!text.empty()) set(option, text.c_str());
  };
  Transfer transfer{request, reply, request.body};
  curl_slist* headers = curl.slist_append(nullptr, "Accept: */*");
  for (const std::string& line : request.headers) curl.slist_append(headers, line.c_str());
  if (!request.token.empty() && origin_of(request.url) == request.token_origin)
    curl.slist_append(headers, ("Authorization: Bearer " + request.token).c_str());
  set_text(CURLOPT_URL, request.url);
  set(CURLOPT_HTTPHEADER, headers);
  set(CURLOPT_USERAGENT, "regraft");
  set(CURLOPT_NOSIGNAL, 1L);
  // An empty Expect header would also save this wait, but libcurl 7.88 signs one and leaves it out.
  set(CURLOPT_EXPECT_100_TIMEOUT_MS, 0L);
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  // Ranges come faster over a connection each than as streams of one.
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_BUFFERSIZE, 1L << 18);
  set(CURLOPT_UPLOAD_BUFFERSIZE, 1L << 18);
  const long stall_seconds =
      request.is_cleanup ? 5 : std::lround(std::ceil(patience().count() / 2));
  set(CURLOPT_CONNECTTIMEOUT, stall_seconds);
  set(CURLOPT_LOW_SPEED_TIME, stall_seconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set_text(CURLOPT_CAINFO, default_certificates());
  set_text(CURLOPT_CAINFO,
           first_variable({request.aws_region.empty() ? "" : "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE",
                           "CURL_CA_BUNDLE", "SSL_CERT_FILE"}));
  // libcurl reads the other variables for proxies itself.
  if (request.url.starts_with("http:"))
    set_text(CURLOPT_PROXY, first_variable({"http_proxy", "HTTP_PROXY"}));
  if (!request.aws_keys.empty()) {
    set_text(CURLOPT_AWS_SIGV4, "aws:amz:" + request.aws_region + ":s3");
    set_text(CURLOPT_USERPWD, request.aws_keys);
  }
  set(CURLOPT_NOBODY, long{request.method == "HEAD"});
  if (request.method == "PUT" || request.method == "POST") {
    set(CURLOPT_UPLOAD, 1L);
    set(CURLOPT_INFILESIZE_LARGE, curl_off_t{std::ssize(request.body)});
  }
  set_text(CURLOPT_CUSTOMREQUEST, request.method);
  set(CURLOPT_HEADERFUNCTION, take_header);
  set(CURLOPT_WRITEFUNCTION, take_body);
  set(CURLOPT_READFUNCTION, give_body);
  set(CURLOPT_XFERINFOFUNCTION, check_for_cancellation);
  set(CURLOPT_NOPROGRESS, 0L);
  for (const CURLoption option :
       {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_READDATA, CURLOPT_XFERINFODATA})
    set(option, &transfer);

  const CURLcode result = curl.easy_perform(handle);
  curl.easy_reset(handle);
  curl.slist_free_all(headers);
  lock.lock();
  idle_handles_.push_back(handle);
  if (transfer.cancellation) std::rethrow_exception(transfer.cancellation);
  return transfer.has_enough ? CURLE_OK : result;
}

HttpReply HttpClient::send_with_retries(const HttpRequest& request) {
  constexpr Seconds kLongestBackoff(8);
  constexpr Seconds kLongestStatedWait(900);
  constexpr Seconds kBrief(5);
  const Clock::time_point start = Clock::now();
  Seconds excused(0);
  std::minstd_rand jitter(start.time_since_epoch().count());
  for (Seconds backoff(0.1);; backoff = std::min(2 * backoff, kLongestBackoff)) {
    HttpReply reply;
    const auto result = static_cast<CURLcode>(send_once(request, reply));
    const std::string origin = origin_of(request.url);
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE) {
      throw BadInput(
          fmt::format("{}: the certificate of {} cannot be verified", request.subject, origin),
          "if it is your own, name a file of trusted certificates in SSL_CERT_FILE");
    }
    // A server that has never been reached is more likely mistyped than down for a moment.
    if (result != CURLE_COULDNT_RESOLVE_HOST && result != CURLE_COULDNT_CONNECT)
      has_answered_ = true;
    const bool may_pass = result != CURLE_OK || reply.status == 408 || reply.status == 429 ||
                          (reply.status >= 500 && reply.status != 501) ||
                          (request.is_transient && request.is_transient(reply));
    if (!may_pass) return reply;
    excused += stated_wait(reply);
    const Seconds allowed =
        has_answered_ && !request.is_cleanup ? patience() : std::min(kBrief, patience());
    const Seconds left = allowed + excused - (Clock::now() - start);
    if (left <= Seconds(0) || excused > kLongestStatedWait) {
      throw OutsideFailure(fmt::format("{}: {} keeps failing ({})", request.subject, origin,
                                       result == CURLE_OK ? fmt::format("status {}", reply.status)
                                                          : libcurl().easy_strerror(result)),
                           reply.status == 429
                               ? "it limits the rate of requests, so try again later"
                               : "check the connection, and run again");
    }
    const Seconds wait = backoff * std::uniform_real_distribution(0.5, 1.0)(jitter);
    sleep_unless_cancelled(std::max(stated_wait(reply), std::min(wait, left)));
  }
}

HttpReply HttpClient::send(HttpRequest request) {
  constexpr int kMaxRedirects = 10;
  for (int count = 0;; ++count) {
    if (origin_of(request.url).empty())
      throw BadInput(request.subject + " leads to no valid http or https URL",
                     "check it, and any endpoint that is set");
    HttpReply reply = send_with_retries(request);
    reply.url = request.url;
    if (reply.status / 100 != 3 || reply.header("location").empty() || !request.aws_region.empty())
      return reply;
    request.url = url_part(reply.url, CURLUPART_URL, 0, reply.header("location"));
    if (count == kMaxRedirects ||
        (reply.url.starts_with("https:") && !request.url.starts_with("https:")))
      throw BadInput(request.subject + " redirects in a circle, or from https to plain http");
  }
}

}  // namespace regraft
