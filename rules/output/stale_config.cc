#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <unordered_set>

#include "engine/conventions/config_keys.h"
#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "engine/plan/substitute.h"
#include "engine/plan/trace.h"
#include "rules/output/config.h"
#include "rules/output/resizes.h"

namespace regraft {
namespace {

using Reason = std::optional<std::string>;

// As id2label and label2id are.
bool is_indexed(const Json& table) {
  int64_t index = 0;
  return table.is_object() &&
         std::ranges::all_of(table.get_ref<const Json::object_t&>(), [&](const auto& item) {
           return parse_digits(item.first) || item.second == index++;
         });
}

std::vector<int64_t> integers_in(const Json& value) {
  std::vector<int64_t> numbers;
  for (const Json& item : value.is_array() ? value : Json::array({value})) {
    const Json& first = item.is_array() && !item.empty() ? item.front() : item;
    if (first.is_number_integer()) numbers.push_back(first.get<int64_t>());
  }
  return numbers;
}

std::string change_text(const Resizes::List& list) {
  if (list.size == list.old_size) return fmt::format("the modules of {} are renumbered", list.name);
  return fmt::format("the modules of {} go from {} to {}", list.name, list.old_size, list.size);
}

// As "encoder.block" and "decoder.block" are.
bool are_twin_stacks(std::string one, std::string other) {
  static const RE2 side("(en|de)coder");
  return RE2::Replace(&one, side, "") && RE2::Replace(&other, side, "") && one == other;
}

class KeyJudge {
 public:
  KeyJudge(Graph& graph, const MigratedWeights& result, const std::vector<std::string>& edited)
      : graph_(graph), result_(result), edited_(edited), resizes_(result) {}

  void search(const Json& table, const std::string& prefix, const Json& old_table) {
    for (const auto& [name, value] : table.get_ref<const Json::object_t&>()) {
      const Key key{name, prefix + name, key_meaning(name), table,
                    old_table.is_object() ? old_table : table};
      const Json old = key.old_table.value(name, Json());
      Reason reason;
      if (name == kTieConfigKey && prefix.empty()) {
        if (result_.config_edits.value(name, Json()) != value)
          reason = why_tie_is_stale(value, old);
      } else if (!is_within_any(key.path, edited_) && value == old) {
        reason = why_stale(key, value);
      } else if (!value.is_object()) {
        reason = why_wrong(key, value, old);
      }
      if (reason) found.emplace_back(key.path, *reason);
      if (!reason && value.is_object() && !is_indexed(value)) search(value, key.path + "/", old);
    }
  }

  // Some key gives each size, if only by a default that the config does not spell.
  void account_for_axes() {
    if (!found.empty() || edited_.empty() || is_size_edited_ || resizes_.axes.empty()) return;
    const auto& [size, axis] = *resizes_.axes.begin();
    found.emplace_back("a key", fmt::format("an axis of {} goes from {} to {}, and no size is set",
                                            axis.tensor, size, axis.size));
  }

  StaleKeys found;

 private:
  struct Key {
    const std::string& name;
    std::string path;
    KeyMeaning meaning;
    const Json& table;
    const Json& old_table;
  };

  // The lists that the key may be about, and that changed. With a `count`, among those of that old
  // length.
  std::vector<const Resizes::List*> changed_lists(const Key& key,
                                                  std::optional<int64_t> count) const {
    const bool is_of_experts =
        key.meaning == KeyMeaning::expert_count || key.meaning == KeyMeaning::top_experts;
    std::vector<const Resizes::List*> best;
    int best_affinity = 0;
    for (const Resizes::List& list : resizes_.lists) {
      const int affinity = tower_affinity(key.path, list.name);
      if (list.is_of_experts() != is_of_experts || list.old_size != count.value_or(list.old_size) ||
          affinity < best_affinity)
        continue;
      if (std::exchange(best_affinity, affinity) < affinity) best.clear();
      if (list.is_changed()) best.push_back(&list);
    }
    return best;
  }

