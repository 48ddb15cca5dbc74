#include "rules/suggest/suggest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "engine/core/text.h"
#include "engine/core/yaml.h"
#include "rules/suggest/fusions.h"
#include "rules/suggest/names.h"
#include "rules/suggest/pairing.h"
#include "rules/suggest/rename_rule.h"

namespace regraft::suggest {
namespace {

using NameList = std::vector<std::string>;

NameList names_of(const Weights& weights) {
  NameList names;
  for (const Weight& weight : weights.items) names.push_back(weight.name);
  return names;
}

std::string without_wrappers(const std::string& name) {
  NameList segments = split(name, '.');
  const std::string last = segments.back();
  segments.pop_back();
  std::erase_if(segments, [](const auto& one) { return one == "module" || one == "_orig_mod"; });
  segments.push_back(last);
  return fmt::format("{}", fmt::join(segments, "."));
}

// TensorFlow 2 ends every variable's name with this.
constexpr std::string_view kVariableSuffix = "/.ATTRIBUTES/VARIABLE_VALUE";

std::string without_variable_suffix(std::string name) {
  if (name.ends_with(kVariableSuffix)) name.resize(name.size() - kVariableSuffix.size());
  return name;
}

std::string with_dots(std::string name) {
  std::ranges::replace(name, '/', '.');
  return name;
}

// Applies `change` and returns true if it changes some name and keeps all names distinct.
template <class Change>
bool rewrite_names(NameList& names, Change change) {
  NameList changed;
  for (const std::string& name : names) changed.push_back(change(name));
  if (changed == names || std::set(changed.begin(), changed.end()).size() < names.size())
    return false;
  names = std::move(changed);
  return true;
}

std::string match_rule(const std::vector<Name>& chosen, const std::vector<Name>& others,
                       std::string_view action) {
  if (others.empty()) return std::string(action);
  return fmt::format("{{match: {}, {}}}", yaml_patterns(selecting_patterns(chosen, others)),
                     action);
}

std::string_view optional_key(const std::vector<TensorRecord*>& sources) {
  return std::ranges::all_of(sources, &TensorRecord::is_alias) ? ", optional: true" : "";
}

std::string layout_action(const LayoutTransform& transform) {
  if (transform.reshape) return "reshape: target";
  if (transform.axes.empty()) return {};
  if (transform.axes.size() == 2) return "transpose: true";
  return fmt::format("transpose: [{}]", fmt::join(transform.axes, ", "));
}

// A draft that is to run takes what a new layer has of its own, since that is meant to do no harm.
std::string_view usual_initializer(const TensorRecord& tensor, bool must_run) {
  const std::string_view role = vector_role(tensor);
  if (must_run) return role == "bias" ? "zeros" : "target";
  if (!is_floating(tensor.dtype)) return "zeros";
  if (tensor.shape.size() > 1) return "{method: normal, std: 0.02}";
  return role == "weight" || role == "variance" ? "ones" : "zeros";
}

// Writes the rules in the order in which they have to run.
class RuleWriter {
 public:
  RuleWriter(RecipeBuilder& recipe, Model& source, Model& target,
             const std::vector<Pairing>& pairings)
      : recipe_(recipe), source_(source), target_(target), pairings_(pairings), fusions_(pairings) {
    for (const Pairing& pairing : pairings) {
      for (size_t i = 0; i < pairing.sources.size(); ++i) {
        renamings_.push_back({pairing.sources[i]->name, fusions_.name_before_fusion(pairing, i)});
        owners_.push_back(&pairing);
      }
      placed_.insert(pairing.sources.begin(), pairing.sources.end());
      placed_.insert(pairing.targets.begin(), pairing.targets.end());
    }
  }

  void add_moves() {
    add_stacks(source_, &Pairing::sources, R"(^({})\.(\d+)\.)", R"(stack: {into: '\1.'})");
    add_drops();
    add_renames();
    add_layouts(false);
    fusions_.add_rules(recipe_);
    add_stacks(target_, &Pairing::targets, R"(^({})\.)", R"(unstack: {into: '\1.${index}.'})");
  }

