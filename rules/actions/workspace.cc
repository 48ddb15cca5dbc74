#include "rules/actions/workspace.h"

#include "engine/core/text.h"

namespace regraft {
namespace {

constexpr int64_t kMaxNamesSearched = 1'000'000;

}  // namespace

WorkingSet::Iterator WorkingSet::find(std::string_view name) {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? end() : found->second;
}

std::vector<std::string> WorkingSet::names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const Tensor& tensor : tensors_) names.push_back(tensor.name);
  return names;
}

WorkingSet::Iterator WorkingSet::insert(Iterator before, Tensor tensor) {
  const auto place = tensors_.insert(before, std::move(tensor));
  by_name_.emplace(place->name, place);
  return place;
}

void WorkingSet::retire(Iterator place) { by_name_.erase(place->name); }

const TargetTensor* Target::find(const std::string& name) const {
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : &tensors[found->second];
}

std::vector<std::string> Target::names() const {
  std::vector<std::string> all;
  all.reserve(tensors.size());
  for (const TargetTensor& tensor : tensors) all.push_back(tensor.name);
  return all;
}

std::optional<std::string> Workspace::nearest_among(std::string_view name,
                                                    const std::vector<std::string>& names) {
  if (names_searched > kMaxNamesSearched) return std::nullopt;
  names_searched += std::ssize(names);
  return nearest(name, names);
}

std::string Workspace::nearest_help(std::string_view name) {
  if (names_searched > kMaxNamesSearched) return "";
  const std::optional<std::string> found = nearest_among(name, tensors.names());
  return found ? "the nearest name at this point is " + *found : "";
}

void Workspace::record(Tensor& tensor, const Span& span, std::string_view action,
                       std::string note) {
  arena.changes.push_back(
      {span, action, std::move(note), tensor.name, tensor.value, arena.action_index});
  tensor.lineage.changes.push_back(&arena.changes.back());
}

void Workspace::record_drop(const Tensor& tensor, const Span& span, std::string_view action,
                            std::string note) {
  drops.push_back({tensor.lineage, span, action, std::move(note), arena.action_index});
}

}  // namespace regraft
