#pragma once

#include <string>

#include "engine/storage/storage.h"

namespace regraft {

// Walks through a file whose header lies between its tensors, and reads little of what it skips.
// Throws BadInput past the end of its range.
class FileCursor {
 public:
  // `format` names the file's kind in errors. The file is borrowed.
  FileCursor(const InputFile& file, std::string format)
      : file_(file), format_(std::move(format)), end_bytes_(file.size_bytes()) {}

  int64_t offset_bytes() const { return offset_bytes_; }
  bool done() const { return offset_bytes_ == end_bytes_; }
  uint8_t byte();
  std::string take(uint64_t size_bytes);
  void skip(uint64_t size_bytes);
  uint64_t big_endian(int size_bytes);
  uint64_t varint();
  // Runs `body` on the next bytes as if the file ended there, and goes on after them.
  void within(uint64_t size_bytes, const std::function<void()>& body);
  [[noreturn]] void fail(std::string_view what) const;

 private:
  void require(uint64_t size_bytes) const;

  const InputFile& file_;
  std::string format_;
  int64_t offset_bytes_ = 0;
  int64_t end_bytes_;
  int depth_ = 0;
  std::string buffer_;
  int64_t buffer_offset_bytes_ = 0;
};

}  // namespace regraft
