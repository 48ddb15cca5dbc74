#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "engine/conventions/config_keys.h"
#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "engine/plan/substitute.h"
#include "engine/plan/trace.h"
#include "rules/output/config.h"

namespace regraft {
namespace {

// An axis or a list of modules that has another size than it had.
struct Resize {
  std::string name;  // Of the tensor or the list.
  int64_t size = 0;
};
using Resizes = std::multimap<int64_t, Resize>;  // By the old size.

// Each list of modules that a name goes through, with its index there: "layers." and "3".
std::vector<std::pair<std::string, std::string>> list_items_in(const std::string& name) {
  std::vector<std::pair<std::string, std::string>> items;
  std::string path;
  for (const std::string& segment : split(name, '.')) {
    if (parse_digits(segment)) items.emplace_back(path, segment);
    path += segment + '.';
  }
  return items;
}

class StaleKeys {
 public:
  StaleKeys(Graph& graph, const MigratedWeights& result, const std::vector<std::string>& edited)
      : graph_(graph), result_(result), edited_(edited) {
    find_resized_axes();
    find_resized_lists();
  }

  void search(const Json& table, const std::string& prefix, const Json& old_table) {
    for (const auto& [key, value] : table.get_ref<const Json::object_t&>()) {
      const std::string path = prefix + key;
      const Json old = old_table.is_object() ? old_table.value(key, Json()) : Json();
      std::optional<std::string> reason;
      if (key == kTieConfigKey && prefix.empty()) {
        reason = why_tie_is_stale(value, old);
      } else if (!is_within_any(path, edited_) && value == old) {
        reason = why_stale(table, key, path);
      }
      if (reason) found.emplace_back(path, *reason);
      if (!reason && value.is_object() && !is_indexed(value)) search(value, path + "/", old);
    }
  }

  std::vector<std::pair<std::string, std::string>> found;

 private:
  // Splits, joins and reshapes change axes too, but no size of the model.
  void find_resized_axes() {
    std::unordered_map<const SourceTensor*, int> uses;
    for (const Tensor& tensor : result_.tensors) ++uses[result_.origin_of(tensor)];
    std::unordered_map<std::string_view, const SourceTensor*> by_name;
    for (const SourceTensor& origin : result_.origins) by_name.emplace(origin.name, &origin);
    for (const Tensor& tensor : result_.tensors) {
      const SourceTensor* origin = result_.origin_of(tensor);
      const bool is_alone = origin && uses[origin] == 1 && tensor.lineage.origin_list().size() == 1;
      if (!is_alone) origin = by_name.contains(tensor.name) ? by_name[tensor.name] : nullptr;
      if (!tensor.value || !origin || !origin->value) continue;
      const Shape& old = origin->value->shape;
      const Shape& fresh = tensor.value->shape;
      const bool is_resized =
          old.size() == fresh.size() && element_count(old) != element_count(fresh);
      for (size_t axis = 0; axis < old.size(); ++axis) {
        if (is_resized &&
            std::ranges::count(fresh, old[axis]) < std::ranges::count(old, old[axis]) &&
            old[axis] != fresh[axis]) {
          axes_.emplace(old[axis], Resize{tensor.name, fresh[axis]});
        } else {
          ++kept_axes_[old[axis]];
        }
      }
    }
  }

  void find_resized_lists() {
    std::map<std::string, std::set<std::string>> before;
    std::map<std::string, std::set<std::string>> after;
    std::map<std::string, std::string> became;
    std::set<std::string> renumbered;
    for (const SourceTensor& origin : result_.origins) {
      for (auto& [list, index] : list_items_in(origin.node ? origin.name : ""))
        before[list].insert(std::move(index));
    }
    for (const Tensor& tensor : result_.tensors) {
      const auto items = list_items_in(tensor.name);
      const SourceTensor* origin = result_.origin_of(tensor);
      const auto old_items = list_items_in(origin ? origin->name : "");
      for (size_t i = 0; i < items.size(); ++i) {
        after[items[i].first].insert(items[i].second);
        if (items.size() != old_items.size()) continue;
        became.emplace(old_items[i].first, items[i].first);
        if (old_items[i].second != items[i].second) renumbered.insert(old_items[i].first);
      }
    }
    for (const auto& [old, fresh] : became) {
      const Resize resize{fresh.substr(0, fresh.size() - 1), std::ssize(after[fresh])};
      const int64_t old_size = std::ssize(before[old]);
      (resize.size != old_size || renumbered.contains(old) ? lists_ : kept_lists_)
          .emplace(old_size, resize);
    }
  }

  // As id2label and label2id are.
  static bool is_indexed(const Json& table) {
    int64_t index = 0;
    return std::ranges::all_of(table.get_ref<const Json::object_t&>(), [&](const auto& item) {
      return parse_digits(item.first) || item.second == index++;
    });
  }

