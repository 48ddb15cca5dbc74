// Reads a ZeRO checkpoint as the model and the optimizer that plain PyTorch would have saved.

#include "engine/formats/deepspeed/deepspeed.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "engine/checkpoint/plain_data.h"
#include "engine/core/errors.h"
#include "engine/formats/deepspeed/partitions.h"

namespace regraft {
namespace {

// They say how the ranks share the model, which no longer holds.
constexpr std::array kZeroLayoutKeys = {"module",
                                        "buffer_names",
                                        "optimizer",
                                        "param_shapes",
                                        "frozen_param_shapes",
                                        "shared_params",
                                        "frozen_param_fragments",
                                        "sparse_tensor_module_names",
                                        "dp_world_size",
                                        "mp_world_size",
                                        "checkpoint_parallel_dimensions"};

// Null if it is absent.
Json plain_entry(const Checkpoint& checkpoint, const std::string& entry) {
  const std::optional<ValueId> node = find_entry(checkpoint, entry);
  return node ? plain_data(checkpoint, *node) : Json();
}

ParameterShapes parameter_shapes(const Location& path, const Json& table) {
  if (holds_float(table)) fail_zero(path, "a shape is not of integers");
  ParameterShapes shapes;
  for (const auto& [name, shape] : table.items())
    check_shape(path, name, shapes.emplace_back(name, shape.get<Shape>()).second);
  return shapes;
}

class ZeroReader {
 public:
  ZeroReader(const ZeroFiles& files, StoredCheckpoint& whole)
      : files_(files),
        first_(files.optimizers[0].checkpoint),
        whole_(whole),
        tree_(whole.checkpoint.tree),
        is_stage_3_(find_entry(first_, "optimizer_state_dict/fp32_flat_groups").has_value()),
        partitions_(whole, is_stage_3_) {
    const Json shapes = of_model("param_shapes");
    if (!shapes.is_array()) fail_zero(model_path(), "it has no list of param_shapes");
    for (const Json& group : shapes) groups_.push_back(parameter_shapes(model_path(), group));
  }

  void read() {
    const ValueId saved = absorb(whole_, files_.models[0]);
    const std::optional<ValueId> module = tree_.find(saved, "module");
    if (!module || !tree_.items(*module)) fail_zero(model_path(), "it has no module");
    check_ranks_agree();
    fill_model(*module, join_parameters());
    Items entries = {{tree_.add(std::string("model")), *module}};
    if (const std::optional<ValueId> optimizer = read_optimizer(*module)) {
      entries.emplace_back(tree_.add(std::string("optimizer")), *optimizer);
    } else {
      whole_.checkpoint.notes.emplace_back(
          "the optimizer is left out, since its state is not one value for each weight");
    }
    for (const auto& item : *tree_.items(saved)) {
      const std::string_view key = tree_.text(item.first).value_or("");
      if (key == "model")
        fail_zero(model_path(), "its client state has an entry `model` of its own");
      if (std::ranges::count(kZeroLayoutKeys, key) == 0 && !tree_.get<value::None>(item.second))
        entries.push_back(item);
    }
    whole_.checkpoint.root = tree_.add(value::Dict{entries});
  }

 private:
  const Location& model_path() const { return files_.models[0].checkpoint.path; }
  Json of_model(const std::string& entry) const {
    return plain_entry(files_.models[0].checkpoint, entry);
  }
  std::string inner_optimizer() const {
    return is_stage_3_ ? "optimizer_state_dict/optimizer_state_dict"
                       : "optimizer_state_dict/base_optimizer_state";
  }

  // This option deals the parameters out among the ranks, in another order than the optimizer's.
  bool is_round_robin() const {
    return !is_stage_3_ && of_model("ds_config/zero_optimization/round_robin_gradients") == true;
  }

