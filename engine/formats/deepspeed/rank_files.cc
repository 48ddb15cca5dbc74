#include "engine/formats/deepspeed/rank_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "engine/checkpoint/plain_data.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/torch/torch.h"

namespace regraft {
namespace {

constexpr const char* kWholeModelFile = "mp_rank_00_model_states.pt";

bool is_zero_file(const std::string& name) {
  return name.find("mp_rank_") != std::string::npos && name.ends_with("_states.pt");
}

StoredCheckpoint read_rank_file(const Location& path) {
  if (!path.is_file())
    throw BadInput(path.string() + " is missing, and its DeepSpeed checkpoint needs it",
                   "copy the files of every rank into one folder");
  const Probe probe = probe_path(path);
  if (is_legacy_torch(probe)) return read_legacy_torch(probe);
  if (!is_torch_zip(probe)) fail_zero(path, "it is no torch file");
  return read_torch_zip(probe);
}

// Each group of parameters has a count of its own, which differs for experts.
int64_t rank_count(const Checkpoint& optimizer) {
  const std::optional<ValueId> node = find_entry(optimizer, "optimizer_state_dict/partition_count");
  const Json given = node ? plain_data(optimizer, *node) : Json();
  const std::set<Json> counts(given.begin(), given.end());
  if (counts.size() != 1 || !counts.begin()->is_number_integer() || *counts.begin() < 1)
    fail_zero(optimizer.path, "it does not give one number of ranks for all parameters");
  return counts.begin()->get<int64_t>();
}

}  // namespace

void fail_zero(const Location& path, std::string_view what) {
  throw BadInput(
      fmt::format("{} cannot be read as a DeepSpeed checkpoint: {}", path.string(), what),
      "check that all files are whole, and from one save of one run");
}

std::optional<Location> zero_step_folder(const Location& folder) {
  if (std::ranges::any_of(folder.list_names(), is_zero_file)) return folder;
  constexpr int64_t kLongestTagBytes = 4096;
  const Location latest = folder / "latest";
  if (!latest.is_file() || latest.open()->size_bytes() > kLongestTagBytes) return std::nullopt;
  std::string tag = latest.open()->read_all();
  tag.erase(tag.find_last_not_of(" \t\r\n") + 1);
  if (stays_inside(tag) && std::ranges::any_of((folder / tag).list_names(), is_zero_file))
    return folder / tag;
  return std::nullopt;
}

ZeroFiles open_zero_files(const Location& step) {
  const std::vector<std::string> names = step.list_names();
  for (const std::string& name : names) {
    const bool is_parallel = is_zero_file(name) && name.find("mp_rank_00_") == std::string::npos;
    if (!is_parallel && !(name.ends_with("_states.pt") &&
                          (name.starts_with("layer_") || name.find("expert") != std::string::npos ||
                           name.starts_with("expp_"))))
      continue;
    throw BadInput(
        fmt::format("{} has {}, so DeepSpeed saved it with tensor, pipeline or expert parallelism, "
                    "which cannot be read",
                    step.string(), name),
        "name the files of the model themselves as the source, and join them with rules");
  }
  const auto has = [&](std::string_view start, std::string_view end) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      return name.starts_with(start) && name.ends_with(end);
    });
  };
  if (!has("", "optim_states.pt") && !has("zero_", "")) {
    throw BadInput(
        step.string() +
            " has none of the optimizer files in which DeepSpeed's ZeRO keeps its float32 weights",
        fmt::format("for the weights as they were trained, give {} with `--weights module`",
                    (step / kWholeModelFile).string()));
  }
  if (has("bf16_", "optim_states.pt") && has("zero_", "optim_states.pt"))
    fail_zero(step, "it has the files of two runs, one in bfloat16");
  const auto file = [&](int64_t rank, std::string_view kind) {
    return step / fmt::format("{}zero_pp_rank_{}_mp_rank_00_{}_states.pt",
                              kind == "optim" && has("bf16_", "") ? "bf16_" : "", rank, kind);
  };
  ZeroFiles files{step, {}, {}};
  files.optimizers.push_back(read_rank_file(file(0, "optim")));
  const Checkpoint& first = files.optimizers[0].checkpoint;
  const int64_t ranks = rank_count(first);
  const bool is_stage_3 = find_entry(first, "optimizer_state_dict/fp32_flat_groups").has_value();
  for (int64_t rank = 0; rank < ranks; ++rank) {
    if (rank > 0) files.optimizers.push_back(read_rank_file(file(rank, "optim")));
    if (const Checkpoint& own = files.optimizers.back().checkpoint; rank_count(own) != ranks)
      fail_zero(own.path, fmt::format("it is from a run on {}, and rank 0 from one on {}",
                                      counted(rank_count(own), "rank"), ranks));
    if (is_stage_3 || rank == 0)
      files.models.push_back(
          read_rank_file(is_stage_3 ? file(rank, "model") : step / kWholeModelFile));
  }
  return files;
}

}  // namespace regraft
