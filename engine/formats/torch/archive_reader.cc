#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/pytorch.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/torch/storages.h"
#include "engine/formats/torch/torch.h"
#include "engine/formats/torch/torchscript.h"
#include "engine/formats/zip/zip_reader.h"

namespace regraft {
namespace {

// Finds the folder that holds every member. torch.save names it after the file's stem.
std::string archive_prefix(const ZipReader& zip) {
  std::vector<std::string> names;
  for (const ZipMember& member : zip.members()) {
    const size_t slash = member.name.find('/');
    if (slash != std::string::npos && member.name.substr(slash) == "/data.pkl") {
      return member.name.substr(0, slash + 1);
    }
    names.push_back(member.name);
  }
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(names,
                               [&](const std::string& name) { return name.ends_with(ending); });
  };
  const std::string path = zip.path().string();
  if (has("model.weights.h5")) {
    throw BadInput(path + " is a Keras model, whose weights are in HDF5, which cannot be read",
                   "load it with Keras, and save the weights as safetensors or npz");
  }
  if (has("/model.json") && has("/version")) {
    throw BadInput(path + " is TorchScript from before PyTorch 1.3, which cannot be read",
                   "load it with a PyTorch of that time, and save its state dict");
  }
  throw BadInput(
      fmt::format("{} is a zip archive of {}, not a checkpoint", path, list_text(names, 4)),
      "unpack it, and name the checkpoint inside");
}

}  // namespace

bool is_torch_zip(const Probe& probe) { return starts_like_zip(probe.head); }

StoredCheckpoint read_torch_zip(const Probe& probe) {
  return read_torch_range(probe.file, 0, probe.file->size_bytes());
}

StoredCheckpoint read_torch_range(std::shared_ptr<InputFile> file, int64_t start_bytes,
                                  int64_t size_bytes) {
  const ZipReader zip(std::move(file), start_bytes, size_bytes);
  const Location& path = zip.path();
  const std::string prefix = archive_prefix(zip);

  Pickle pickle = unpickle(*memory_input(path, zip.read(*zip.find(prefix + "data.pkl"))));
  TorchStorages storages = resolve_storages(pickle, path);
  for_each_index(storages.records.size(), path.is_remote(), [&](size_t i) {
    Record& record = storages.records[i];
    const ZipMember* member = zip.find(prefix + "data/" + record.name);
    if (!member || member->size_bytes < record.size_bytes) {
      fail_damaged(path, fmt::format("storage {} is missing or too short", record.name));
    }
    record = zip.locate(*member);
  });
  const ZipMember* byte_order = zip.find(prefix + "byteorder");
  const bool big_endian = byte_order && zip.read(*byte_order) == "big";
  StoredCheckpoint stored =
      rebuild_tensors(std::move(pickle), std::move(storages), path, big_endian);

  if (zip.find(prefix + "constants.pkl")) {
    extract_script_state_dict(zip, prefix, stored.checkpoint);
    stored.checkpoint.format_details[kWholeModuleDetail];
  }
  if (const ZipMember* stamp = zip.find(prefix + std::string(kTorchStampMember))) {
    stored.checkpoint.stamp = parse_stamp(zip.read(*stamp), path.string());
  }
  return stored;
}

}  // namespace regraft
