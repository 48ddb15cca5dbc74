#include "engine/formats/zip/zip_reader.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/formats/bytes.h"
#include "engine/formats/zip/zip_fields.h"
#include "engine/storage/inflate.h"

namespace regraft {
namespace {

constexpr std::string_view kDirectoryPart = "its zip directory";

ZipMember take_member(ByteReader& directory, const Location& path) {
  if (directory.take(4) != zip::kCentralHeader) directory.fail();
  ZipMember member;
  directory.take(4);  // Versions.
  member.encrypted = (directory.fixed(2) & 1) != 0;
  member.method = static_cast<uint16_t>(directory.fixed(2));
  directory.take(4);  // Time and date.
  member.crc = static_cast<uint32_t>(directory.fixed(4));
  member.stored_bytes = directory.as_size(directory.fixed(4));
  member.size_bytes = directory.as_size(directory.fixed(4));
  const uint64_t name_bytes = directory.fixed(2);
  const uint64_t extra_bytes = directory.fixed(2);
  const uint64_t comment_bytes = directory.fixed(2);
  directory.take(6);  // Disk, and the attributes of other systems than Unix.
  member.is_link = (directory.fixed(2) & 0170000) == 0120000;
  member.header_offset_bytes = directory.as_size(directory.fixed(4));
  member.name = directory.take(name_bytes);

  ByteReader extra(directory.take(extra_bytes), path, kDirectoryPart);
  while (extra.rest().size() >= 4) {
    const uint64_t id = extra.fixed(2);
    ByteReader field(extra.take(extra.fixed(2)), path, kDirectoryPart);
    if (id != zip::kZip64Field) continue;
    for (int64_t* value : {&member.size_bytes, &member.stored_bytes, &member.header_offset_bytes}) {
      if (*value == zip::kMax32) *value = field.as_size(field.fixed(8));
    }
  }
  directory.take(comment_bytes);
  return member;
}

}  // namespace

bool starts_like_zip(std::string_view head) {
  return head.starts_with(zip::kLocalHeader) || head.starts_with(zip::kEnd);
}

ZipReader::ZipReader(std::shared_ptr<InputFile> file, int64_t start_bytes, int64_t size_bytes)
    : file_(std::move(file)), start_bytes_(start_bytes), size_bytes_(size_bytes) {
  // A torch file has a few members beside its storages, and TorchScript two for each class.
  constexpr int64_t kMaxMembers = kMaxTensors + kMaxTensors / 10;
  const Directory directory = read_end();
  if (directory.count > kMaxMembers) fail_past_limit(path(), kMaxTensors, "tensors");
  if (directory.size_bytes > kMaxHeaderBytes) {
    fail_past_limit(path(), kMaxHeaderBytes, "bytes of header");
  }
  const std::string bytes = read_range(directory.offset_bytes, directory.size_bytes);
  ByteReader reader(bytes, path(), kDirectoryPart);
  // Some writers let the count wrap at 65,536, so go by the directory's size instead.
  while (!reader.done()) {
    if (std::ssize(members_) == kMaxMembers) fail_past_limit(path(), kMaxTensors, "tensors");
    members_.push_back(take_member(reader, path()));
  }
  if (std::ssize(members_) < directory.count) reader.fail();
  by_name_.reserve(members_.size());
  for (const ZipMember& member : members_) {
    if (!by_name_.emplace(member.name, &member).second) {
      fail_damaged(path(), fmt::format("it has two members named {}", member.name));
    }
  }
}

ZipReader::Directory ZipReader::read_end() {
  // Only a comment can follow the end record. Most archives have none, so try a short read first.
  std::string tail;
  size_t end = std::string::npos;
  for (const int64_t max_comment_bytes : {int64_t{0}, zip::kMax16}) {
    const int64_t tail_bytes = std::min(size_bytes_, zip::kEndBytes + max_comment_bytes);
    if (tail_bytes < zip::kEndBytes) break;
    tail = read_range(size_bytes_ - tail_bytes, tail_bytes);
    end = tail.rfind(zip::kEnd, tail.size() - zip::kEndBytes);
    if (end != std::string::npos) break;
  }
  if (end == std::string::npos) fail_cut_off(path(), "the zip directory at its end is missing");

  ByteReader record(std::string_view(tail).substr(end), path(), kDirectoryPart);
  record.take(10);  // Signature and disks.
  Directory directory{.count = record.as_size(record.fixed(2)),
                      .size_bytes = record.as_size(record.fixed(4)),
                      .offset_bytes = record.as_size(record.fixed(4))};
  const uint64_t comment_bytes = record.fixed(2);
  if (comment_bytes > record.rest().size()) fail_cut_off(path(), "its zip comment is incomplete");
  comment_ = record.take(comment_bytes);

  const int64_t locator_offset =
      size_bytes_ - static_cast<int64_t>(tail.size() - end) - zip::kEnd64LocatorBytes;
  if (locator_offset < 0) return directory;
  const std::string locator = read_range(locator_offset, zip::kEnd64LocatorBytes);
  if (!locator.starts_with(zip::kEnd64Locator)) return directory;
  const std::string end64 =
      read_range(record.as_size(little_endian(locator.substr(8, 8))), zip::kEnd64Bytes);
  ByteReader record64(end64, path(), kDirectoryPart);
  if (record64.take(4) != zip::kEnd64) record64.fail();
  record64.take(28);  // Its size, versions and disks.
  return {.count = record64.as_size(record64.fixed(8)),
          .size_bytes = record64.as_size(record64.fixed(8)),
          .offset_bytes = record64.as_size(record64.fixed(8))};
}

std::string ZipReader::read_range(int64_t offset_bytes, int64_t size_bytes) const {
  if (offset_bytes + size_bytes > size_bytes_) {
    fail_damaged(path(), "its zip directory points past its end");
  }
  return file_->read_string(start_bytes_ + offset_bytes, size_bytes);
}

const ZipMember* ZipReader::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

void ZipReader::check_name(const ZipMember& member) const {
  const std::string header =
      read_range(member.header_offset_bytes, zip::kLocalHeaderBytes + std::ssize(member.name));
  if (little_endian(header.substr(26, 2)) != member.name.size() || !header.ends_with(member.name)) {
    fail_damaged(path(), fmt::format("{} has another name in its own header", member.name));
  }
}

Record ZipReader::locate(const ZipMember& member) const {
  constexpr int64_t kMaxDeflateRatio = 1032;
  const bool deflated = member.method == zip::kDeflated;
  if (member.encrypted || (!deflated && member.method != zip::kStored)) {
    throw BadInput(fmt::format("{}: {} is {}", path().string(), member.name,
                               member.encrypted ? "encrypted" : "compressed other than by deflate"),
                   "unpack it, and zip it again with `zip -0 -r`");
  }
  // The local header's name and extra field may differ in length from the directory's.
  const std::string header = read_range(member.header_offset_bytes, zip::kLocalHeaderBytes);
  const int64_t offset_bytes = member.header_offset_bytes + zip::kLocalHeaderBytes +
                               static_cast<int64_t>(little_endian(header.substr(26, 2)) +
                                                    little_endian(header.substr(28, 2)));
  const bool sizes_agree = deflated ? member.size_bytes / kMaxDeflateRatio <= member.stored_bytes
                                    : member.size_bytes == member.stored_bytes;
  if (!header.starts_with(zip::kLocalHeader) || !sizes_agree ||
      offset_bytes + member.stored_bytes > size_bytes_) {
    fail_damaged(path(), fmt::format("{} is not as its zip directory says", member.name));
  }
  return {.file = file_,
          .name = member.name,
          .offset_bytes = start_bytes_ + offset_bytes,
          .size_bytes = member.size_bytes,
          .deflated_bytes = deflated ? std::optional(member.stored_bytes) : std::nullopt,
          // torch.serialization.set_crc32_options(False) leaves zeros.
          .checksum_kind = member.crc == 0 ? ChecksumKind::none : ChecksumKind::crc32,
          .checksum = member.crc};
}

std::string ZipReader::read_start(const ZipMember& member, int64_t size_bytes) const {
  const Record record = locate(member);
  size_bytes = std::min(size_bytes, record.size_bytes);
  if (!record.deflated_bytes) return file_->read_string(record.offset_bytes, size_bytes);
  return inflate_prefix(*file_, record.offset_bytes, *record.deflated_bytes, size_bytes);
}

std::string ZipReader::read(const ZipMember& member) const {
  if (member.size_bytes > kMaxHeaderBytes) {
    fail_past_limit(path(), kMaxHeaderBytes, "bytes of header");
  }
  if (member.size_bytes > kFreelyInflatedBytes &&
      member.size_bytes / kMaxInflation > member.stored_bytes) {
    fail_past_limit(path(), kMaxInflation, "to 1 on inflating a header");
  }
  std::string bytes = read_start(member, member.size_bytes);
  if (member.crc != 0 && checksum(ChecksumKind::crc32, bytes) != member.crc) {
    fail_damaged(path(), fmt::format("{} does not match its checksum", member.name));
  }
  return bytes;
}

}  // namespace regraft
