#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/checkpoint/stored.h"

namespace regraft {

struct ZipMember {
  std::string name;
  int64_t header_offset_bytes = 0;
  int64_t stored_bytes = 0;
  int64_t size_bytes = 0;
  uint32_t crc = 0;
  uint16_t method = 0;
  bool encrypted = false;
  bool is_link = false;  // Then its content is where it leads.
};

bool starts_like_zip(std::string_view head);

// Reads the central directory of an archive that occupies a range of a file. Throws BadInput.
class ZipReader {
 public:
  ZipReader(std::shared_ptr<InputFile> file, int64_t start_bytes, int64_t size_bytes);
  explicit ZipReader(const std::shared_ptr<InputFile>& file)
      : ZipReader(file, 0, file->size_bytes()) {}
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;

  const Location& path() const { return file_->path(); }
  const std::vector<ZipMember>& members() const { return members_; }
  const std::string& comment() const { return comment_; }
  const ZipMember* find(std::string_view name) const;

  // No checksum covers a name, but the member's own header repeats it.
  void check_name(const ZipMember& member) const;
  // Where a member's data lies in the file.
  Record locate(const ZipMember& member) const;
  // Reads the first `size_bytes` of a member, or all of it if it is shorter.
  std::string read_start(const ZipMember& member, int64_t size_bytes) const;
  // Reads a whole member, checking its checksum and the limits on header size.
  std::string read(const ZipMember& member) const;

 private:
  struct Directory {
    int64_t count = 0;
    int64_t size_bytes = 0;
    int64_t offset_bytes = 0;
  };

  Directory read_end();
  std::string read_range(int64_t offset_bytes, int64_t size_bytes) const;

  std::shared_ptr<InputFile> file_;
  int64_t start_bytes_;
  int64_t size_bytes_;
  std::vector<ZipMember> members_;
  std::unordered_map<std::string_view, const ZipMember*> by_name_;
  std::string comment_;
};

}  // namespace regraft
