#pragma once

#include <cstdint>
#include <string>

#include "engine/formats/pickle/opcodes.h"
#include "engine/storage/storage.h"

namespace regraft {

struct Instruction {
  Opcode opcode = Opcode::stop;
  uint64_t number = 0;   // A fixed-width argument, as unsigned little-endian.
  std::string bytes{};   // A counted argument, or the lines of text with "\n" between them.
  bool is_left = false;  // The counted argument was not read. It ends where the instruction does.
};

struct PickleSize {
  int64_t instructions = 0;
  int64_t size_bytes = 0;
};

// Splits a pickle into instructions. Its length is known only once STOP is read.
class PickleScanner {
 public:
  // With `leaves_data`, long bytes and texts stay in the file, and do not count as header.
  PickleScanner(const InputFile& file, int64_t start_bytes, bool leaves_data = false)
      : file_(file),
        start_bytes_(start_bytes),
        buffer_offset_bytes_(start_bytes),
        leaves_data_(leaves_data) {}

  // The result is valid until the next call.
  Instruction& next() { return scan(true); }
  int64_t offset_bytes() const { return buffer_offset_bytes_ + static_cast<int64_t>(used_); }

  // Scans to STOP without storing anything. Throws BadInput if the pickle exceeds a limit.
  PickleSize measure();

 private:
  Instruction& scan(bool keep_bytes);
  uint8_t take_byte() {
    if (used_ == buffer_.size()) refill();
    return static_cast<uint8_t>(buffer_[used_++]);
  }
  void take_bytes(uint64_t count, bool keep);
  void take_line(bool keep);
  void refill();
  void require(uint64_t count_bytes) const;

  const InputFile& file_;
  int64_t start_bytes_;  // It moves on by what is left in the file.
  int64_t buffer_offset_bytes_;
  bool leaves_data_;
  std::string buffer_;
  size_t used_ = 0;
  Instruction instruction_;
};

}  // namespace regraft
