#include <fmt/format.h>
#include <re2/re2.h>

#include <system_error>

#include "engine/core/errors.h"
#include "engine/formats/bytes.h"
#include "engine/formats/hdf5/hdf5.h"
#include "engine/formats/hdf5/tensors.h"
#include "engine/formats/zip/zip_fields.h"
#include "engine/formats/zip/zip_reader.h"
#include "engine/platform/process.h"
#include "engine/storage/inflate.h"

namespace regraft {
namespace {

constexpr std::string_view kHdf5Signature = "\x89HDF\r\n\x1a\n";
constexpr std::string_view kKerasWeights = "model.weights.h5";
constexpr std::string_view kKerasConfig = "config.json";

// A user block may come first: 512 bytes or a larger power of two, padded with zeros. The
// superblock then records its own offset, which that of an HDF5 file in a tar does not.
std::optional<int64_t> find_superblock(const Probe& probe) {
  constexpr int64_t kSuperblockBytes = 32;
  constexpr int64_t kMaxUserBlockBytes = int64_t{1} << 20;
  if (probe.head.starts_with(kHdf5Signature)) return 0;
  const bool is_padded = probe.head.ends_with(std::string(64, '\0'));
  for (int64_t at = 512; at <= (is_padded ? kMaxUserBlockBytes : 512); at *= 2) {
    if (!probe.file || at + kSuperblockBytes > probe.file->size_bytes()) break;
    const std::string block = at < std::ssize(probe.head)
                                  ? probe.head.substr(at, kSuperblockBytes)
                                  : probe.file->read_string(at, kSuperblockBytes);
    if (!block.starts_with(kHdf5Signature)) continue;
    const auto version = static_cast<uint8_t>(block[kHdf5Signature.size()]);
    const uint64_t base = little_endian(block.substr(version < 2 ? 24 + (4 * version) : 12, 4));
    if (std::cmp_equal(base, at)) return at;
  }
  return std::nullopt;
}

bool is_keras_zip(const Probe& probe) {
  if (!probe.head.starts_with(zip::kLocalHeader) || std::ssize(probe.head) < zip::kLocalHeaderBytes)
    return false;
  // The first member spares other zips a reading of their directory.
  const std::string first =
      probe.head.substr(zip::kLocalHeaderBytes, little_endian(probe.head.substr(26, 2)));
  if (first != "metadata.json" && first != kKerasConfig && first != kKerasWeights &&
      !first.starts_with("assets/"))
    return false;
  if (first == "metadata.json" && probe.head.find("{\"keras_version\"") != std::string::npos)
    return true;
  const ZipReader zip(probe.file);
  return zip.find(kKerasWeights) && zip.find(kKerasConfig);
}

hdf5::Listing list_in_child(const Record& whole) {
  const std::optional<Path> program = find_own_file("regraft-hdf5");
  if (!program) {
    throw BadInput(fmt::format("{} is an HDF5 file, and regraft-hdf5 is not in lib/regraft",
                               whole.file->path().string()),
                   "build or install Regraft again");
  }
  try {
    const ChildProcess lister({program->string()});
    return hdf5::list_contents(whole, [&](std::string_view text) { return lister.request(text); });
  } catch (const std::system_error& error) {
    throw OutsideFailure(error.what());
  }
}

StoredCheckpoint read_keras_zip(const Probe& probe) {
  const ZipReader zip(probe.file);
  const auto member = [&](std::string_view name) -> const ZipMember& {
    if (const ZipMember* found = zip.find(name)) return *found;
    throw BadInput(fmt::format("{} has no {}", probe.path.string(), name),
                   "save it again with model.save");
  };
  const Json config =
      parse_json(zip.read(member(kKerasConfig)), (probe.path / kKerasConfig).string());
  Record whole = zip.locate(member(kKerasWeights));
  whole.name = "its Keras HDF5 member " + whole.name;
  if (const std::optional<int64_t> deflated = std::exchange(whole.deflated_bytes, std::nullopt)) {
    whole.file = InflatedFiles().add(whole.file, whole.name, std::exchange(whole.offset_bytes, 0),
                                     *deflated, whole.size_bytes);
  }
  StoredCheckpoint stored = hdf5::checkpoint_of(whole, list_in_child(whole), config);
  // An inflated member cannot say which version of the file it is from.
  if (whole.file != probe.file) stored.records.push_back({.file = probe.file});
  for (const ZipMember& asset : zip.members()) {
    if (asset.name.starts_with("assets/") && !asset.name.ends_with('/'))
      stored.checkpoint.notes.push_back(asset.name + " is left out");
  }
  return stored;
}

// Nothing in a shard says that it is one, and alone it would pass for a smaller model.
void refuse_keras_shard(const Location& path) {
  std::string stem;
  if (!RE2::FullMatch(path.filename(), R"((.*)_\d{5}\.weights\.h5)", &stem)) return;
  if (!(path.parent_path() / (stem + ".weights.json")).exists()) return;
  throw BadInput(fmt::format("{} is one shard of a Keras model", path.string()),
                 "load the model in Keras, and save its weights without max_shard_size");
}

}  // namespace

bool is_hdf5(const Probe& probe) { return is_keras_zip(probe) || find_superblock(probe); }

StoredCheckpoint read_hdf5(const Probe& probe) {
  if (const std::optional<int64_t> start_bytes = find_superblock(probe)) {
    refuse_keras_shard(probe.path);
    const Record whole{probe.file, "its HDF5 data", *start_bytes,
                       probe.file->size_bytes() - *start_bytes};
    return hdf5::checkpoint_of(whole, list_in_child(whole), {});
  }
  try {
    return read_keras_zip(probe);
  } catch (BadInput& error) {
    // The zip's own errors do not know whose it is.
    error.diagnostic.message = "the Keras file " + error.diagnostic.message;
    throw BadInput(error.diagnostic);
  }
}

}  // namespace regraft
