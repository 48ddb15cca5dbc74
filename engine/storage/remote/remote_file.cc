#include "engine/storage/remote/remote_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"

namespace regraft {
namespace {

class RemoteFile : public InputFile {
 public:
  RemoteFile(Location location, std::shared_ptr<RemoteObject> object)
      : InputFile(std::move(location)), object_(std::move(object)) {}

  int64_t size_bytes() const override { return object_->size_bytes; }
  Version version() const override { return {object_->version, object_->version}; }
  bool is_remote() const override { return true; }

  void read(int64_t offset_bytes, std::span<std::byte> out) const override {
    constexpr int64_t kMaxKeptBytes = int64_t{4} << 20;
    check_range(offset_bytes, std::ssize(out));
    const std::string ending = path().extension();
    if (size_bytes() > kMaxKeptBytes || (ending != ".json" && ending != ".yaml"))
      return fetch(offset_bytes, out);
    const std::scoped_lock lock(object_->mutex);
    if (std::ssize(object_->text) != size_bytes()) {
      std::string text(size_bytes(), '\0');
      fetch(0, std::as_writable_bytes(std::span(text)));
      object_->text = std::move(text);
    }
    std::ranges::copy(std::as_bytes(std::span(object_->text)).subspan(offset_bytes, out.size()),
                      out.begin());
  }

  void read_ranges(std::span<const ReadRange> ranges,
                   const std::function<void(const ReadRange&)>& on_read) const override {
    // A request takes about as long as this many bytes do.
    constexpr int64_t kMaxGapBytes = int64_t{256} << 10;
    constexpr int64_t kMaxMergedBytes = int64_t{8} << 20;
    while (!ranges.empty()) {
      const auto [start, first] = ranges.front();
      int64_t end = start;
      size_t count = 0;
      bool is_direct = true;
      for (const auto& [offset, out] : ranges) {
        const bool is_far =
            offset < end || offset > end + kMaxGapBytes || end - start >= kMaxMergedBytes;
        if (count > 0 && is_far) break;
        is_direct = is_direct && offset == end && out.data() == first.data() + (end - start);
        end = offset + std::ssize(out);
        ++count;
      }
      std::vector<std::byte> merged(is_direct ? 0 : end - start);
      read(start, is_direct ? std::span(first.data(), end - start) : merged);
      for (const ReadRange& range : ranges.first(count)) {
        if (!is_direct)
          std::copy_n(merged.begin() + (range.offset_bytes - start), range.out.size(),
                      range.out.begin());
        on_read(range);
      }
      ranges = ranges.subspan(count);
    }
  }

 private:
  // A server may give less than is asked for, if it says so.
  void fetch(int64_t offset_bytes, std::span<std::byte> out) const {
    while (!out.empty()) {
      HttpRequest request{.subject = path().string(), .into = out};
      const bool is_whole = std::ssize(out) == size_bytes();
      if (!is_whole)
        request.headers = {
            fmt::format("Range: bytes={}-{}", offset_bytes, offset_bytes + std::ssize(out) - 1)};
      const HttpReply reply = object_->get(request);
      const std::string range = reply.header("content-range");
      const std::string length = reply.header("content-length");
      if (!is_whole &&
          (reply.status != 206 || !range.starts_with(fmt::format("bytes {}-", offset_bytes))))
        fail_to_serve_ranges(request.subject);
      const bool has_its_size = is_whole ? length.empty() || length == std::to_string(size_bytes())
                                         : range.ends_with(fmt::format("/{}", size_bytes()));
      if (!has_its_size || reply.received_bytes == 0) fail_changed_on_server(request.subject);
      offset_bytes += reply.received_bytes;
      out = out.subspan(reply.received_bytes);
    }
  }

  std::shared_ptr<RemoteObject> object_;
};

}  // namespace

std::shared_ptr<InputFile> remote_file(Location location, std::shared_ptr<RemoteObject> object) {
  return std::make_shared<RemoteFile>(std::move(location), std::move(object));
}

HttpReply SignedLink::get(HttpClient& client, HttpRequest request) {
  constexpr int kMaxRenewals = 6;
  const std::string first = request.url;
  for (int renewals = 0;; ++renewals) {
    // While there is no link, the others wait for this request to bring one.
    std::unique_lock lock(mutex_);
    const bool has_link = !url_.empty();
    request.url = has_link ? url_ : first;
    if (has_link) lock.unlock();
    HttpReply reply = client.send(request);
    if (has_link) lock.lock();
    if (reply.ok() && url_.empty() && !has_link) url_ = reply.url;
    const bool is_refused =
        reply.status == 400 || reply.status == 401 || reply.status == 403 || reply.status == 410;
    if (!is_refused || origin_of(reply.url) == origin_of(first) || renewals == kMaxRenewals)
      return reply;
    if (url_ == request.url) url_.clear();
  }
}

void fail_changed_on_server(const std::string& subject) {
  throw BadInput(subject + " changed while it was being read",
                 "wait until whatever writes it has finished, and run again");
}

void fail_to_serve_ranges(const std::string& subject) {
  throw BadInput(subject + " is on a server that does not serve ranges of a file",
                 "download it first");
}

void ReadOnlyStorage::check_is_writable(const Path& output) const {
  throw BadInput(url_of(output) + " cannot be written to",
                 "write to a local path or to s3://, and upload from there");
}

std::unique_ptr<PendingOutput> ReadOnlyStorage::begin_output(
    const Destination& destination, const std::optional<SharedJob>& /*job*/) {
  check_destination(destination);
  return nullptr;
}

std::string key_of_path(const Path& path) {
  const auto is_dots = [](const Path& part) { return part == "." || part == ".."; };
  std::string key = std::any_of(path.begin(), path.end(), is_dots) ? path.lexically_normal() : path;
  if (key.ends_with('/')) key.pop_back();
  return key == "." ? "" : key;
}

}  // namespace regraft
