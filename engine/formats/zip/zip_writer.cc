#include "engine/formats/zip/zip_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "engine/core/errors.h"
#include "engine/formats/bytes.h"
#include "engine/formats/writing.h"
#include "engine/formats/zip/zip_fields.h"

namespace regraft {
namespace {

constexpr uint16_t kZip64Version = 45;

// Builds the zip64 extra field for the values that do not fit in 32 bits. Empty if all fit.
std::string zip64_field(std::initializer_list<int64_t> values) {
  std::string large;
  for (const int64_t value : values) {
    if (value >= zip::kMax32) append_little_endian(large, value, 8);
  }
  if (large.empty()) return large;
  std::string field;
  append_little_endian(field, zip::kZip64Field, 2);
  append_little_endian(field, large.size(), 2);
  return field + large;
}

// Appends the fields that the local and the central header have in common.
void append_member_fields(std::string& out, const std::string& name, int64_t size_bytes,
                          uint32_t crc, size_t extra_bytes) {
  constexpr uint16_t kUtf8Names = 1 << 11;
  constexpr uint16_t kFirstDate = 1 << 5 | 1;  // 1980-01-01, so that output is reproducible.
  append_little_endian(out, kZip64Version, 2);
  append_little_endian(out, kUtf8Names, 2);
  append_little_endian(out, zip::kStored, 2);
  append_little_endian(out, 0, 2);
  append_little_endian(out, kFirstDate, 2);
  append_little_endian(out, crc, 4);
  append_little_endian(out, std::min(size_bytes, zip::kMax32), 4);
  append_little_endian(out, std::min(size_bytes, zip::kMax32), 4);
  append_little_endian(out, name.size(), 2);
  append_little_endian(out, extra_bytes, 2);
}

void append_zip64_end(std::string& out, int64_t count, int64_t size_bytes, int64_t offset_bytes) {
  out += zip::kEnd64;
  append_little_endian(out, zip::kEnd64Bytes - 12, 8);
  append_little_endian(out, kZip64Version, 2);
  append_little_endian(out, kZip64Version, 2);
  append_little_endian(out, 0, 8);  // Disks.
  for (const int64_t value : {count, count, size_bytes, offset_bytes}) {
    append_little_endian(out, value, 8);
  }
  out += zip::kEnd64Locator;
  append_little_endian(out, 0, 4);
  append_little_endian(out, offset_bytes + size_bytes, 8);
  append_little_endian(out, 1, 4);
}

}  // namespace

void ZipWriter::add(std::string name, std::string content) {
  const int64_t size_bytes = std::ssize(content);
  place({.name = std::move(name), .head = std::move(content), .size_bytes = size_bytes});
}

void ZipWriter::add(std::string name, std::string head, TensorId tensor, int64_t tensor_bytes) {
  const int64_t size_bytes = std::ssize(head) + tensor_bytes;
  place({std::move(name), std::move(head), tensor, size_bytes});
  placements_.push_back({tensor, end_bytes_ - tensor_bytes});
}

void ZipWriter::place(Member member) {
  if (std::ssize(member.name) > zip::kMax16) {
    throw BadInput(fmt::format("a zip archive cannot hold a name of {} bytes", member.name.size()));
  }
  member.header_offset_bytes = end_bytes_;
  end_bytes_ =
      add_output_bytes(end_bytes_ + std::ssize(local_header(member, 0)), member.size_bytes);
  members_.push_back(std::move(member));
}

std::string ZipWriter::local_header(const Member& member, uint32_t crc) {
  std::string extra = zip64_field({member.size_bytes, member.size_bytes});
  // Pad with the same extra field that PyTorch uses.
  const int64_t unpadded = member.header_offset_bytes + zip::kLocalHeaderBytes +
                           std::ssize(member.name) + std::ssize(extra) + 4;
  const int64_t padding_bytes = round_up(unpadded, kAlignmentBytes) - unpadded;
  extra += "FB";
  append_little_endian(extra, padding_bytes, 2);
  extra.append(padding_bytes, 'Z');

  std::string header(zip::kLocalHeader);
  append_member_fields(header, member.name, member.size_bytes, crc, extra.size());
  return header + member.name + extra;
}

std::string ZipWriter::directory(std::span<const uint32_t> member_crcs) const {
  std::string out;
  for (size_t i = 0; i < members_.size(); ++i) {
    const Member& member = members_[i];
    const std::string extra =
        zip64_field({member.size_bytes, member.size_bytes, member.header_offset_bytes});
    out += zip::kCentralHeader;
    append_little_endian(out, kZip64Version, 2);
    append_member_fields(out, member.name, member.size_bytes, member_crcs[i], extra.size());
    out.append(10, '\0');  // No comment, disk or attributes.
    append_little_endian(out, std::min(member.header_offset_bytes, zip::kMax32), 4);
    out += member.name;
    out += extra;
  }
  const int64_t count = std::ssize(members_);
  const int64_t size_bytes = std::ssize(out);
  if (count >= zip::kMax16 || end_bytes_ + size_bytes >= zip::kMax32) {
    append_zip64_end(out, count, size_bytes, end_bytes_);
  }
  out += zip::kEnd;
  append_little_endian(out, 0, 4);  // Disks.
  append_little_endian(out, std::min(count, zip::kMax16), 2);
  append_little_endian(out, std::min(count, zip::kMax16), 2);
  append_little_endian(out, std::min(size_bytes, zip::kMax32), 4);
  append_little_endian(out, std::min(end_bytes_, zip::kMax32), 4);
  append_little_endian(out, comment_.size(), 2);
  return out + comment_;
}

std::vector<Patch> ZipWriter::framing(std::span<const uint32_t> tensor_crcs) const {
  std::vector<Patch> patches;
  std::vector<uint32_t> crcs;
  for (const Member& member : members_) {
    uint32_t crc = checksum(ChecksumKind::crc32, member.head);
    const int64_t tensor_bytes = member.size_bytes - std::ssize(member.head);
    if (member.tensor && tensor_bytes > 0) {
      crc = join_checksums(ChecksumKind::crc32, crc, tensor_crcs[*member.tensor], tensor_bytes);
    }
    crcs.push_back(crc);
    patches.push_back({member.header_offset_bytes, local_header(member, crc) + member.head});
  }
  patches.push_back({end_bytes_, directory(crcs)});
  return patches;
}

FileLayout ZipWriter::finish(std::string file_name, std::string comment) && {
  if (std::ssize(comment) > zip::kMax16) {
    throw BadInput(fmt::format("{} cannot hold a stamp of {} bytes", file_name, comment.size()),
                   "give the recipe smaller params, or write another format");
  }
  comment_ = std::move(comment);
  const int64_t directory_bytes = std::ssize(directory(std::vector<uint32_t>(members_.size())));
  FileLayout file{.name = std::move(file_name),
                  .size_bytes = end_bytes_ + directory_bytes,
                  .placements = std::move(placements_)};
  file.framing = [writer = std::make_shared<const ZipWriter>(std::move(*this))](
                     std::span<const uint32_t> crcs) { return writer->framing(crcs); };
  return file;
}

}  // namespace regraft