  // These rules look a tensor up in the target, so they need its final name.
  void add_target_rules() {
    add_layouts(true);
    const auto needs_cast = [](const Pairing& pairing) {
      return !dtypes_agree(pairing.sources[0]->dtype, pairing.targets[0]->dtype);
    };
    if (std::ranges::any_of(pairings_, needs_cast)) recipe_.add_rule("cast: target");
  }

  // Returns the number of tensors that have no source.
  int64_t add_initializers(bool must_run) {
    std::set<TensorId> filled;  // A tied name shares the value of its partner.
    for (const Pairing& pairing : pairings_) {
      for (const TensorRecord* tensor : pairing.targets) filled.insert(*tensor->weights[0]->tensor);
    }
    std::map<std::string_view, std::vector<TensorRecord*>> by_method;
    for (TensorRecord& tensor : target_.tensors) {
      if (!filled.contains(*tensor.weights[0]->tensor))
        by_method[usual_initializer(tensor, must_run)].push_back(&tensor);
    }
    int64_t count = 0;
    for (const auto& [method, tensors] : by_method) {
      const NameList names = stored_names(tensors);
      const std::set<std::string> members(names.begin(), names.end());
      std::vector<Name> chosen;
      std::vector<Name> others;
      for (const TensorRecord& tensor : target_.tensors) {
        for (const Weight* weight : tensor.weights) {
          (members.contains(weight->name) ? chosen : others).push_back(parse_name(weight->name));
        }
      }
      const std::string rule = match_rule(chosen, others, fmt::format("initialize: {}", method));
      if (must_run) {
        recipe_.add_comment("NO SOURCE: check that these are meant to start afresh", names);
        recipe_.add_rule(rule);
      } else {
        recipe_.add_comment("NO SOURCE: the dry run fails until a rule gives these a value", names);
        recipe_.add_disabled_rule(rule);
      }
      count += std::ssize(names);
    }
    return count;
  }

 private:
  void add_stacks(const Model& model, std::vector<TensorRecord*> Pairing::* side,
                  std::string_view pattern, std::string_view action) {
    for (const Name& start : model.stacks) {
      const NameMatcher matcher = {start, true};
      std::vector<const Pairing*> touched;
      for (const Pairing& pairing : pairings_) {
        if (matcher.matches_at((pairing.*side)[0]->name, 0)) touched.push_back(&pairing);
      }
      if (touched.empty() && side == &Pairing::targets) continue;
      const std::string regex = fmt::format(fmt::runtime(pattern), segments_regex(start));
      recipe_.add_rule(fmt::format("{{match: {}, {}}}", yaml_string(regex), action), touched);
    }
  }

  void add_drops() {
    std::set<const TensorRecord*> gone;
    for (const bool aliases : {false, true}) {
      std::vector<TensorRecord*> dropped;
      std::vector<Name> chosen;
      std::vector<Name> others;
      for (TensorRecord& tensor : source_.tensors) {
        if (gone.contains(&tensor)) continue;
        const bool is_chosen = !placed_.contains(&tensor) && tensor.is_alias == aliases;
        if (is_chosen) dropped.push_back(&tensor);
        (is_chosen ? chosen : others).push_back(tensor.name);
      }
      if (dropped.empty()) continue;
      gone.insert(dropped.begin(), dropped.end());
      recipe_.add_comment("NO PLACE: nothing in the target fits these", stored_names(dropped));
      recipe_.add_rule(fmt::format("{{match: {}, drop: true{}}}",
                                   yaml_patterns(selecting_patterns(chosen, others)),
                                   optional_key(dropped)));
    }
  }

  void add_renames() {
    for (const auto& [rule, indices] : find_renames(renamings_)) {
      std::vector<const Pairing*> touched;
      std::vector<TensorRecord*> sources;
      for (const size_t index : indices)
        sources.push_back(touched.emplace_back(owners_[index])->sources[0]);
      recipe_.add_rule(fmt::format("{{match: {}, rename: {}{}}}", yaml_string(rule.pattern()),
                                   yaml_string(rule.name_template()), optional_key(sources)),
                       touched);
    }
  }

