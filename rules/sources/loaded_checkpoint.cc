#include "rules/sources/loaded_checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "engine/conventions/diffusers.h"
#include "engine/conventions/gguf.h"
#include "engine/conventions/peft.h"
#include "engine/conventions/pytorch.h"
#include "engine/conventions/transformers.h"
#include "engine/core/checked.h"
#include "engine/core/errors.h"

namespace regraft {

Expr LoadedCheckpoint::read(Graph& graph, TensorId tensor) const {
  return graph.read(source, tensor, checkpoint->tensors[tensor]);
}

std::optional<SideFile> LoadedCheckpoint::file(const std::string& name) const {
  if (const SideFile* own = checkpoint->side_file(name)) return *own;
  if (!folder || !(*folder / name).is_file()) return std::nullopt;
  return SideFile{name, *folder / name};
}

std::optional<SideFile> LoadedCheckpoint::config_file(const Args& keys) const {
  if (!keys.has("config"))
    return file(checkpoint->format == kGgufFormat ? kGgufMetadataFile : kConfigFile);
  if (std::optional<SideFile> named = file(keys.text("config"))) return named;
  // A description written by hand has a config, but no name for it.
  if (!checkpoint->has_data) return file(kConfigFile);
  throw FatalError(
      Code::bad_input,
      fmt::format("{} has no {}", folder.value_or(checkpoint->path).string(), keys.text("config")),
      "put it there, or name the right file under `config`", keys.span("config"));
}

Json LoadedCheckpoint::config(const Args& keys) const {
  // diffusers keeps an adapter's settings in its one file, and kohya has none.
  const auto is_peft = [](const Weight& weight) { return weight.name.starts_with(kPeftPrefix); };
  if (keys.value("config") == kAdapterConfigFile) {
    if (const auto own = lora_metadata(checkpoint->metadata, checkpoint->path.string()))
      return *own;
    const bool is_peft_file =
        checkpoint->path.filename().starts_with(kAdapterStem) || !checkpoint->has_data;
    if (!is_peft_file && std::ranges::none_of(weights.items, is_peft)) return Json::object();
  }
  if (checkpoint->format == kPipelineFormat && !keys.has("config"))
    return *model_config(*checkpoint);
  const std::optional<SideFile> found = config_file(keys);
  if (!found) return Json::object();
  const Checkpoint holder{.path = checkpoint->path, .side_files = {*found}};
  return read_config(holder, found->name).value_or(Json::object());
}

CheckpointRow LoadedCheckpoint::row(std::string role) const {
  CheckpointRow row{std::move(role), checkpoint->path.string(), checkpoint->format,
                    weights.entry == "/" ? "" : weights.entry};
  row.revision = checkpoint->path.storage().revision();
  std::unordered_set<TensorId> seen;
  for (const Weight& weight : weights.items) {
    if (!weight.tensor) continue;
    ++row.tensors;
    if (!seen.insert(*weight.tensor).second) continue;
    const TensorInfo& info = checkpoint->tensors[*weight.tensor];
    const int64_t count = element_count(info.shape);
    const std::optional<int64_t> bytes = checked_add(row.size_bytes, info.size_bytes());
    if (!bytes) throw BadInput(row.path + " describes more bytes than any disk holds");
    row.elements += count;
    row.size_bytes = *bytes;
  }
  return row;
}

LoadedCheckpoint load_weights(const OpenedCheckpoint& opened,
                              const std::vector<std::string>& entries, const Location* given) {
  Diagnostics mistakes;
  std::optional<Weights> weights = find_weights(*opened.checkpoint, entries, mistakes);
  if (!weights) throw FatalError(mistakes.front());
  LoadedCheckpoint loaded{opened.checkpoint, opened.source, std::move(*weights)};
  loaded.has_order = opened.checkpoint->has_order;
  if (opened.checkpoint->has_data && given) {
    // What lies beside an archive has nothing to do with the checkpoint inside.
    const Location& own = opened.checkpoint->path;
    const Location& place = own.storage().archive() && !given->is_folder() ? own : *given;
    loaded.folder = place.is_folder() ? place : place.parent_path();
  }
  return loaded;
}

std::vector<Signature> signatures_of(const LoadedCheckpoint& loaded) {
  std::vector<Signature> signatures;
  for (const Weight& weight : loaded.weights.items) {
    if (weight.tensor)
      signatures.push_back(
          {weight.name, loaded.checkpoint->tensors[*weight.tensor], *weight.tensor});
  }
  return signatures;
}

Diagnostics compare_signatures(const std::vector<Signature>& actual,
                               const std::vector<Signature>& expected, const SignatureCheck& how) {
  Diagnostics differences;
  const auto differ = [&](Code code, const std::string& name, std::string message,
                          Severity severity = Severity::error) {
    differences.push_back({severity, how.code.value_or(code), std::move(message), how.span, name});
  };
  const auto key_of = [&](const Signature& each) {
    return how.ignores_wrappers ? unwrapped(each.name) : each.name;
  };
  std::unordered_multimap<std::string, size_t> unmet;
  for (size_t i = 0; i < expected.size(); ++i) unmet.emplace(key_of(expected[i]), i);
  std::vector<bool> is_met(expected.size());
  std::unordered_set<uint64_t> met_ties;
  for (const Signature& each : actual) {
    auto [found, end] = unmet.equal_range(key_of(each));
    if (found == end) {
      differ(Code::unexpected, each.name,
             fmt::format("{} has {}, which {} lacks", how.actual, each.name, how.expected));
      continue;
    }
    for (auto other = found; other != end; ++other) {
      if (expected[other->second].name == each.name) found = other;
    }
    const TensorInfo& wanted = expected[found->second].info;
    is_met[found->second] = true;
    if (const auto& tie = expected[found->second].tie) met_ties.insert(*tie);
    unmet.erase(found);
    if (wanted.shape != each.info.shape) {
      differ(Code::shape, each.name,
             fmt::format("{} is {} in {}, but {} in {}", each.name, shape_text(each.info.shape),
                         how.actual, shape_text(wanted.shape), how.expected));
    } else if (!dtypes_agree(wanted.dtype, each.info.dtype)) {
      differ(Code::dtype, each.name,
             fmt::format("{} is {} in {}, but {} in {}", each.name, dtype_name(each.info.dtype),
                         how.actual, dtype_name(wanted.dtype), how.expected),
             how.for_dtypes);
    }
  }
  for (size_t i = 0; i < expected.size(); ++i) {
    if (is_met[i] || (expected[i].tie && met_ties.contains(*expected[i].tie))) continue;
    differ(Code::missing, expected[i].name,
           fmt::format("{} lacks {}, which {} has", how.actual, expected[i].name, how.expected));
  }
  return differences;
}

}  // namespace regraft
