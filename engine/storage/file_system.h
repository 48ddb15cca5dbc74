#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "engine/core/diagnostic.h"
#include "engine/platform/disk.h"

namespace regraft {

// A regular file, read at offsets from any thread.
class InputFile {
 public:
  virtual ~InputFile() = default;
  virtual const Path& path() const = 0;
  virtual int64_t size_bytes() const = 0;
  // Fills `out`. A range past the end throws BadInput, and an I/O error OutsideFailure.
  virtual void read(int64_t offset_bytes, std::span<std::byte> out) const = 0;
  // Throws BadInput if the file was written to since it was opened.
  virtual void check_unchanged() const {}

  // Checks the range against the file before it allocates.
  std::string read_string(int64_t offset_bytes, int64_t count_bytes) const;
};

// Throws BadInput, naming the path, if it is absent, unreadable or no regular file.
std::shared_ptr<InputFile> open_input(const Path& path, Disk& disk = real_disk());
std::shared_ptr<InputFile> memory_input(Path path, std::string content);

// A whole text file, decoded. Throws BadInput.
std::shared_ptr<const TextFile> read_text_file(const Path& path);
// Atomic and durable. Missing folders are made.
void write_small_file(const Path& path, std::string_view content);

}  // namespace regraft