  // Of a key that keeps its value.
  Reason why_stale(const Key& key, const Json& value) {
    if (key.meaning == KeyMeaning::module_names) return why_names_are_stale(value);
    if (key.meaning == KeyMeaning::layer_index) return why_layers_are_stale(key, value);
    if (key.name == "lora_alpha" &&
        key.table.value("r", Json()) != key.old_table.value("r", Json())) {
      return "an adapter's effect is scaled by lora_alpha / r, and r changes";
    }
    if ((value.is_array() || is_indexed(value)) && value.size() > 1 &&
        may_be_list_by_index(key.name)) {
      if (const Reason reason = why_items_are_stale(key, value))
        return fmt::format("it has {} items, and {}", value.size(), *reason);
    }
    for (const int64_t number : integers_in(value)) {
      const Reason reason = why_number_is_stale(key, number);
      if (reason)
        return fmt::format("it {} {}, and {}", value.is_array() ? "holds" : "is", number, *reason);
    }
    return std::nullopt;
  }

  Reason why_items_are_stale(const Key& key, const Json& items) const {
    const auto length = static_cast<int64_t>(items.size());
    const bool is_uniform = std::all_of(items.begin(), items.end(),
                                        [&](const Json& item) { return item == items.front(); });
    for (const Resizes::List* list :
         items.is_array() ? changed_lists(key, length) : std::vector<const Resizes::List*>()) {
      if (list->size != length || !is_uniform) return change_text(*list);
    }
    if (key.meaning == KeyMeaning::unrelated) return std::nullopt;
    if (const Reason reason = why_size_is_stale(key, length)) return reason;
    const std::optional<std::string> tensor =
        is_uniform ? std::nullopt : resizes_.reordered_rows(length);
    return tensor ? Reason(fmt::format("the rows of {} are reordered", *tensor)) : std::nullopt;
  }

  Reason why_number_is_stale(const Key& key, int64_t number) const {
    switch (key.meaning) {
      case KeyMeaning::token_id: {
        const std::optional<std::string> tensor =
            number >= 0 ? resizes_.moved_token(number) : std::nullopt;
        return tensor ? Reason(fmt::format("that row of {} is gone or has moved", *tensor))
                      : std::nullopt;
      }
      case KeyMeaning::top_experts:
        for (const Resizes::List* list : changed_lists(key, std::nullopt)) {
          if (number > list->size && number <= list->old_size) return change_text(*list);
        }
        return std::nullopt;
      case KeyMeaning::layer_count:
      case KeyMeaning::expert_count:
        for (const Resizes::List* list : changed_lists(key, number)) {
          if (list->size != number) return change_text(*list);
        }
        return key.meaning == KeyMeaning::expert_count ? why_size_is_stale(key, number)
                                                       : std::nullopt;
      case KeyMeaning::head_count:
        return why_size_is_stale(key, size_of_heads(key.old_table, number).value_or(0));
      case KeyMeaning::other:
      case KeyMeaning::model_width:
        return why_size_is_stale(key, number);
      default:
        return std::nullopt;
    }
  }

  // The axes of this old size that changed, and that the key may give.
  std::vector<const Resizes::Axis*> changed_axes(const Key& key, int64_t size) const {
    const bool is_width = resizes_.axes.count(size) > resizes_.kept_axes.count(size) &&
                          model_width(key.old_table).value_or(size) == size;
    std::vector<const Resizes::Axis*> axes;
    if (key.meaning == (is_width ? KeyMeaning::head_count : KeyMeaning::model_width)) return axes;
    for (auto [each, end] = resizes_.axes.equal_range(size); each != end; ++each) {
      if (may_give_size_of(key.name, each->second.tensor, resizes_.kept_axes.contains(size)))
        axes.push_back(&each->second);
    }
    return axes;
  }

  Reason why_size_is_stale(const Key& key, int64_t size) const {
    const std::vector<const Resizes::Axis*> axes = changed_axes(key, size);
    return axes.empty() ? std::nullopt
                        : Reason(fmt::format("an axis of {} goes from {} to {}", axes[0]->tensor,
                                             size, axes[0]->size));
  }