  std::optional<std::string> why_stale(const Json& table, const std::string& key,
                                       const std::string& path) {
    const Json& value = table[key];
    const KeyMeaning meaning = key_meaning(key);
    if (meaning == KeyMeaning::unrelated) return std::nullopt;
    if (meaning == KeyMeaning::module_names) return why_names_are_stale(value);
    if ((value.is_array() || (value.is_object() && is_indexed(value))) && value.size() > 1) {
      const auto length = static_cast<int64_t>(value.size());
      const bool is_uniform = std::all_of(value.begin(), value.end(),
                                          [&](const Json& item) { return item == value.front(); });
      auto reason = value.is_array()
                        ? why_count_is_stale(length, path, KeyMeaning::layer_count, !is_uniform)
                        : std::nullopt;
      if (!reason) reason = why_size_is_stale(length, key, KeyMeaning::other);
      if (reason) return fmt::format("it has {} items, and {}", length, *reason);
    }
    for (const Json& number : value.is_array() ? value : Json::array({value})) {
      if (!number.is_number_integer()) continue;
      const auto size = number.get<int64_t>();
      std::optional<std::string> reason;
      if (meaning == KeyMeaning::layer_count || meaning == KeyMeaning::expert_count)
        reason = why_count_is_stale(size, path, meaning, false);
      if (meaning == KeyMeaning::head_count)
        reason = why_size_is_stale(size_of_heads(table, size).value_or(0), key, meaning);
      if (!reason && meaning != KeyMeaning::layer_count && meaning != KeyMeaning::head_count)
        reason = why_size_is_stale(size, key, meaning);
      if (reason)
        return fmt::format("it {} {}, and {}", value.is_array() ? "holds" : "is", size, *reason);
    }
    return std::nullopt;
  }

  std::optional<std::string> why_size_is_stale(int64_t size, const std::string& key,
                                               KeyMeaning meaning) {
    const bool is_width = std::cmp_greater(axes_.count(size), kept_axes_[size]);
    if (meaning == KeyMeaning::model_width && !is_width) return std::nullopt;
    if (meaning == KeyMeaning::head_count && is_width) return std::nullopt;
    for (auto [each, end] = axes_.equal_range(size); each != end; ++each) {
      if (!may_give_size_of(key, each->second.name, kept_axes_[size] > 0)) continue;
      return fmt::format("an axis of {} goes from {} to {}", each->second.name, size,
                         each->second.size);
    }
    return std::nullopt;
  }

  std::optional<std::string> why_count_is_stale(int64_t count, const std::string& path,
                                                KeyMeaning meaning, bool order_matters) {
    const auto is_of_its_kind = [&](const auto& list) {
      return (list.second.name.find("expert") != std::string::npos) ==
             (meaning == KeyMeaning::expert_count);
    };
    const auto is_of_its_tower = [&](const auto& list) {
      return is_of_its_kind(list) && tower_of(list.second.name) == tower_of(path);
    };
    const auto [kept, kept_end] = kept_lists_.equal_range(count);
    const bool has_other_meaning = std::any_of(kept, kept_end, is_of_its_tower);
    for (auto [each, end] = lists_.equal_range(count); each != end; ++each) {
      if (has_other_meaning ? !is_of_its_tower(*each) : !is_of_its_kind(*each)) continue;
      const auto& [name, size] = each->second;
      if (size != count)
        return fmt::format("the modules of {} go from {} to {}", name, count, size);
      if (order_matters) return fmt::format("the modules of {} are renumbered", name);
    }
    return std::nullopt;
  }

  // The names and patterns here must pick the same tensors as before.
  std::optional<std::string> why_names_are_stale(const Json& value) {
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

  std::optional<std::string> why_tie_is_stale(const Json& ties, const Json& tied_before) const {
    const auto is_matrix = [](const Tensor& each) {
      return each.value && each.value->shape.size() == 2;
    };
    const auto head = std::ranges::find_if(result_.tensors, [&](const Tensor& each) {
      return is_matrix(each) && each.name.ends_with(kLmHeadName);
    });
    if (head == result_.tensors.end()) {
      if (ties == false && tied_before == true)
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
        return were_twins && read == old_head->value ? old->value : read;
      });
      return without_casts(as_twin(head->value)) == without_casts(other.value);
    };
    if (ties != true || std::ranges::any_of(result_.tensors, is_its_twin)) return std::nullopt;
    return fmt::format("it is true, and {} differs from the embedding", head->name);
  }

  Graph& graph_;
  const MigratedWeights& result_;
  const std::vector<std::string>& edited_;
  Resizes axes_;
  std::map<int64_t, int64_t> kept_axes_;  // How many there are of each size.
  Resizes lists_;
  Resizes kept_lists_;
  std::optional<std::unordered_set<std::string>> renamed_parts_;
};

}  // namespace

std::vector<std::pair<std::string, std::string>> find_stale_keys(
    Graph& graph, const MigratedWeights& result, const Json& old_config, const Json& config,
    const std::vector<std::string>& edited) {
  StaleKeys keys(graph, result, edited);
  keys.search(config, "", old_config);
  return std::move(keys.found);
}

}  // namespace regraft
