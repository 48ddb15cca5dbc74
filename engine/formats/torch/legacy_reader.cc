#include <fmt/format.h>

#include "engine/formats/bytes.h"
#include "engine/formats/torch/storages.h"
#include "engine/formats/torch/torch.h"

namespace regraft {

bool is_legacy_torch(const Probe& probe) {
  // The file starts with a pickled magic number. Protocol 4 adds a frame, and 0 and 1 use text.
  const std::string_view head = probe.head;
  const size_t magic = head.substr(0, 32).find("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19");
  return (head.starts_with('\x80') && (magic == 2 || magic == 11)) ||
         head.starts_with("L119547037146038801333356");
}

StoredCheckpoint read_legacy_torch(const Probe& probe) {
  const InputFile& file = *probe.file;
  const Location& path = probe.path;
  // Skip three pickles: the magic number, the format version, and the system information.
  int64_t offset_bytes = 0;
  for (int i = 0; i < 3; ++i) offset_bytes = unpickle(file, offset_bytes).end_bytes;
  Pickle pickle = unpickle(file, offset_bytes);
  TorchStorages storages = resolve_storages(pickle, path);

  // Next comes the list of storage keys, and then each storage's element count and bytes.
  const Pickle list = unpickle(file, pickle.end_bytes);
  const std::vector<ValueId>* keys = list.tree.elements(list.root);
  if (!keys || keys->size() != storages.records.size()) {
    fail_damaged(path, "its list of storages does not match its pickle");
  }
  offset_bytes = list.end_bytes;
  for (const ValueId key : *keys) {
    const auto found = storages.record_by_key.find(list.tree.key_text(key).value_or(""));
    if (found == storages.record_by_key.end() || storages.records[found->second].file) {
      fail_damaged(path, "its list of storages does not match its pickle");
    }
    Record& record = storages.records[found->second];
    record.name = "storage " + record.name;
    record.file = probe.file;
    record.offset_bytes = offset_bytes + 8;
    if (record.offset_bytes + record.size_bytes > file.size_bytes()) {
      fail_cut_off(path, fmt::format("it ends inside {}", record.name));
    }
    const uint64_t count = record.size_bytes / size_bytes(storages.record_dtypes[found->second]);
    if (little_endian(file.read_string(offset_bytes, 8)) != count) {
      fail_damaged(path, fmt::format("{} has not the size that its pickle says", record.name));
    }
    offset_bytes = record.offset_bytes + record.size_bytes;
  }
  return rebuild_tensors(std::move(pickle), std::move(storages), path, /*big_endian=*/false);
}

}  // namespace regraft