  void add_layouts(bool reshapes) {
    std::set<std::string> actions;
    for (const Pairing& pairing : pairings_) {
      const LayoutTransform& transform = pairing.transforms[0];
      if (transform.reshape == reshapes) actions.insert(layout_action(transform));
    }
    actions.erase("");
    for (const std::string& action : actions) {
      std::vector<Name> chosen;
      std::vector<Name> others;
      std::vector<const Pairing*> touched;
      for (const Pairing& pairing : pairings_) {
        const bool is_chosen = layout_action(pairing.transforms[0]) == action;
        if (is_chosen) touched.push_back(&pairing);
        std::vector<Name>& names = is_chosen ? chosen : others;
        if (reshapes) {
          for (const std::string& name : stored_names(pairing.targets))
            names.push_back(parse_name(name));
        } else {
          for (size_t i = 0; i < pairing.sources.size(); ++i) {
            names.push_back(fusions_.name_before_fusion(pairing, i));
          }
        }
      }
      recipe_.add_rule(match_rule(chosen, others, action), touched);
    }
  }

  RecipeBuilder& recipe_;
  Model& source_;
  Model& target_;
  const std::vector<Pairing>& pairings_;
  FusionRules fusions_;
  std::vector<Renaming> renamings_;
  std::vector<const Pairing*> owners_;  // Of each renaming.
  std::set<const TensorRecord*> placed_;
};

}  // namespace

Suggestion suggest_rules(WeightsView source_view, WeightsView target_view, const Hints& hints) {
  RecipeBuilder recipe;
  NameList source_names = names_of(source_view.weights);
  NameList target_names = names_of(target_view.weights);
  const auto is_bare = [](const std::string& name) { return without_wrappers(name) == name; };
  if (std::ranges::all_of(target_names, is_bare) && rewrite_names(source_names, without_wrappers)) {
    recipe.add_rule("use: strip-wrappers");
  }
  // Treat TensorFlow's slashes as dots while matching.
  const auto lacks = [&](char c) {
    return std::ranges::none_of(
        target_names, [&](const auto& name) { return name.find(c) != std::string::npos; });
  };
  const bool wants_slashes = lacks('.') && rewrite_names(target_names, with_dots);
  if (lacks('/') && rewrite_names(source_names, without_variable_suffix)) {
    recipe.add_rule(fmt::format("{{match: '{}$', rename: ''}}", regex_literal(kVariableSuffix)));
  }
  if (lacks('/') && rewrite_names(source_names, with_dots))
    recipe.add_rule("{match: /, rename: '.'}");

  Model source = make_model(source_view, source_names);
  Model target = make_model(target_view, target_names);
  stack_to_match(source, target);
  if (source.stacks.empty()) stack_to_match(target, source);
  std::vector<Pairing> pairings = match_models(source, target, hints.pair_by);
  for (Pairing& pairing : pairings) {
    const auto is_proven = [&](const std::string& name) { return hints.proven.contains(name); };
    if (std::ranges::all_of(stored_names(pairing.targets), is_proven))
      pairing.uncertainties.clear();
  }

  RuleWriter writer(recipe, source, target, pairings);
  writer.add_moves();
  if (wants_slashes) recipe.add_rule(R"({match: '\.', rename: /, optional: true})");
  writer.add_target_rules();
  // Keep the list from being empty, so that a user can uncomment a rule with no other edit.
  if (recipe.rule_count() == 0 && !hints.must_run) {
    recipe.add_rule(fmt::format("expect: {{count: {}}}", source.tensors.size()));
  }
  Suggestion suggestion{.rules = recipe.rule_count(),
                        .unplaced = writer.add_initializers(hints.must_run)};
  for (const TensorRecord& tensor : target.tensors) suggestion.placed += std::ssize(tensor.weights);
  suggestion.placed -= suggestion.unplaced;
  for (const Pairing& pairing : pairings) {
    if (!pairing.uncertainties.empty())
      suggestion.guessed += std::ssize(stored_names(pairing.targets));
  }
  suggestion.text = "rules:\n" + recipe.text(pairings);
  return suggestion;
}

}  // namespace regraft::suggest
