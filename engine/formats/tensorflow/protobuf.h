#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "engine/storage/storage.h"

namespace regraft {

// TensorFlow's messages are few and simple, so we parse the wire format without generated code.
struct ProtoField {
  uint64_t number = 0;
  uint64_t integer = 0;      // Set for a varint or a fixed-width field.
  std::string_view bytes{};  // Set for a string or a message.
};

// Throws BadInput, naming `path`, for a malformed message.
void for_each_field(std::string_view message, const Location& path,
                    const std::function<void(const ProtoField&)>& visit);

// Each of these encodes one field. As in proto3, proto_integer omits a field that is zero.
std::string proto_integer(int number, uint64_t integer);
std::string proto_fixed32(int number, uint32_t integer);
std::string proto_bytes(int number, std::string_view bytes);

}  // namespace regraft
