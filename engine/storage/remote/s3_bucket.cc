#include "engine/storage/remote/s3_bucket.h"

#include <fmt/format.h>

#include <boost/property_tree/xml_parser.hpp>
#include <sstream>

#include "engine/core/errors.h"

namespace regraft {
namespace {

using XmlTree = boost::property_tree::ptree;

XmlTree parse_xml(const std::string& xml) {
  XmlTree tree;
  std::istringstream stream(xml);
  try {
    boost::property_tree::read_xml(stream, tree);
  } catch (const boost::property_tree::ptree_error&) {
    return {};
  }
  return tree;
}

std::string error_code(const HttpReply& reply) {
  return reply.body.find("<Error") == std::string::npos ? "" : xml_text(reply.body, "Error.Code");
}

}  // namespace

std::string xml_text(const std::string& xml, const std::string& path) {
  return parse_xml(xml).get(path, "");
}

HttpReply S3Bucket::send(const std::string& key, const Query& query, HttpRequest request) {
  request.subject = url_of(key);
  // Completing an upload can fail inside a 200.
  request.is_transient = [](const HttpReply& reply) {
    const std::string code = error_code(reply);
    return code == "RequestTimeout" || code == "InternalError" || code == "SlowDown";
  };
  // Older libcurls sign the query as it stands, so it is given in its canonical form.
  std::string path = "/" + url_escaped(key, "/");
  for (const char* separator = "?"; const auto& [name, value] : query)
    path += std::exchange(separator, "&") + name + "=" + url_escaped(value);
  for (int turn = 0;; ++turn) {
    std::unique_lock lock(mutex_);
    if (!settings_) settings_ = find_aws_settings();
    const AwsSettings settings = settings_.value();
    lock.unlock();
    HttpRequest signed_request = request;
    // A name with dots would not fit the certificate as a part of the host.
    const std::string aws = fmt::format("s3.{}.amazonaws.com{}", settings.region,
                                        settings.region.starts_with("cn-") ? ".cn" : "");
    const std::string bucket = url_escaped(name_);
    signed_request.url =
        (!settings.endpoint.empty()             ? settings.endpoint + "/" + bucket
         : name_.find('.') != std::string::npos ? "https://" + aws + "/" + bucket
                                                : "https://" + bucket + "." + aws) +
        path;
    signed_request.aws_region = settings.region;
    if (!settings.key_id.empty()) {
      signed_request.aws_keys = settings.key_id + ":" + settings.secret;
      signed_request.headers.emplace_back("x-amz-content-sha256: UNSIGNED-PAYLOAD");
    }
    if (!settings.session_token.empty())
      signed_request.headers.push_back("x-amz-security-token: " + settings.session_token);
    HttpReply reply = client_.send(std::move(signed_request));
    if (reply.ok() || turn == 2) return reply;
    std::string region = reply.header("x-amz-bucket-region");
    if (region.empty()) region = xml_text(reply.body, "Error.Region");
    const bool is_elsewhere = (reply.status / 100 == 3 || reply.status == 400) && !region.empty() &&
                              region != settings.region;
    if (!is_elsewhere && error_code(reply) != "ExpiredToken") return reply;
    lock.lock();
    if (!is_elsewhere && settings_.value().session_token == settings.session_token)
      settings_ = find_aws_settings();
    settings_.value().region = is_elsewhere ? url_escaped(region) : settings.region;
  }
}

HttpReply S3Bucket::checked(HttpReply reply, const std::string& key, std::string_view verb) const {
  const std::string code = error_code(reply);
  if (reply.ok() && code.empty()) return reply;
  const std::string subject = url_of(key);
  if (code == "NoSuchBucket")
    throw BadInput(fmt::format("{} does not exist: there is no bucket {}", subject, name_),
                   "check its name, and AWS_ENDPOINT_URL");
  if (reply.status == 404 && code != "NoSuchUpload")
    throw BadInput(subject + " does not exist", "check the key");
  const std::string message =
      fmt::format("{} may not be {} ({})", subject, verb,
                  code.empty() ? fmt::format("status {}", reply.status) : code);
  if (reply.status == 401 || reply.status == 403 || code == "ExpiredToken" ||
      code == "InvalidToken")
    throw BadInput(message,
                   "check AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what "
                   "they are allowed");
  if (verb == "written" && code != "InvalidBucketName")
    throw OutsideFailure(message, xml_text(reply.body, "Error.Message"));
  throw BadInput(message, xml_text(reply.body, "Error.Message"));
}

HttpReply S3Bucket::change(const char* method, const std::string& key, const Query& query,
                           std::string_view body) {
  return checked(
      send(key, query, {.subject = {}, .method = method, .body = std::as_bytes(std::span(body))}),
      key, "written");
}

void S3Bucket::remove(const std::string& key, const Query& query) {
  send(key, query, {.subject = {}, .method = "DELETE", .is_cleanup = true});
}

std::optional<std::vector<S3Bucket::Object>> S3Bucket::list(const std::string& prefix) {
  std::vector<Object> objects;
  for (Query query = {{"list-type", "2"}, {"delimiter", "/"}, {"prefix", prefix}};;) {
    const HttpReply reply = send("", query, {});
    if (error_code(reply) == "AccessDenied") return std::nullopt;
    const XmlTree document = parse_xml(checked(reply, prefix, "read").body);
    const auto result = document.get_child_optional("ListBucketResult");
    if (!result)
      throw BadInput(url_of(prefix) + ": the server does not answer as S3 does",
                     "check AWS_ENDPOINT_URL");
    for (const auto& [kind, row] : *result) {
      if (kind == "Contents")
        objects.push_back({row.get("Key", ""), row.get("Size", int64_t{0}), row.get("ETag", "")});
      if (kind == "CommonPrefixes") objects.push_back({row.get("Prefix", "")});
    }
    const std::string next = result->get("NextContinuationToken", "");
    if (next.empty() || next == std::exchange(query["continuation-token"], next)) return objects;
  }
}

std::optional<S3Bucket::Object> S3Bucket::head(const std::string& key) {
  const HttpReply reply = send(key, {}, {.subject = {}, .method = "HEAD"});
  if (key.empty() || !reply.ok()) return std::nullopt;
  return Object{key, std::strtoll(reply.header("content-length").c_str(), nullptr, 10),
                reply.header("etag")};
}

std::vector<std::string> S3Bucket::open_uploads(const std::string& key) {
  // MinIO takes only a whole key as the prefix.
  const XmlTree document = parse_xml(
      send("", {{"uploads", ""}, {"prefix", key}}, {.subject = {}, .is_cleanup = true}).body);
  const auto result = document.get_child_optional("ListMultipartUploadsResult");
  if (!result) return {};
  std::vector<std::string> ids;
  for (const auto& [kind, row] : *result) {
    std::string id = row.get("UploadId", "");
    if (kind == "Upload" && row.get("Key", "") == key && !id.empty()) ids.push_back(std::move(id));
  }
  return ids;
}

}  // namespace regraft
