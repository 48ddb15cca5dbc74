#include "rules/output/resizes.h"

#include <algorithm>
#include <set>

#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "engine/plan/trace.h"

namespace regraft {
namespace {

// Each list of modules that a name goes through, with its index there: "layers" and 3.
std::vector<std::pair<std::string, int64_t>> list_items_in(const std::string& name) {
  std::vector<std::pair<std::string, int64_t>> items;
  std::string path;
  for (const std::string& segment : split(name, '.')) {
    if (const std::optional<int64_t> index = parse_digits(segment))
      items.emplace_back(path, *index);
    path += (path.empty() ? "" : ".") + segment;
  }
  return items;
}

// What cannot be traced is given the benefit of the doubt.
bool keeps_row(Expr value, Expr old, int64_t row) {
  if (row >= value->shape[0]) return false;
  Shape index(value->shape.size(), 0);
  index[0] = row;
  const std::optional<Element> element = trace(value, index);
  if (!element || element->read != old) return true;
  return element->index[0] == row && element->lookups.empty();
}

bool keeps_rows(Expr value, Expr old) {
  constexpr int64_t kMaxRowsTraced = 512;
  const int64_t rows = old->shape[0];
  for (int64_t row = rows - 1; row >= 0; row -= 1 + (rows / kMaxRowsTraced)) {
    if (!keeps_row(value, old, row)) return false;
  }
  return true;
}

}  // namespace

Resizes::Resizes(const MigratedWeights& result) : result_(result) {
  find_axes();
  find_lists();
}

// Splits, joins and reshapes change axes too, but no size of the model.
void Resizes::find_axes() {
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
    if ((is_resized || old == fresh) && !old.empty() && element_count(fresh) > 0)
      successors_.emplace_back(&tensor, origin);
    // The axes may have been transposed as well.
    const auto is_new = [&](int64_t size) {
      return std::ranges::count(fresh, size) > std::ranges::count(old, size);
    };
    const bool has_one_new = std::ranges::count_if(fresh, is_new) == 1;
    for (size_t axis = 0; axis < old.size(); ++axis) {
      if (is_resized && old[axis] != fresh[axis] &&
          std::ranges::count(fresh, old[axis]) < std::ranges::count(old, old[axis])) {
        axes.emplace(old[axis], Axis{tensor.name, has_one_new ? *std::ranges::find_if(fresh, is_new)
                                                              : fresh[axis]});
      } else {
        kept_axes.emplace(old[axis], tensor.name);
      }
    }
  }
}

void Resizes::find_lists() {
  std::map<std::string, std::set<int64_t>> before;
  std::map<std::string, std::set<int64_t>> after;
  std::map<std::string, List> by_old_name;
  for (const SourceTensor& origin : result_.origins) {
    for (const auto& [list, index] : list_items_in(origin.node ? origin.name : ""))
      before[list].insert(index);
  }
  for (const Tensor& tensor : result_.tensors) {
    const auto items = list_items_in(tensor.name);
    const SourceTensor* origin = result_.origin_of(tensor);
    const auto old_items = list_items_in(origin ? origin->name : "");
    for (size_t i = 0; i < items.size(); ++i) {
      after[items[i].first].insert(items[i].second);
      if (items.size() != old_items.size()) continue;
      by_old_name.try_emplace(old_items[i].first, List{items[i].first})
          .first->second.old_indices.emplace(items[i].second, old_items[i].second);
    }
  }
  const auto has_gap = [](const std::set<int64_t>& indices) {
    return *indices.rbegin() >= std::ssize(indices);
  };
  for (auto& [old_name, list] : by_old_name) {
    list.old_size = std::ssize(before[old_name]);
    list.size = std::ssize(after[list.name]);
    list.has_new_gap = has_gap(after[list.name]) && !has_gap(before[old_name]);
    for (const auto& [index, old_index] : list.old_indices) {
      if (index != old_index) break;
      ++list.first_changed;
    }
    lists.push_back(std::move(list));
  }
}

std::optional<std::string> Resizes::reordered_rows(int64_t count) const {
  for (const auto& [tensor, origin] : successors_) {
    const Expr old = origin->value;
    const bool may_be_turned = std::ranges::count(old->shape, count) > 1;
    if (old->shape[0] == count && tensor->value != old && !may_be_turned &&
        !keeps_rows(tensor->value, old))
      return tensor->name;
  }
  return std::nullopt;
}

std::optional<std::string> Resizes::moved_token(std::optional<int64_t> row) const {
  for (const auto& [tensor, origin] : successors_) {
    const Expr old = origin->value;
    if (old->shape.size() != 2 || tensor->value == old || !is_token_embedding(origin->name) ||
        row >= old->shape[0])
      continue;
    if (row ? !keeps_row(tensor->value, old, *row) : !keeps_rows(tensor->value, old))
      return tensor->name;
  }
  return std::nullopt;
}

}  // namespace regraft
