#include "rules/actions/tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <set>
#include <tuple>

#include "engine/core/text.h"

namespace regraft {

const std::vector<int>& Lineage::origin_list() const {
  static const std::vector<int> none;
  return origins ? *origins : none;
}

bool Lineage::has_origin(int origin) const {
  return std::ranges::binary_search(origin_list(), origin);
}

Lineage lineage_of(int origin) {
  return {.origins = std::make_shared<const std::vector<int>>(1, origin)};
}

Lineage join_lineages(const std::vector<const Lineage*>& lineages) {
  if (lineages.size() == 1) return *lineages.front();
  Lineage joined;
  std::vector<int> origins;
  std::set<std::tuple<const TextFile*, int, int, std::string_view>> seen;
  for (const Lineage* lineage : lineages) {
    origins.insert(origins.end(), lineage->origin_list().begin(), lineage->origin_list().end());
    for (const Change* change : lineage->changes) {
      const Span& span = change->span;
      if (seen.insert({span.file.get(), span.line, span.column, change->action}).second) {
        joined.changes.push_back(change);
      }
    }
  }
  std::ranges::sort(origins);
  origins.erase(std::unique(origins.begin(), origins.end()), origins.end());
  joined.origins = std::make_shared<const std::vector<int>>(std::move(origins));
  return joined;
}

uint64_t Tensor::tie() const { return derive_identity(identity, value->id); }

uint64_t derive_identity(uint64_t identity, uint64_t detail) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(detail)>>(detail);
  return hash_number({bytes.data(), bytes.size()}, identity);
}

}  // namespace regraft
