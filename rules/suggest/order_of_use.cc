#include <algorithm>
#include <map>

#include "rules/suggest/order.h"
#include "rules/suggest/words.h"

namespace regraft::suggest {
namespace {

constexpr size_t kMaxParts = 4;
constexpr size_t kMaxBetweenParts = 32;

// The one segment in which two names differ, unless that is a layer's number.
std::optional<size_t> only_difference(const Name& a, const Name& b) {
  if (a.size() != b.size()) return std::nullopt;
  const auto [left, right] = std::ranges::mismatch(a, b);
  if (left == a.end() || left->skeleton == "." || !std::equal(left + 1, a.end(), right + 1))
    return std::nullopt;
  return left - a.begin();
}

// A tensor alone, and with each number of the siblings that are used soon after it.
std::vector<Tensors> runs_from(std::span<TensorRecord> tensors) {
  TensorRecord& first = tensors.front();
  std::vector<Tensors> runs = {{&first}};
  std::map<size_t, Tensors> siblings;
  for (TensorRecord& next : tensors.first(std::min(tensors.size(), kMaxBetweenParts))) {
    const std::optional<size_t> segment = only_difference(first.name, next.name);
    if (!segment || !next.is_available || next.shape.size() != first.shape.size() ||
        !roles_agree(first, next))
      continue;
    Tensors& parts = siblings.try_emplace(*segment, Tensors{&first}).first->second;
    if (parts.size() == kMaxParts) continue;
    parts.push_back(&next);
    std::ranges::stable_sort(runs.emplace_back(parts), {}, [](const TensorRecord* part) {
      return fusion_order(words_of(name_text(part->name)));
    });
  }
  return runs;
}

std::optional<Pairing> first_that_fits(Model& source, const std::vector<Tensors>& target_runs) {
  for (size_t i = 0; i < source.tensors.size(); ++i) {
    const TensorRecord& tensor = source.tensors[i];
    // A head may take an embedding again, but a second bias must not take the first one's.
    const bool is_repeat = tensor.is_alias && tensor.shape.size() == 1;
    if (!tensor.is_available || is_repeat || !roles_agree(tensor, *target_runs[0][0])) continue;
    for (const Tensors& sources : runs_from(std::span(source.tensors).subspan(i))) {
      for (const Tensors& targets : target_runs) {
        if (sources.size() > 1 && targets.size() > 1) break;
        Pairing pairing{sources, targets};
        pairing.transforms = possible_transforms(pairing);
        if (!pairing.transforms.empty()) return pairing;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Pairing> match_by_order_of_use(Model& source, Model& target) {
  std::vector<Pairing> pairings;
  for (size_t i = 0; i < target.tensors.size(); ++i) {
    if (!target.tensors[i].is_available) continue;
    std::optional<Pairing> pairing =
        first_that_fits(source, runs_from(std::span(target.tensors).subspan(i)));
    if (!pairing) continue;
    for (const Tensors* side : {&pairing->sources, &pairing->targets}) {
      for (TensorRecord* tensor : *side) tensor->is_available = false;
    }
    if (pairing->is_fusion() || pairing->sources[0]->name != pairing->targets[0]->name)
      pairing->uncertainties = {pairing->is_fusion() ? Uncertainty::fusion : Uncertainty::pairing};
    pairings.push_back(std::move(*pairing));
  }
  return pairings;
}

}  // namespace regraft::suggest
