#include "rules/suggest/fusions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "engine/core/yaml.h"

namespace regraft::suggest {
namespace {

// The segment of `name` that stands where the pairing's parts differ, counting from the end.
size_t fused_place(const Pairing& pairing, const Name& name) {
  const std::vector<Item*>& parts = pairing.sources.size() > 1 ? pairing.sources : pairing.targets;
  const Name& first = parts[0]->name;
  const auto from_end =
      static_cast<size_t>(first.end() - std::ranges::mismatch(first, parts[1]->name).in1);
  return name.size() - std::min(from_end, name.size());
}

}  // namespace

Fusions::Kind Fusions::kind_of_fusion(const Pairing& pairing) {
  const auto segments = [&](const std::vector<Item*>& items) {
    std::vector<std::string> texts;
    texts.reserve(items.size());
    for (const Item* item : items) {
      texts.push_back(segment_text(item->name[fused_place(pairing, item->name)]));
    }
    return texts;
  };
  const Name& target = pairing.targets[0]->name;
  const size_t place = fused_place(pairing, target);
  Kind kind{segments(pairing.sources), segments(pairing.targets), place == 0,
            place + 1 == target.size(), pairing.arrangements[0].dim};
  for (const Item* part : pairing.targets) kind.sizes.push_back(part->shape[kind.dim]);
  if (std::ranges::count(kind.sizes, kind.sizes[0]) == std::ssize(kind.sizes)) kind.sizes.clear();
  return kind;
}

Fusions::Fusions(const std::vector<Pairing>& pairings) {
  std::set<std::string> taken;
  for (const Pairing& pairing : pairings) {
    if (pairing.is_fusion()) groups_[kind_of_fusion(pairing)].pairings.push_back(&pairing);
    for (const Item* target : pairing.targets) {
      for (const Segment& segment : target->name) taken.insert(segment_text(segment));
    }
  }
  for (auto& [kind, group] : groups_) {
    for (std::string segment : kind.from) {
      while (!taken.insert(segment).second) segment += kind.from.size() > 1 ? "_part" : "_fused";
      group.segments.push_back(std::move(segment));
    }
  }
}

Name Fusions::name_before(const Pairing& pairing, size_t source) const {
  Name name = pairing.targets[0]->name;
  if (!pairing.is_fusion()) return name;
  const std::string& segment = groups_.at(kind_of_fusion(pairing)).segments[source];
  name[fused_place(pairing, name)] = parse_name(segment)[0];
  return name;
}

void Fusions::add_rules(Draft& draft) const {
  for (const auto& [kind, group] : groups_) {
    const Window window = {Name(1), kind.at_start, kind.at_end};
    std::vector<std::string> from;
    std::vector<std::string> into;
    for (const std::string& segment : group.segments) from.push_back(regex_literal(segment));
    for (const std::string& segment : kind.into) {
      into.push_back(window.template_around(template_literal(segment)));
    }
    std::string action;
    if (from.size() > 1) {
      from = {fmt::format("({})", fmt::join(from, "|"))};
      action = fmt::format("concat: {{dim: {}, into: {}, order: {}}}", kind.dim,
                           yaml_string(into[0]), yaml_list(group.segments));
    } else {
      action = fmt::format("split: {{dim: {}, into: {}{}}}", kind.dim, yaml_list(into),
                           kind.sizes.empty() ? "" : ", sizes: " + shape_text(kind.sizes));
    }
    draft.add_rule(
        fmt::format("match: {}\n    {}", yaml_string(window.regex_around(from[0])), action),
        group.pairings);
  }
}

}  // namespace regraft::suggest