  // The optimizer's count of steps, as it is stored.
  std::string step_of(const StoredCheckpoint& rank) const {
    const std::optional<ValueId> node =
        find_entry(rank.checkpoint, inner_optimizer() + "/state/0/step");
    const auto* tensor = node ? rank.checkpoint.tree.get<value::Tensor>(*node) : nullptr;
    if (!tensor) return node ? dump_json(plain_data(rank.checkpoint, *node)) : "";
    const std::optional<FlatRun> run = flat_run(rank, tensor->id);
    if (!run || run->count != 1 || rank.records[run->record].deflated_bytes) return "";
    const Record& record = rank.records[run->record];
    return record.file->read_string(record.offset_bytes + run->offset_bytes,
                                    rank.checkpoint.tensors[tensor->id].size_bytes());
  }

  // A file from another save, or from another rank, may well have the right sizes.
  void check_ranks_agree() const {
    const std::string step = step_of(files_.optimizers[0]);
    const Json settings = plain_entry(first_, inner_optimizer() + "/param_groups");
    // Slices are recorded as if the parameters were not dealt out.
    const bool has_true_slices = !is_round_robin();
    std::map<std::string, int64_t> seen;  // How much of each parameter the ranks so far have.
    std::vector<size_t> next(groups_.size());
    for (const StoredCheckpoint& rank : files_.optimizers) {
      if (step_of(rank) != step ||
          plain_entry(rank.checkpoint, inner_optimizer() + "/param_groups") != settings)
        fail_zero(rank.checkpoint.path, "its optimizer is at another step than rank 0's");
      if (!has_true_slices) continue;
      const Json slices = plain_entry(rank.checkpoint, "optimizer_state_dict/param_slice_mappings");
      for (size_t group = 0; group < std::min(slices.size(), groups_.size()); ++group) {
        std::map<int64_t, std::pair<std::string, int64_t>> by_start;
        for (const auto& [name, slice] : slices.at(group).items())
          by_start[slice.at("start").get<int64_t>()] = {name, slice.at("numel").get<int64_t>()};
        int64_t end = 0;
        for (const auto& [start, slice] : by_start) {
          const ParameterShapes& shapes = groups_[group];
          size_t& index = next[group];
          while (index < shapes.size() &&
                 seen[shapes[index].first] >= element_count(shapes[index].second))
            ++index;
          if (start < end || start > kMaxElements || index == shapes.size() ||
              shapes[index].first != slice.first || slice.second < 0 ||
              slice.second > element_count(shapes[index].second))
            fail_zero(rank.checkpoint.path,
                      fmt::format("it has {} in another place than this rank should", slice.first));
          seen[slice.first] += slice.second;
          end = start + slice.second;
        }
      }
    }
    const Json global_steps = of_model("global_steps");
    for (const StoredCheckpoint& rank : files_.models) {
      if (plain_entry(rank.checkpoint, "global_steps") != global_steps)
        fail_zero(rank.checkpoint.path, "it is from another step than rank 0's");
    }
  }

  // Stages 1 and 2 may pad after each parameter, to align the next.
  std::vector<TensorId> join_group(const std::string& entry, size_t group) {
    const Json gaps =
        plain_entry(first_, fmt::format("optimizer_state_dict/param_alignment_paddings/{}", group));
    if (gaps.is_null()) return partitions_.join(files_.optimizers, entry, groups_[group]);
    ParameterShapes padded;
    for (size_t i = 0; i < groups_[group].size(); ++i) {
      padded.push_back(groups_[group][i]);
      padded.push_back(
          parameter_shapes(first_.path, {{"a padding", Json::array({gaps.at(i)})}}).at(0));
    }
    const std::vector<TensorId> all = partitions_.join(files_.optimizers, entry, padded);
    std::vector<TensorId> tensors;
    for (size_t i = 0; i < all.size(); i += 2) tensors.push_back(all[i]);
    return tensors;
  }

  std::map<std::string, TensorId> join_parameters() {
    std::map<std::string, TensorId> joined;
    const std::string masters = is_stage_3_
                                    ? "optimizer_state_dict/fp32_flat_groups/"
                                    : "optimizer_state_dict/single_partition_of_fp32_groups/";
    if (find_entry(first_, masters + std::to_string(groups_.size())))
      fail_zero(first_.path, "it has more groups than param_shapes");
    for (size_t group = 0; group < groups_.size(); ++group) {
      const std::vector<TensorId> tensors = join_group(masters + std::to_string(group), group);
      for (size_t i = 0; i < tensors.size(); ++i) joined[groups_[group][i].first] = tensors[i];
    }
    // In the other stages, the module has the frozen parameters whole.
    for (const auto& frozen :
         parameter_shapes(model_path(), is_stage_3_ ? of_model("frozen_param_shapes") : Json()))
      joined[frozen.first] =
          partitions_.join(files_.models, "frozen_param_fragments/" + frozen.first, {frozen}).at(0);
    return joined;
  }

