#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/storage/storage.h"

namespace regraft {

// These throw BadInput, naming the file. `what` completes a message like "model.pt is damaged: ".
[[noreturn]] void fail_damaged(const Location& path, std::string_view what);
[[noreturn]] void fail_cut_off(const Location& path, std::string_view what);
[[noreturn]] void fail_past_limit(const Location& path, int64_t limit, std::string_view things);

// Decodes at most 8 bytes.
uint64_t little_endian(std::string_view bytes);
void append_little_endian(std::string& out, uint64_t number, int size_bytes);
void append_varint(std::string& out, uint64_t number);

// Returns the first quoted string in `text` with C escapes decoded, or nullopt if there is none.
std::optional<std::string> unquoted(std::string_view text);

// Reads fields from the front of a header. Reading past the end reports the file as damaged.
class ByteReader {
 public:
  // `part` names the header in error messages. All three arguments are borrowed.
  ByteReader(std::string_view bytes, const Location& path, std::string_view part)
      : rest_(bytes), path_(path), part_(part) {}

  bool done() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }
  std::string_view take(uint64_t size_bytes);
  uint64_t fixed(int size_bytes) { return little_endian(take(size_bytes)); }
  uint64_t varint();
  // Checks that a size or an offset from the file is small enough to add without overflow.
  int64_t as_size(uint64_t number) const;
  [[noreturn]] void fail() const;

 private:
  std::string_view rest_;
  const Location& path_;
  std::string_view part_;
};

}  // namespace regraft
