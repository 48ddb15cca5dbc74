#include "engine/formats/deepspeed/partitions.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint/boxes.h"
#include "engine/checkpoint/weights.h"

namespace regraft {

FlatRun ZeroPartitions::run_of(const StoredCheckpoint& rank, TensorId tensor) {
  std::optional<FlatRun> run = flat_run(rank, tensor);
  if (!run) fail_zero(rank.checkpoint.path, "a partition is not dense");
  if (run->count == 0) return *run;
  const Record& record = rank.records[run->record];
  const auto [place, is_new] = records_.try_emplace(&record, whole_.records.size());
  if (is_new) whole_.records.push_back(record);
  run->record = place->second;
  return *run;
}

TensorId ZeroPartitions::copy(const StoredCheckpoint& rank, TensorId tensor) {
  return add_joined(whole_, rank.checkpoint.tensors[tensor], {run_of(rank, tensor)});
}

std::vector<TensorId> ZeroPartitions::join(const std::vector<StoredCheckpoint>& ranks,
                                           const std::string& entry, const ParameterShapes& group) {
  const int64_t count = std::ssize(ranks);
  const auto share_of = [&](const Shape& shape) {
    return is_by_parameter_ ? divide_up(element_count(shape), count) : element_count(shape);
  };
  int64_t total = 0;
  for (const auto& [name, shape] : group) total = std::min(total + share_of(shape), kMaxElements);
  std::vector<FlatRun> parts;
  std::optional<DType> dtype;
  for (const StoredCheckpoint& rank : ranks) {
    const std::optional<ValueId> node = find_entry(rank.checkpoint, entry);
    const auto* tensor = node ? rank.checkpoint.tree.get<value::Tensor>(*node) : nullptr;
    if (!tensor) fail_zero(rank.checkpoint.path, "it has no tensor " + entry);
    const DType own = rank.checkpoint.tensors[tensor->id].dtype;
    const int64_t size = parts.emplace_back(run_of(rank, tensor->id)).count;
    // A group is padded so that the ranks' parts are equal. The last may have lost that padding.
    const int64_t full =
        is_by_parameter_ ? total : std::max(parts[0].count, divide_up(total, count));
    const int64_t needed =
        is_by_parameter_ ? total
                         : std::clamp<int64_t>(total - (full * (std::ssize(parts) - 1)), 0, full);
    constexpr int64_t kMostPadding = 64;
    if (own != dtype.value_or(own) || size < needed || size > full ||
        full > divide_up(total, is_by_parameter_ ? 1 : count) + kMostPadding)
      fail_zero(
          rank.checkpoint.path,
          fmt::format("its {} does not fit the other ranks' and the parameters' shapes", entry));
    dtype = own;
  }

  const auto take = [&](FlatRun& part, int64_t wanted, int64_t passed) {
    FlatRun run = part;
    run.count = wanted;
    part.offset_bytes += size_bytes(dtype.value(), passed);
    part.count -= passed;
    return run;
  };
  std::vector<TensorId> tensors;
  size_t rank = 0;
  for (const auto& [name, shape] : group) {
    std::vector<FlatRun> runs;
    int64_t left = element_count(shape);
    for (size_t each = 0; is_by_parameter_ && each < parts.size(); ++each)
      left -= runs.emplace_back(take(parts[each], std::min(left, share_of(shape)), share_of(shape)))
                  .count;
    while (left > 0) {
      while (parts[rank].count == 0) ++rank;
      const int64_t some = std::min(left, parts[rank].count);
      left -= runs.emplace_back(take(parts[rank], some, some)).count;
    }
    tensors.push_back(add_joined(whole_, {dtype.value(), shape}, runs));
  }
  return tensors;
}

}  // namespace regraft
