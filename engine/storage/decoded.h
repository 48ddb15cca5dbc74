#pragma once

#include "engine/storage/storage.h"

namespace regraft {

// Gives random access to values that a file spells in another way, such as text or varints. Each is
// decoded once, when it is first read, into a shared temporary file.
class DecodedFiles {
 public:
  // Calls `put` with each byte of the value, in order.
  using Decoder =
      std::function<void(const InputFile& file, const std::function<void(uint8_t)>& put)>;

  DecodedFiles();
  // Reading throws BadInput, with `name`, unless the decoder gives just `size_bytes`.
  std::shared_ptr<InputFile> add(std::shared_ptr<InputFile> file, std::string name,
                                 int64_t size_bytes, Decoder decoder);

 private:
  struct Store;
  class Decoded;
  std::shared_ptr<Store> store_;
};

}  // namespace regraft
