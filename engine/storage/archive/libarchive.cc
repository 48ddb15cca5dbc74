#include "engine/storage/archive/libarchive.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/platform/process.h"

namespace regraft {

const Libarchive& libarchive() {
  static const Libarchive loaded = [] {
    void* library = load_library("libregraft_archive.so", "libarchive.so.13");
    Libarchive found;
    bool is_whole = library != nullptr;
#define REGRAFT_ARCHIVE_LOAD(name)                                                       \
  found.name = reinterpret_cast<decltype(found.name)>(dlsym(library, "archive_" #name)); \
  is_whole = is_whole && found.name != nullptr;
    REGRAFT_ARCHIVE_FUNCTIONS(REGRAFT_ARCHIVE_LOAD)
    if (!is_whole) {
      throw BadInput(
          "a tar archive needs libarchive 3.4 or later, which did not load",
          "install it: the package is libarchive13 on Debian and Ubuntu, and libarchive in conda");
    }
    return found;
  }();
  return loaded;
}

void fail_archive(const Location& path, std::string_view kind, std::string_view cause) {
  throw BadInput(
      fmt::format("{} is {} that is cut off or damaged: {}", path.string(), kind, printable(cause)),
      "download or copy it again");
}

LibarchivePass::LibarchivePass(const InputFile& file, std::string_view kind,
                               std::initializer_list<Support> supports)
    : file_(file), kind_(kind), reader_(libarchive().read_new(), libarchive().read_free) {
  if (!reader_) throw std::bad_alloc();
  for (const Support support : supports) {
    // For a filter that it was built without, it would start another program.
    if (support(reader_.get()) == ARCHIVE_OK) continue;
    throw BadInput(
        fmt::format("{} is {}, which this libarchive cannot read", file.path().string(), kind),
        "unpack it, and name the checkpoint inside");
  }
  if (libarchive().read_open2(reader_.get(), this, nullptr, supply, skip, nullptr) != ARCHIVE_OK)
    fail();
}

archive_entry* LibarchivePass::next_entry() {
  archive_entry* entry = nullptr;
  const int status = libarchive().read_next_header(reader_.get(), &entry);
  // A name that the locale cannot spell keeps its bytes, which is what we want of every name.
  const bool is_about_locale =
      status == ARCHIVE_WARN && last_error().find("locale") != std::string_view::npos;
  if (failure_ || (status != ARCHIVE_OK && status != ARCHIVE_EOF && !is_about_locale)) fail();
  return status == ARCHIVE_EOF ? nullptr : entry;
}

int64_t LibarchivePass::offset_bytes() const { return libarchive().filter_bytes(reader_.get(), 0); }

size_t LibarchivePass::read(std::span<std::byte> out) {
  const la_ssize_t count = libarchive().read_data(reader_.get(), out.data(), out.size());
  if (failure_ || count < 0) fail();
  return count;
}

la_ssize_t LibarchivePass::supply(archive* /*reader*/, void* pass, const void** bytes) {
  constexpr int64_t kFirstBytes = int64_t{16} << 10;
  constexpr int64_t kMostBytes = int64_t{4} << 20;
  LibarchivePass& self = *static_cast<LibarchivePass*>(pass);
  try {
    ThreadPoll::check();
    // Reads grow until a skip: short ones for the headers of a tar, and long ones for a stream.
    self.buffer_.resize(
        std::min(std::clamp<int64_t>(2 * self.buffer_.size(), kFirstBytes, kMostBytes),
                 self.file_.size_bytes() - self.next_bytes_));
    if (!self.buffer_.empty()) self.file_.read(self.next_bytes_, self.buffer_);
  } catch (...) {
    self.failure_ = std::current_exception();
    return ARCHIVE_FATAL;
  }
  self.next_bytes_ += std::ssize(self.buffer_);
  *bytes = self.buffer_.data();
  return std::ssize(self.buffer_);
}

la_int64_t LibarchivePass::skip(archive* /*reader*/, void* pass, la_int64_t count_bytes) {
  LibarchivePass& self = *static_cast<LibarchivePass*>(pass);
  count_bytes = std::clamp<int64_t>(count_bytes, 0, self.file_.size_bytes() - self.next_bytes_);
  self.next_bytes_ += count_bytes;
  self.buffer_.clear();
  return count_bytes;
}

std::string_view LibarchivePass::last_error() const {
  const char* text = libarchive().error_string(reader_.get());
  return text ? text : "libarchive cannot read it";
}

void LibarchivePass::fail() const {
  if (failure_) std::rethrow_exception(failure_);
  fail_archive(file_.path(), kind_, last_error());
}

}  // namespace regraft
