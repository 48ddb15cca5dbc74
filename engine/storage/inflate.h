#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/storage/storage.h"

namespace regraft {

// Inflates the first `size_bytes` of a raw deflate stream. Throws BadInput if damaged or too short.
std::string inflate_prefix(const InputFile& file, int64_t offset_bytes, int64_t stored_bytes,
                           int64_t size_bytes);

// Gives random access to deflate streams. Each is inflated once, only as far as it is read, into a
// shared temporary file in $TMPDIR, /var/tmp or /tmp.
class InflatedFiles {
 public:
  InflatedFiles();
  // `name` identifies the stream in error messages. Nothing is read yet.
  std::shared_ptr<InputFile> add(std::shared_ptr<InputFile> file, std::string name,
                                 int64_t offset_bytes, int64_t stored_bytes, int64_t size_bytes);

 private:
  class Spill;
  class Member;
  std::shared_ptr<Spill> spill_;
};

}  // namespace regraft
