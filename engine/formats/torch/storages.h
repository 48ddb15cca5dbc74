#pragma once

#include <unordered_map>
#include <vector>

#include "engine/checkpoint/stored.h"
#include "engine/formats/pickle/unpickler.h"

namespace regraft {

// A storage as a pickle's persistent id gives it.
struct TorchStorage {
  int32_t record = 0;
  DType dtype{};
  int64_t offset_bytes = 0;  // Not zero only for the views of the oldest files.
  int64_t size_bytes = 0;
};

struct TorchStorages {
  std::vector<TorchStorage> all;
  // One for each key, which is its name. Only the container knows where it lies.
  std::vector<Record> records;
  std::vector<DType> record_dtypes;
  std::unordered_map<std::string, int32_t> record_by_key;
};

// Fills in the pickle's persistent values. A storage's node becomes a bare storage whose id is an
// index into `all`. Throws BadInput, naming `path`.
TorchStorages resolve_storages(Pickle& pickle, const Location& path);

// Turns the calls that would rebuild tensors into tensor nodes. Those that cannot be read (sparse,
// quantized) stay objects, with their storages inside. `storages` has its records located.
// A pickle of mostly meta tensors gives a checkpoint without data. Throws BadInput.
StoredCheckpoint rebuild_tensors(Pickle pickle, TorchStorages storages, const Location& path,
                                 bool big_endian);

}  // namespace regraft
