#include "engine/formats/tensorflow/table.h"

#include <snappy.h>

#include <algorithm>
#include <bit>
#include <span>

#include "engine/core/limits.h"
#include "engine/formats/bytes.h"
#include "engine/storage/checksum.h"

namespace regraft {
namespace {

constexpr std::string_view kTableMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr int64_t kFooterBytes = 48;
constexpr int64_t kBlockTrailerBytes = 5;  // The compression type and a checksum.
constexpr uint32_t kMaskDelta = 0xa282ead8;

class TableReader {
 public:
  explicit TableReader(const InputFile& file) : file_(file), path_(file.path()) {}

  // Takes a block handle from the front of `handle`, and reads the block that it points to.
  std::string read_block(ByteReader& handle) {
    const int64_t offset_bytes = handle.as_size(handle.varint());
    const int64_t size_bytes = handle.as_size(handle.varint());
    if (offset_bytes + size_bytes + kBlockTrailerBytes > file_.size_bytes()) handle.fail();
    count_header_bytes(size_bytes);
    std::string block = file_.read_string(offset_bytes, size_bytes + kBlockTrailerBytes);
    const std::string_view checked = std::string_view(block).substr(0, size_bytes + 1);
    if (mask_crc(checksum(ChecksumKind::crc32c, checked)) !=
        little_endian(block.substr(size_bytes + 1))) {
      fail_damaged(path_, "a block does not match its checksum");
    }
    const char compression = checked.back();
    block.resize(size_bytes);
    if (compression == 0) return block;

    size_t inflated_bytes = 0;
    std::string inflated;
    if (compression != 1 ||
        !snappy::GetUncompressedLength(block.data(), block.size(), &inflated_bytes) ||
        inflated_bytes / kMaxInflation > block.size()) {
      handle.fail();
    }
    count_header_bytes(static_cast<int64_t>(inflated_bytes));
    if (!snappy::Uncompress(block.data(), block.size(), &inflated)) handle.fail();
    return inflated;
  }

  // Keys are prefix-compressed: each stores only what differs from the previous key.
  void append_rows(std::string_view block, TableRows& rows) {
    const uint64_t restarts = block.size() < 4 ? 0 : little_endian(block.substr(block.size() - 4));
    if (4 * restarts + 4 > block.size()) fail_damaged(path_, "a block is malformed");
    ByteReader reader(block.substr(0, block.size() - 4 * restarts - 4), path_, "a block");
    for (std::string key; !reader.done();) {
      const uint64_t shared_bytes = reader.varint();
      const uint64_t new_bytes = reader.varint();
      const uint64_t value_bytes = reader.varint();
      if (shared_bytes > key.size()) reader.fail();
      key.resize(shared_bytes);
      key += reader.take(new_bytes);
      if (!rows.empty() && key <= rows.back().first) reader.fail();
      // The slices of a partitioned variable have rows of their own.
      if (std::ssize(rows) > 2 * kMaxTensors) fail_past_limit(path_, kMaxTensors, "tensors");
      count_header_bytes(static_cast<int64_t>(shared_bytes));
      rows.emplace_back(key, reader.take(value_bytes));
    }
  }

 private:
  // Blocks may overlap and keys may share long prefixes, so the file's size does not bound memory.
  void count_header_bytes(int64_t size_bytes) {
    header_bytes_ += size_bytes;
    if (header_bytes_ > kMaxHeaderBytes) fail_past_limit(path_, kMaxHeaderBytes, "bytes of header");
    if (header_bytes_ > kFreelyInflatedBytes &&
        header_bytes_ / kMaxInflation > file_.size_bytes()) {
      fail_past_limit(path_, kMaxInflation, "to 1 on inflating a header");
    }
  }

  const InputFile& file_;
  const Location& path_;
  int64_t header_bytes_ = 0;
};

// Appends a block without prefix compression, and returns its handle.
std::string append_block(std::string& table, std::span<const TableRows::value_type> rows) {
  const size_t start = table.size();
  std::string restarts;
  for (const auto& [key, value] : rows) {
    append_little_endian(restarts, table.size() - start, 4);
    for (const size_t size : {size_t{0}, key.size(), value.size()}) append_varint(table, size);
    table += key;
    table += value;
  }
  if (restarts.empty()) restarts.resize(4);
  table += restarts;
  append_little_endian(table, restarts.size() / 4, 4);

  std::string handle;
  append_varint(handle, start);
  append_varint(handle, table.size() - start);
  table += '\0';
  append_little_endian(
      table, mask_crc(checksum(ChecksumKind::crc32c, std::string_view(table).substr(start))), 4);
  return handle;
}

}  // namespace

bool has_table_magic(const InputFile& file) {
  return file.size_bytes() >= kFooterBytes &&
         file.read_string(file.size_bytes() - 8, 8) == kTableMagic;
}

TableRows read_table(const InputFile& file) {
  const Location& path = file.path();
  if (!has_table_magic(file)) fail_cut_off(path, "it does not end as a TensorFlow index does");
  const std::string footer = file.read_string(file.size_bytes() - kFooterBytes, kFooterBytes);
  ByteReader handles(footer, path, "its footer");
  handles.varint();  // Skip the metaindex, which is empty.
  handles.varint();

  TableReader reader(file);
  TableRows blocks;
  reader.append_rows(reader.read_block(handles), blocks);
  TableRows rows;
  for (const auto& block : blocks) {
    ByteReader handle(block.second, path, "its list of blocks");
    reader.append_rows(reader.read_block(handle), rows);
  }
  return rows;
}

std::string write_table(const TableRows& rows) {
  constexpr size_t kMaxRowsPerBlock = 1024;
  std::string table;
  TableRows blocks;
  for (size_t first = 0; first < rows.size(); first += kMaxRowsPerBlock) {
    const auto block =
        std::span(rows).subspan(first, std::min(kMaxRowsPerBlock, rows.size() - first));
    blocks.emplace_back(block.back().first, append_block(table, block));
  }
  std::string footer = append_block(table, {});
  footer += append_block(table, blocks);
  footer.resize(kFooterBytes - kTableMagic.size());
  return table.append(footer).append(kTableMagic);
}

uint32_t mask_crc(uint32_t crc) { return std::rotr(crc, 15) + kMaskDelta; }
uint32_t unmask_crc(uint32_t masked) { return std::rotl(masked - kMaskDelta, 15); }

}  // namespace regraft
