#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/checkpoint/layout.h"

namespace regraft {

// Lays out an uncompressed archive. Each member is some bytes, optionally followed by a tensor.
// Every member's data starts at a multiple of 64 bytes, so that it can be memory-mapped.
class ZipWriter {
 public:
  static constexpr int64_t kAlignmentBytes = 64;

  void add(std::string name, std::string content);
  void add(std::string name, std::string head, TensorId tensor, int64_t tensor_bytes);
  // Throws BadInput if the comment is too long.
  FileLayout finish(std::string file_name, std::string comment = {}) &&;

 private:
  struct Member {
    std::string name;
    std::string head;
    std::optional<TensorId> tensor;
    int64_t size_bytes = 0;
    int64_t header_offset_bytes = 0;
  };

  void place(Member member);
  std::vector<Patch> framing(std::span<const uint32_t> tensor_crcs) const;
  std::string directory(std::span<const uint32_t> member_crcs) const;
  static std::string local_header(const Member& member, uint32_t crc);

  std::vector<Member> members_;
  std::vector<Placement> placements_;
  std::string comment_;
  int64_t end_bytes_ = 0;
};

}  // namespace regraft
