#pragma once

#include <unordered_map>
#include <vector>

#include "engine/checkpoint/stored.h"
#include "engine/formats/pickle/unpickler.h"

namespace regraft {

// A storage, as described by a persistent id in the pickle.
struct TorchStorage {
  int32_t record = 0;
  DType dtype{};
  int64_t offset_bytes = 0;  // This is nonzero only for storage views, in the oldest files.
  int64_t size_bytes = 0;
};

struct TorchStorages {
  std::vector<TorchStorage> all;
  // One record for each storage key, named by that key. The caller fills in its file and offset.
  std::vector<Record> records;
  std::vector<DType> record_dtypes;
  std::unordered_map<std::string, int32_t> record_by_key;
};

// Resolves the pickle's persistent ids. Each storage's node becomes a bare storage whose id is an
// index into `all`. Throws BadInput, naming `path`.
TorchStorages resolve_storages(Pickle& pickle, const Location& path);

// Turns the pickle's tensor-rebuilding calls into tensor nodes. Sparse and quantized tensors stay
// objects, with their storages inside. The records in `storages` must have their files and offsets.
// A pickle of mostly meta tensors gives a checkpoint without data. Throws BadInput.
StoredCheckpoint rebuild_tensors(Pickle pickle, TorchStorages storages, const Location& path,
                                 bool big_endian);

}  // namespace regraft
