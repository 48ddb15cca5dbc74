#include "engine/formats/tensorflow/protobuf.h"

#include "engine/formats/bytes.h"

namespace regraft {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

std::string field_tag(int number, WireType type) {
  std::string tag;
  append_varint(tag, static_cast<uint64_t>(number) << 3 | type);
  return tag;
}

}  // namespace

void for_each_field(std::string_view message, const Location& path,
                    const std::function<void(const ProtoField&)>& visit) {
  for (ByteReader reader(message, path, "an entry"); !reader.done();) {
    const uint64_t tag = reader.varint();
    ProtoField field{.number = tag >> 3};
    const uint64_t type = tag & 7;
    if (type == kVarint) {
      field.integer = reader.varint();
    } else if (type == kFixed32 || type == kFixed64) {
      field.integer = reader.fixed(type == kFixed32 ? 4 : 8);
    } else if (type == kDelimited) {
      field.bytes = reader.take(reader.varint());
    } else {
      reader.fail();
    }
    visit(field);
  }
}

std::string proto_integer(int number, uint64_t integer) {
  if (integer == 0) return {};
  std::string field = field_tag(number, kVarint);
  append_varint(field, integer);
  return field;
}

std::string proto_fixed32(int number, uint32_t integer) {
  std::string field = field_tag(number, kFixed32);
  append_little_endian(field, integer, 4);
  return field;
}

std::string proto_bytes(int number, std::string_view bytes) {
  std::string field = field_tag(number, kDelimited);
  append_varint(field, bytes.size());
  return field.append(bytes);
}

}  // namespace regraft
