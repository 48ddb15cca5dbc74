#include "engine/formats/hdf5/tensors.h"

#include <algorithm>
#include <set>

#include "engine/core/text.h"
#include "engine/formats/hdf5/chunked_file.h"
#include "engine/formats/hdf5/filters.h"
#include "engine/formats/hdf5/names.h"
#include "engine/formats/reading.h"

namespace regraft::hdf5 {
namespace {

// Returns whether there were any.
bool drop_optimizers(const Naming& naming, Listing& listing) {
  const size_t before = listing.datasets.size();
  for (const std::string& group : naming.optimizers) {
    auto next = listing.datasets.lower_bound(group + "/");
    while (next != listing.datasets.end() && next->first.starts_with(group + "/"))
      next = listing.datasets.erase(next);
  }
  return listing.datasets.size() < before;
}

// Each dataset once. Keras's names need not differ, so those that would clash give way to paths.
std::vector<Naming::Variable> all_variables(const Naming& naming, const Listing& listing) {
  std::vector<Naming::Variable> variables;
  std::set<std::string> named;
  std::map<std::string, int> uses;
  for (const Naming::Variable& variable : naming.variables) {
    if (!listing.datasets.contains(variable.path) || !named.insert(variable.path).second) continue;
    variables.push_back(variable);
    ++uses[variable.name];
  }
  for (Naming::Variable& variable : variables) {
    if (uses[variable.name] > 1 || listing.datasets.contains(variable.name))
      variable.name = variable.path;
  }
  for (const auto& [path, dataset] : listing.datasets) {
    if (!named.contains(path)) variables.push_back({path, path});
  }
  std::ranges::sort(std::span(variables).subspan(named.size()), natural_less,
                    &Naming::Variable::path);
  return variables;
}

void check_whole(const Record& whole) {
  uint32_t sum = 0;
  for_each_step(whole, [&](auto bytes) { sum = checksum(whole.checksum_kind, bytes, sum); });
  if (sum != whole.checksum)
    fail_damaged_hdf5(whole.file->path(), "member does not match its stored checksum");
}

}  // namespace

StoredCheckpoint checkpoint_of(const Record& whole, Listing listing, const Json& config) {
  const Location& path = whole.file->path();
  std::optional<Naming> keras = keras2_names(listing, path);
  if (!keras) keras = keras3_names(listing, config);
  const Naming naming = std::move(keras).value_or(Naming());

  StoredCheckpoint stored = flat_checkpoint(path, "hdf5");
  Checkpoint& checkpoint = stored.checkpoint;
  checkpoint.has_order = naming.has_order;
  checkpoint.notes = std::move(listing.notes);
  if (drop_optimizers(naming, listing))
    checkpoint.notes.emplace_back("the optimizer's variables are left out");

  stored.records.push_back(whole);
  const InflatedFiles inflated;
  for (const auto& [place, name] : all_variables(naming, listing)) {
    Dataset& dataset = listing.datasets.at(place);
    const TensorInfo info = dataset.info;
    Chunk chunk{.box = whole_box(info.shape),
                .offset_bytes = dataset.offset_bytes.value_or(0),
                .strides = row_major_strides(info.shape),
                .big_endian = dataset.big_endian};
    if (!dataset.offset_bytes) {
      chunk.record = static_cast<int32_t>(stored.records.size());
      stored.records.push_back(
          {.file = dataset.content ? memory_input(path, std::move(*dataset.content))
                                   : chunked_file(whole, place, std::move(dataset), inflated),
           .name = place,
           .size_bytes = info.size_bytes()});
    }
    add_weight(checkpoint, name, value::Tensor{add_tensor(stored, info, {std::move(chunk)})});
  }
  // Reading those other records would not check the zip's sum. Keras itself writes none.
  if (stored.records.size() > 1 && whole.checksum_kind != ChecksumKind::none) check_whole(whole);
  return stored;
}

}  // namespace regraft::hdf5
