#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/storage/storage.h"

namespace regraft {

// Throw BadInput, naming the file and the fix. `what` completes "model.pt is damaged: ".
[[noreturn]] void fail_damaged(const Location& path, std::string_view what);
[[noreturn]] void fail_cut_off(const Location& path, std::string_view what);
[[noreturn]] void fail_past_limit(const Location& path, int64_t limit, std::string_view things);

// Of at most 8 bytes.
uint64_t little_endian(std::string_view bytes);
void append_little_endian(std::string& out, uint64_t number, int size_bytes);
void append_varint(std::string& out, uint64_t number);

// The first quoted string in `text`, with C's escapes undone. Empty if there is none.
std::optional<std::string> unquoted(std::string_view text);

// Takes fields off the front of a header. Running past its end is damage to the file.
class ByteReader {
 public:
  // `part` names the header in messages. All three are borrowed.
  ByteReader(std::string_view bytes, const Location& path, std::string_view part)
      : rest_(bytes), path_(path), part_(part) {}

  bool done() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }
  std::string_view take(uint64_t size_bytes);
  uint64_t fixed(int size_bytes) { return little_endian(take(size_bytes)); }
  uint64_t varint();
  // A number from the file as a size or an offset, small enough for a few to be added.
  int64_t as_size(uint64_t number) const;
  [[noreturn]] void fail() const;

 private:
  std::string_view rest_;
  const Location& path_;
  std::string_view part_;
};

}  // namespace regraft
