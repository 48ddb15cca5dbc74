#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/storage/storage.h"

namespace regraft {

// The first `size_bytes` of a raw deflate stream. Throws BadInput if it is damaged or shorter.
std::string inflate_prefix(const InputFile& file, int64_t offset_bytes, int64_t stored_bytes,
                           int64_t size_bytes);

// Lets deflate streams be read at any offset. Each is inflated once, as far as it is read, into one
// nameless file in $TMPDIR, else /var/tmp or /tmp.
class InflatedFiles {
 public:
  InflatedFiles();
  // `name` is the stream's, for messages. Nothing is read yet.
  std::shared_ptr<InputFile> add(std::shared_ptr<InputFile> file, std::string name,
                                 int64_t offset_bytes, int64_t stored_bytes, int64_t size_bytes);

 private:
  class Spill;
  class Member;
  std::shared_ptr<Spill> spill_;
};

}  // namespace regraft