  Reason why_layers_are_stale(const Key& key, const Json& value) const {
    if (picks_no_layer(key.name, value)) return std::nullopt;
    const std::vector<int64_t> numbers = integers_in(value);
    // A period, or a count from the end, bears on every layer.
    const bool is_by_index = !numbers.empty() && std::ranges::min(numbers) >= 0 &&
                             (value.is_array() || key.name.starts_with("first_k"));
    const int64_t last =
        numbers.empty() ? 0 : std::ranges::max(numbers) - (value.is_array() ? 0 : 1);
    for (const Resizes::List* list : changed_lists(key, std::nullopt)) {
      if (!is_by_index || last >= list->first_changed)
        return "it goes by the numbers of the layers, and " + change_text(*list);
    }
    return std::nullopt;
  }

  // Of a key that has a new value.
  Reason why_wrong(const Key& key, const Json& value, const Json& old) {
    is_size_edited_ |= key.meaning != KeyMeaning::layer_count &&
                       key.meaning != KeyMeaning::layer_index && !integers_in(value).empty();
    if (value.is_array() && old.is_array()) return why_items_are_wrong(key, value, old);
    if (!value.is_number_integer() || !old.is_number_integer()) return std::nullopt;
    if (key.meaning == KeyMeaning::layer_count || key.meaning == KeyMeaning::expert_count) {
      const std::vector<const Resizes::List*> lists = changed_lists(key, old.get<int64_t>());
      const auto fits = [&](const Resizes::List* list) {
        return list->size == value && !list->has_new_gap;
      };
      if (lists.empty() || std::ranges::any_of(lists, fits))
        return why_a_stack_has_no_count(key, old.get<int64_t>(), value.get<int64_t>());
      return fmt::format("it is set to {}, but {}{}", quote(value), change_text(*lists[0]),
                         lists[0]->has_new_gap ? ", with a gap in their numbers" : "");
    }
    const auto rows = [&](const Json& table, const Json& number) {
      return key.meaning == KeyMeaning::head_count
                 ? size_of_heads(table, number.get<int64_t>()).value_or(0)
                 : number.get<int64_t>();
    };
    const int64_t old_size = rows(key.old_table, old);
    const int64_t size = rows(key.table, value);
    const std::vector<const Resizes::Axis*> axes = changed_axes(key, old_size);
    if (axes.empty() || key.meaning == KeyMeaning::unrelated || key.meaning == KeyMeaning::token_id)
      return std::nullopt;
    if (std::ranges::none_of(axes, [&](const Resizes::Axis* axis) { return axis->size == size; })) {
      return fmt::format("it is set to {}, which makes an axis of {}, but that of {} is {}",
                         quote(value), size, axes[0]->tensor, axes[0]->size);
    }
    for (auto [each, end] = resizes_.kept_axes.equal_range(old_size);
         each != end && key.name == "vocab_size"; ++each) {
      if (!each->second.ends_with(kLmHeadName) && !is_token_embedding(each->second)) continue;
      if (model_width(key.table) != old_size)
        return fmt::format("it is set to {}, but {} keeps its {} rows", size, each->second,
                           old_size);
    }
    return std::nullopt;
  }

  // One key may count two stacks, as T5's num_layers does in a config with no num_decoder_layers.
  Reason why_a_stack_has_no_count(const Key& key, int64_t old, int64_t count) const {
    if (key.name.find("coder") != std::string::npos || key.path != key.name) return std::nullopt;
    for (const Resizes::List& list : resizes_.lists) {
      const auto counts_it = [&](const auto& item) {
        return key_meaning(item.first) == key.meaning && item.second == list.size;
      };
      const auto is_counted_twin = [&](const Resizes::List& other) {
        return other.size == count && are_twin_stacks(list.name, other.name);
      };
      if (list.old_size == old &&
          std::ranges::none_of(key.table.get_ref<const Json::object_t&>(), counts_it) &&
          std::ranges::any_of(resizes_.lists, is_counted_twin)) {
        return fmt::format("it is set to {}, but {} has {} modules, and no key says so", count,
                           list.name, list.size);
      }
    }
    return std::nullopt;
  }

