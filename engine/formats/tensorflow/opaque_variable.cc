#include "engine/formats/tensorflow/opaque_variable.h"

#include <fmt/format.h>

#include "engine/formats/bytes.h"
#include "engine/formats/native_value.h"
#include "engine/formats/tensorflow/table.h"
#include "engine/storage/checksum.h"

namespace regraft {
namespace {

constexpr std::string_view kEntryKey = "tensorflow_entry";
constexpr std::string_view kDataKey = "data";

}  // namespace

ValueId add_opaque_variable(Tree& tree, OpaqueVariable variable) {
  variable.entry.shard = variable.entry.offset_bytes = 0;
  const ValueId node = tree.add(value::Dict{});
  tree.set(node, kEntryKey, tree.add(value::Bytes{bundle_entry_message(variable.entry)}));
  tree.set(node, kDataKey, tree.add(value::Bytes{std::move(variable.bytes)}));
  return tree.add(native_value(tree, "tensorflow", node));
}

std::optional<OpaqueVariable> opaque_variable(const Tree& tree, ValueId node) {
  const auto bytes_at = [&](std::string_view key) {
    const std::optional<ValueId> found = tree.find(native_content(tree, node), key);
    return found ? tree.get<value::Bytes>(*found) : nullptr;
  };
  const value::Bytes* entry = bytes_at(kEntryKey);
  const value::Bytes* data = bytes_at(kDataKey);
  if (!entry || !data) return std::nullopt;
  return OpaqueVariable{parse_bundle_entry(entry->bytes, "a TensorFlow variable"), data->bytes};
}

// Strings are stored as their lengths, a checksum of those, and then their text. The lengths are
// varints in the file, but 32 bits wide for both checksums.
OpaqueVariable string_scalar(std::string_view text) {
  std::string length;
  append_little_endian(length, text.size(), 4);
  const uint32_t length_crc = checksum(ChecksumKind::crc32c, length);
  std::string rest;
  append_little_endian(rest, mask_crc(length_crc), 4);
  rest += text;

  OpaqueVariable variable{
      {.dtype = kTensorflowString, .crc = checksum(ChecksumKind::crc32c, rest, length_crc)}};
  append_varint(variable.bytes, text.size());
  variable.bytes += rest;
  return variable;
}

std::string_view checked_strings(const OpaqueVariable& variable, const Location& path,
                                 std::string_view name) {
  ByteReader reader(variable.bytes, path, name);
  std::string lengths;
  for (int64_t left = element_count(variable.entry.shape); left > 0; --left) {
    append_little_endian(lengths, reader.varint(), 4);
  }
  if (checksum(ChecksumKind::crc32c, reader.rest(), checksum(ChecksumKind::crc32c, lengths)) !=
      variable.entry.crc) {
    fail_damaged(path, fmt::format("{} does not match its checksum", name));
  }
  reader.take(4);
  return reader.rest();
}

}  // namespace regraft