  void fill_model(ValueId module, std::map<std::string, TensorId> joined) {
    std::vector<TensorInfo>& infos = whole_.checkpoint.tensors;
    const std::vector<Weight> weights =
        items_as_weights(whole_.checkpoint, module).value_or(std::vector<Weight>());
    const Json aliases = of_model("shared_params");
    for (const auto& [alias, owner] : aliases.items()) {
      if (joined.contains(alias)) joined.emplace(owner.get<std::string>(), joined.at(alias));
    }
    for (const auto& [alias, owner] : aliases.items()) {
      if (joined.contains(owner.get<std::string>()))
        joined.emplace(alias, joined.at(owner.get<std::string>()));
    }
    std::map<TensorId, TensorId> masters;  // The module shows its ties too, unless it is empty.
    for (const Weight& weight : weights) {
      if (!weight.tensor || !joined.contains(weight.name) ||
          element_count(infos[*weight.tensor].shape) == 0)
        continue;
      if (!is_stage_3_ && infos[*weight.tensor].shape != infos[joined.at(weight.name)].shape)
        fail_zero(model_path(), "param_shapes has another shape for " + weight.name);
      masters[*weight.tensor] = joined.at(weight.name);
    }
    const auto buffers = of_model("buffer_names").get<std::set<std::string>>();
    Items items = *tree_.items(module);
    for (size_t i = 0; i < weights.size(); ++i) {
      const Weight& weight = weights[i];
      if (!weight.tensor) continue;
      const auto own = joined.extract(weight.name);
      if (own || masters.contains(*weight.tensor)) {
        items[i].second = tree_.add(value::Tensor{own ? own.mapped() : masters.at(*weight.tensor)});
      } else if (buffers.contains(weight.name)) {
        infos[*weight.tensor].buffer = true;
      } else if (is_stage_3_ && element_count(infos[*weight.tensor].shape) == 0) {
        // It was excluded as frozen, or lies in a shared module, which DeepSpeed does not record.
        whole_.checkpoint.without_values.push_back(weight.name);
        items[i].second = module;
      }
    }
    for (const auto& [name, tensor] : joined)
      items.emplace_back(tree_.add(name), tree_.add(value::Tensor{tensor}));
    std::erase_if(items, [&](const auto& item) { return item.second == module; });
    *tree_.items(module) = std::move(items);
  }

  // For each parameter of a flat group, its state. Empty if that cannot be told apart.
  std::optional<std::vector<Items>> states_of(size_t group) {
    const std::string entry = fmt::format("{}/state/{}", inner_optimizer(), group);
    const std::optional<ValueId> node = find_entry(first_, entry);
    std::vector<Items> states(groups_[group].size());
    for (const Weight& slot : node ? items_as_weights(first_, *node).value_or(std::vector<Weight>())
                                   : std::vector<Weight>()) {
      const bool is_shared =
          !slot.tensor || first_.tensors[*slot.tensor].shape.empty() || slot.name == "step";
      const bool is_moment = slot.tensor && first_.tensors[*slot.tensor].shape.size() == 1 &&
                             is_floating(first_.tensors[*slot.tensor].dtype);
      if (slot.tensor ? !is_shared && !is_moment : !plain_scalar(first_.tree, slot.value))
        return std::nullopt;
      std::vector<TensorId> tensors;
      try {
        if (!is_shared) tensors = join_group(entry + '/' + slot.name, group);
      } catch (const BadInput&) {
        // Adam's moments are always cut as the weights are. Muon's, for one, are not.
        if (slot.name.starts_with("exp_avg")) throw;
        return std::nullopt;
      }
      for (size_t i = 0; i < states.size(); ++i) {
        // Each gets a count of its own, since torch.optim adds to it in place.
        const ValueId item =
            !slot.tensor
                ? add_plain_data(tree_, plain_data(first_, slot.value))
                : tree_.add(value::Tensor{is_shared
                                              ? partitions_.copy(files_.optimizers[0], *slot.tensor)
                                              : tensors[i]});
        states[i].emplace_back(tree_.add(slot.name), item);
      }
    }
    return states;
  }

