#include "rules/suggest/fusions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "engine/core/yaml.h"

namespace regraft::suggest {
namespace {

// The index in `name` of the segment in which the parts differ. Names are aligned at their ends.
size_t fused_segment_index(const Pairing& pairing, const Name& name) {
  const std::vector<TensorRecord*>& parts =
      pairing.sources.size() > 1 ? pairing.sources : pairing.targets;
  const Name& first = parts[0]->name;
  const auto from_end =
      static_cast<size_t>(first.end() - std::ranges::mismatch(first, parts[1]->name).in1);
  return name.size() - std::min(from_end, name.size());
}

}  // namespace

FusionRules::Signature FusionRules::signature_of(const Pairing& pairing) {
  const auto segments = [&](const std::vector<TensorRecord*>& tensors) {
    std::vector<std::string> texts;
    texts.reserve(tensors.size());
    for (const TensorRecord* tensor : tensors) {
      texts.push_back(segment_text(tensor->name[fused_segment_index(pairing, tensor->name)]));
    }
    return texts;
  };
  const Name& target = pairing.targets[0]->name;
  const size_t place = fused_segment_index(pairing, target);
  Signature signature{segments(pairing.sources), segments(pairing.targets), place == 0,
                      place + 1 == target.size(), pairing.transforms[0].dim};
  for (const TensorRecord* part : pairing.targets)
    signature.sizes.push_back(part->shape[signature.dim]);
  if (std::ranges::count(signature.sizes, signature.sizes[0]) == std::ssize(signature.sizes))
    signature.sizes.clear();
  return signature;
}

FusionRules::FusionRules(const std::vector<Pairing>& pairings) {
  std::set<std::string> taken;
  for (const Pairing& pairing : pairings) {
    if (pairing.is_fusion()) groups_[signature_of(pairing)].pairings.push_back(&pairing);
    for (const TensorRecord* target : pairing.targets) {
      for (const Segment& segment : target->name) taken.insert(segment_text(segment));
    }
  }
  for (auto& [signature, group] : groups_) {
    for (std::string segment : signature.from) {
      while (!taken.insert(segment).second)
        segment += signature.from.size() > 1 ? "_part" : "_fused";
      group.segments.push_back(std::move(segment));
    }
  }
}

Name FusionRules::name_before_fusion(const Pairing& pairing, size_t source) const {
  Name name = pairing.targets[0]->name;
  if (!pairing.is_fusion()) return name;
  const std::string& segment = groups_.at(signature_of(pairing)).segments[source];
  name[fused_segment_index(pairing, name)] = parse_name(segment)[0];
  return name;
}

void FusionRules::add_rules(RecipeBuilder& recipe) const {
  for (const auto& [signature, group] : groups_) {
    const NameMatcher matcher = {Name(1), signature.at_start, signature.at_end};
    std::vector<std::string> from;
    std::vector<std::string> into;
    for (const std::string& segment : group.segments) from.push_back(regex_literal(segment));
    for (const std::string& segment : signature.into) {
      into.push_back(matcher.template_around(template_literal(segment)));
    }
    std::string action;
    if (from.size() > 1) {
      from = {fmt::format("({})", fmt::join(from, "|"))};
      action = fmt::format("concat: {{dim: {}, into: {}, order: {}}}", signature.dim,
                           yaml_string(into[0]), yaml_list(group.segments));
    } else {
      action =
          fmt::format("split: {{dim: {}, into: {}{}}}", signature.dim, yaml_list(into),
                      signature.sizes.empty() ? "" : ", sizes: " + shape_text(signature.sizes));
    }
    recipe.add_rule(
        fmt::format("match: {}\n    {}", yaml_string(matcher.regex_around(from[0])), action),
        group.pairings);
  }
}

}  // namespace regraft::suggest
