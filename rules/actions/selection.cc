#include "rules/actions/selection.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/text.h"
#include "rules/syntax/functions.h"
#include "rules/syntax/reject.h"

namespace regraft {

const std::vector<Captures>& NameMatch::matches() const {
  if (matches_.empty())
    matches_ = pattern_ ? pattern_->matches(name_) : std::vector<Captures>(1, {name_});
  return matches_;
}

std::optional<int> NameMatch::group_index(const std::string& group) const {
  if (pattern_) return pattern_->group_index(group);
  return group == "$0" ? std::optional(0) : std::nullopt;
}

const NameMatch& Selection::add(std::string_view name, const Pattern* pattern) {
  return *counted_.emplace_back(&found_.emplace_back(name, pattern));
}

void Selection::narrow_to(const std::vector<Item>& items) {
  counted_.clear();
  texts_.clear();
  for (const Item& item : items) counted_.push_back(item.found);
}

const std::vector<std::string_view>& Selection::distinct_captures(const std::string& group) const {
  const auto [place, is_new] = texts_.try_emplace(group);
  std::vector<std::string_view>& texts = place->second;
  if (!is_new) return texts;
  for (const NameMatch* found : counted_) {
    const std::optional<int> index = found->group_index(group);
    if (!index) continue;
    for (const Captures& captures : found->matches()) texts.push_back(captures[*index]);
  }
  std::ranges::sort(texts);
  texts.erase(std::unique(texts.begin(), texts.end()), texts.end());
  std::ranges::stable_sort(texts, natural_less);
  return texts;
}

void TensorScope::define(const std::string& name, Operand value) {
  std::erase_if(variables_, [&](const auto& variable) { return variable.first == name; });
  variables_.emplace_back(name, std::move(value));
}

std::optional<Operand> TensorScope::tensor_value(const std::string& name) const {
  for (const auto& [variable, value] : variables_) {
    if (variable == name) return value;
  }
  if (const std::optional<int> index = item_.found->group_index(name)) {
    return Operand::of_capture(item_.found->matches()[match_][*index]);
  }
  if (name == "name") return Operand(item_.tensor.name);
  const bool is_own = name == "shape" || name == "ndim" || name == "dtype";
  if (!is_own && name != "target" && name != "in_target") return std::nullopt;

  const Target* target = selection_.workspace().target;
  const TargetTensor* wanted = target ? target->find(item_.tensor.name) : nullptr;
  if (name == "in_target") return Operand(wanted != nullptr);
  Expr value = wanted ? wanted->value : nullptr;
  if (is_own && !item_.tensor.is_vacant()) value = item_.tensor.value;
  if (!value && is_own) reject(fmt::format("there is no tensor here, so it has no {}", name));
  if (!value) {
    reject(target ? "the target has no tensor of this name" : "there is no target",
           target ? "ask `in_target` first" : "name one in the recipe, or give --target");
  }
  const auto ndim = static_cast<int64_t>(value->shape.size());
  if (name == "shape") return Operand(value->shape);
  if (name == "ndim") return Operand(ndim);
  if (name == "dtype") return Operand(dtype_name(value->dtype));
  return Operand({{"shape", value->shape}, {"ndim", ndim}, {"dtype", dtype_name(value->dtype)}});
}

Operand TensorScope::value_of(const std::string& name) const {
  const std::optional<Operand> value = tensor_value(name);
  depends_on_tensor_ = depends_on_tensor_ || value.has_value();
  return value ? *value : Scope::value_of(name);
}

Operand TensorScope::ask(const std::string& function, const std::string& argument) const {
  if (takes_tensor_name(function)) return Scope::ask(function, argument);
  const std::optional<int> index = item_.found->group_index(argument);
  if (!index) reject_recipe(fmt::format("{} is not a group of the pattern", argument));
  const std::vector<std::string_view>& texts = selection_.distinct_captures(argument);
  if (function == "count") return Operand(std::ssize(texts));
  depends_on_tensor_ = true;
  const std::string_view text = item_.found->matches()[match_][*index];
  const auto first = std::ranges::lower_bound(texts, text, natural_less);
  return Operand(std::find(first, texts.end(), text) - texts.begin());
}

}  // namespace regraft