  // A layer that stays keeps its item.
  Reason why_items_are_wrong(const Key& key, const Json& items, const Json& old) const {
    if (key.meaning == KeyMeaning::layer_index || !may_be_list_by_index(key.name) ||
        !integers_in(old).empty())
      return std::nullopt;
    for (const Resizes::List* list : changed_lists(key, std::ssize(old))) {
      for (const auto& [index, old_index] : list->old_indices) {
        if (index >= std::ssize(items) || old_index >= std::ssize(old) ||
            items[index] == old[old_index])
          continue;
        return fmt::format("its item {} is {}, but {}.{} was layer {}, which had {}", index,
                           quote(items[index]), list->name, index, old_index,
                           quote(old[old_index]));
      }
    }
    return std::nullopt;
  }

  // The names and patterns here must pick the same tensors as before.
  Reason why_names_are_stale(const Json& value) {
    static const RE2 word(R"((\w+(?:\.\w+)*))");
    if (!renamed_parts_) find_renamed_parts();
    std::string text = dump_json(value);
    std::erase(text, '\\');
    re2::StringPiece rest(text);
    for (std::string name; RE2::FindAndConsume(&rest, word, &name);) {
      if (renamed_parts_->contains(name) && !parse_digits(name))
        return fmt::format("it names {}, which the rules rename", name);
    }
    return std::nullopt;
  }

  // Each run of segments that a tensor's name had, and has no more.
  void find_renamed_parts() {
    renamed_parts_.emplace();
    for (const Tensor& tensor : result_.tensors) {
      for (const int index : tensor.lineage.origin_list()) {
        const SourceTensor& origin = result_.origins[index];
        if (!origin.node || origin.name == tensor.name) continue;
        const std::vector<std::string> segments = split(origin.name, '.');
        for (size_t first = 0; first < segments.size(); ++first) {
          std::string run;
          for (size_t last = first; last < segments.size(); ++last) {
            run += '.' + segments[last];
            if (('.' + tensor.name + '.').find(run + '.') == std::string::npos)
              renamed_parts_->insert(run.substr(1));
          }
        }
      }
    }
  }

  Reason why_tie_is_stale(const Json& ties, const Json& tied_before) const {
    const auto is_matrix = [](const Tensor& each) {
      return each.value && each.value->shape.size() == 2;
    };
    const auto head = std::ranges::find_if(result_.tensors, [&](const Tensor& each) {
      return is_matrix(each) && each.name.ends_with(kLmHeadName);
    });
    if (head == result_.tensors.end()) {
      const bool had_head = std::ranges::any_of(result_.drops, [&](const Drop& drop) {
        return std::ranges::any_of(drop.lineage.origin_list(), [&](int origin) {
          return result_.origins[origin].name.ends_with(kLmHeadName);
        });
      });
      if (ties == false &&
          (tied_before == true || (had_head && !is_within_any("architectures", edited_))))
        return "it is false, and there is no lm_head to load";
      return std::nullopt;
    }
    // A file may hold both names, and then they are right for as long as the rules treat them
    // alike.
    const SourceTensor* old_head = result_.origin_of(*head);
    const auto is_its_twin = [&](const Tensor& other) {
      if (&other == &*head || !is_matrix(other) || !is_token_embedding(other.name)) return false;
      const SourceTensor* old = result_.origin_of(other);
      const bool were_twins = tied_before == true && old && old_head && old->value &&
                              old_head->value && old->value->shape == old_head->value->shape &&
                              old->value->dtype == old_head->value->dtype;
      Substitution as_twin(graph_, [&](Expr read) {
        return were_twins && read == old_head->value ? old->value : nullptr;
      });
      return without_casts(as_twin(head->value)) == without_casts(other.value);
    };
    if (ties != true || std::ranges::any_of(result_.tensors, is_its_twin)) return std::nullopt;
    return fmt::format("it is true, and {} differs from the embedding", head->name);
  }

  Graph& graph_;
  const MigratedWeights& result_;
  const std::vector<std::string>& edited_;
  Resizes resizes_;
  bool is_size_edited_ = false;
  std::optional<std::unordered_set<std::string>> renamed_parts_;
};

}  // namespace

StaleKeys find_stale_keys(Graph& graph, const MigratedWeights& result, const Json& old_config,
                          const Json& config, const std::vector<std::string>& edited) {
  KeyJudge judge(graph, result, edited);
  judge.search(config, "", old_config);
  judge.account_for_axes();
  return std::move(judge.found);
}

}  // namespace regraft