  std::optional<ValueId> read_optimizer(ValueId module) {
    const Json settings = plain_entry(first_, inner_optimizer() + "/param_groups");
    if (!settings.is_array()) return std::nullopt;
    std::map<std::string, size_t> places;
    for (const auto& item : *tree_.items(module))
      places.emplace(tree_.key_text(item.first).value_or(""), places.size());
    Items state;
    Json groups = Json::array();
    size_t flat_groups = 0;
    int64_t count = 0;
    for (Json group : settings) {
      std::vector<std::pair<std::string, Items>> members;
      for (const size_t flat : group.at("params").get<std::vector<size_t>>()) {
        std::optional<std::vector<Items>> states =
            flat < groups_.size() ? states_of(flat) : std::nullopt;
        if (!states) return std::nullopt;
        for (size_t i = 0; i < states->size(); ++i)
          members.emplace_back(groups_[flat][i].first, std::move((*states)[i]));
        ++flat_groups;
      }
      // torch.optim goes by the order of the parameters.
      if (is_round_robin())
        std::ranges::sort(members, {}, [&](const auto& member) { return places[member.first]; });
      group["params"] = group["param_names"] = Json::array();
      for (auto& [name, slots] : members) {
        const bool has_state = !slots.empty();
        const ValueId own = tree_.add(value::Dict{std::move(slots)});
        // The fused optimizers count their steps by the group.
        if (has_state && group.contains("step") && !tree_.find(own, "step"))
          tree_.set(own, "step", add_plain_data(tree_, group["step"]));
        if (has_state) state.emplace_back(tree_.add(count), own);
        group["params"].push_back(count++);
        group["param_names"].push_back(name);
      }
      groups.push_back(std::move(group));
    }
    if (flat_groups != groups_.size()) return std::nullopt;
    return tree_.add(
        value::Dict{{{tree_.add(std::string("state")), tree_.add(value::Dict{state})},
                     {tree_.add(std::string("param_groups")), add_plain_data(tree_, groups)}}});
  }

  const ZeroFiles& files_;
  const Checkpoint& first_;  // Rank 0's optimizer.
  StoredCheckpoint& whole_;
  Tree& tree_;
  bool is_stage_3_;
  ZeroPartitions partitions_;
  std::vector<ParameterShapes>
      groups_;  // The flat ones. In stage 3, a group of the optimizer may have several.
};

}  // namespace

bool is_deepspeed(const Probe& probe) { return probe.is_folder && zero_step_folder(probe.path); }

StoredCheckpoint read_deepspeed(const Probe& probe) {
  const ZeroFiles files = open_zero_files(zero_step_folder(probe.path).value());
  StoredCheckpoint whole;
  whole.checkpoint.path = probe.path;
  whole.checkpoint.format = "deepspeed";
  whole.checkpoint.weights_entry = "model";
  try {
    ZeroReader(files, whole).read();
  } catch (const Json::exception&) {
    fail_zero(files.folder, "its tables of parameters and groups are not as DeepSpeed writes them");
  }
  return whole;
}

void refuse_deepspeed_rank(const Checkpoint& checkpoint) {
  if (!checkpoint.tree.find(checkpoint.root, "ds_version")) return;
  if (!find_entry(checkpoint, "optimizer_state_dict/partition_count") &&
      !(find_entry(checkpoint, "param_shapes") &&
        plain_entry(checkpoint, "ds_config/zero_optimization/stage") == 3))
    return;
  throw BadInput(checkpoint.path.string() + " is one rank's part of a DeepSpeed checkpoint",
                 "give its folder, with the files of all ranks");
}

}  // namespace regraft
