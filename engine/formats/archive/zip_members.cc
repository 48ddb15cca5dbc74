#include <algorithm>

#include "engine/formats/archive/archive.h"
#include "engine/formats/bytes.h"
#include "engine/formats/zip/zip_fields.h"
#include "engine/formats/zip/zip_reader.h"
#include "engine/storage/inflate.h"

namespace regraft {
namespace {

// That of torch.save or TorchScript, or of torch.export, whose one torch file holds sample inputs.
bool is_mark_of_torch(std::string_view name) {
  const std::string_view inner = name.substr(std::min(name.find('/'), name.size()));
  return inner == "/data.pkl" || inner == "/archive_format";
}

}  // namespace

bool is_zip_of_files(const Probe& probe) {
  const std::string_view head = probe.head;
  if (!starts_like_zip(head) || std::ssize(head) < zip::kLocalHeaderBytes) return false;
  // This spares most torch files a second reading of their directory.
  if (is_mark_of_torch(head.substr(zip::kLocalHeaderBytes, little_endian(head.substr(26, 2)))))
    return false;
  const ZipReader zip(probe.file);
  return std::ranges::none_of(zip.members(), [&](const ZipMember& member) {
    const std::string folder = member.name.substr(0, member.name.find('/') + 1);
    const bool is_first_torchscript =
        member.name == folder + "model.json" && zip.find(folder + "version") && !folder.empty();
    return is_mark_of_torch(member.name) || is_first_torchscript;
  });
}

void add_zip_members(const std::shared_ptr<InputFile>& file, ArchiveStorage& storage) {
  const auto zip = std::make_shared<const ZipReader>(file);
  const auto inflated = std::make_shared<InflatedFiles>();
  int64_t free_bytes = file->size_bytes();
  for (const ZipMember& member : zip->members()) {
    // Members that share their bytes could inflate without bound.
    free_bytes -= member.stored_bytes;
    if (free_bytes < 0) fail_damaged(file->path(), "its zip members take more room than it has");
    // No checksum covers a name, and a file whose name was damaged would just seem absent.
    if (!file->is_remote()) zip->check_name(member);
    std::string name = member.name;
    std::ranges::replace(name, '\\', '/');  // Some programs for Windows write these.
    if (name.ends_with('/')) continue;
    if (member.is_link) {
      storage.add(name, {.link = zip->read(member), .other_kind = "an empty link"});
      continue;
    }
    const auto locate = [zip, inflated, &member] {
      const Record record = zip->locate(member);
      MemberData data{record.file, record.offset_bytes, record.size_bytes, member.stored_bytes};
      if (record.checksum_kind != ChecksumKind::none) data.crc32 = record.checksum;
      if (record.deflated_bytes) {
        data.file = inflated->add(record.file, record.name, std::exchange(data.offset_bytes, 0),
                                  *record.deflated_bytes, record.size_bytes);
      }
      return data;
    };
    storage.add(name, {.locate = locate});
  }
}

}  // namespace regraft
