
#include <algorithm>

#include "rules/actions/name_sets.h"
#include "rules/apply/apply.h"
#include "rules/apply/quantized.h"
#include "rules/apply/select.h"
#include "rules/syntax/functions.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// Answers has(name) and shape_of(name).
class WorkspaceScope : public Scope {
 public:
  WorkspaceScope(const Scope& outer, Workspace& workspace) : Scope(&outer), workspace_(workspace) {}

  Operand ask(const std::string& function, const std::string& argument) const override {
    if (!takes_tensor_name(function)) return Scope::ask(function, argument);
    was_asked_ = true;
    const auto place = workspace_.tensors.find(argument);
    const bool is_held = place != workspace_.tensors.end();
    if (function == "has") return Operand(is_held);
    if (!is_held || !place->value) {
      reject("there is no tensor " + argument, workspace_.nearest_help(argument));
    }
    return Operand(place->value->shape);
  }

  bool was_asked() const { return was_asked_; }

 private:
  Workspace& workspace_;
  mutable bool was_asked_ = false;
};

// What a rule takes over from the `use` rules and rename tables around it.
struct Surroundings {
  const Recipe* recipe = nullptr;
  const Scope* scope = nullptr;
  const Span* caller = nullptr;  // The `use` that led into a library set, whose lines nobody sees.
  bool optional = false;
  bool overwrite = false;
  std::vector<const Selector*> limits{};
};

// The names that a rule's actions look among. After a new name is given, the target's are not.
Action::Selects names_wanted(const Rule& rule) {
  using Selects = Action::Selects;
  if (rule.actions.empty()) return Selects::both;
  const Selects first = rule.actions.front().action->selects;
  if (first != Selects::tensors && first != Selects::names) return first;
  Selects wanted = Selects::tensors;
  bool is_renamed = false;
  for (const ActionCall& call : rule.actions) {
    const Selects selects = call.action->selects;
    if (selects == Selects::both && !is_renamed) return selects;
    if (selects == Selects::names) wanted = selects;
    is_renamed = is_renamed || makes_names(call);
  }
  return wanted;
}

// An argument that reads only params is wrong for every tensor or for none.
void check_constant_arguments(const Rule& rule, const Recipe& recipe, const WorkspaceScope& scope) {
  for (const ActionCall& call : rule.actions) {
    for (const Argument& argument : call.arguments.all()) {
      const auto is_constant = [&](const std::string& name) {
        const Param* param = recipe.param(name);
        const Argument* match = rule.keys.find("match");
        const auto may_hide = [&](const PatternText& pattern) {
          return std::ranges::count(pattern.groups().value_or(std::vector{name}), name) > 0;
        };
        return param && param->fallback.constant() &&
               !(match && std::ranges::any_of(match->patterns, may_hide));
      };
      if (!argument.data || !std::ranges::all_of(argument.names_used(), is_constant)) continue;
      Diagnostics mistakes;
      attempt_parse(mistakes, argument.span,
                    [&] { Args(call.arguments, scope).value(argument.key->name); });
      if (!mistakes.empty() && !scope.was_asked()) throw RecipeError(mistakes.front());
    }
  }
}

bool expects_none(const Rule& rule, const Scope& scope) {
  return std::ranges::any_of(rule.actions, [&](const ActionCall& call) {
    return Args(call.arguments, scope).value("count") == 0;
  });
}

bool looks_at_target(const Rule& rule) {
  const auto reads_it = [](const Argument& argument) {
    const Json* constant = argument.data ? argument.data->constant() : nullptr;
    const std::vector<std::string> names = argument.names_used();
    return (constant && *constant == "target") || std::ranges::count(names, "target") > 0 ||
           std::ranges::count(names, "in_target") > 0;
  };
  return std::ranges::any_of(rule.keys.all(), reads_it) ||
         std::ranges::any_of(rule.actions, [&](const ActionCall& call) {
           return call.action->selects == Action::Selects::target ||
                  call.action->selects == Action::Selects::both ||
                  std::ranges::any_of(call.arguments.all(), reads_it);
         });
}

// Returns whether any tensor has changed.
bool give_loaded_names(Workspace& workspace, const ModelNames& model, const Scope& scope,
                       const Span& span) {
  RuleRun run{Selection(workspace), scope};
  std::vector<WorkingSet::Iterator> selected;
  for (auto place = workspace.tensors.begin(); place != workspace.tensors.end(); ++place) {
    run.items.push_back({*place, &run.selection.add(place->name, nullptr), place});
    selected.push_back(place);
  }
  run.items = results_of(convert_names(workspace.arena.graph, model, NameSet::loaded, run.items));
  if (std::ranges::none_of(run.items, is_converted)) return false;
  ++workspace.arena.action_index;
  for (Item& item : run.items) {
    if (is_converted(item)) workspace.record(item.tensor, span, kNamesAction, "loaded");
  }
  commit(run, selected, 0, false);
  return true;
}

class RuleRunner {
 public:
  RuleRunner(const Scope& source_variables, Workspace& workspace)
      : source_variables_(source_variables), workspace_(workspace) {}

  void run_all(const std::vector<Rule>& rules, const Surroundings& around) {
    for (const Rule& rule : rules) {
      const size_t known = workspace_.diagnostics.size();
      attempt(workspace_.diagnostics, [&] { at(rule.span, [&] { run(rule, around); }); });
      for (size_t i = known; around.caller && i < workspace_.diagnostics.size(); ++i) {
        workspace_.diagnostics[i].span = *around.caller;
      }
    }
  }

  // Called once, before the first rule that looks at the target and has no limit around it.
  std::function<void()> before_target{};

 private:
  void run(const Rule& rule, Surroundings around) {
    const WorkspaceScope scope(*around.scope, workspace_);
    const Args keys(rule.keys, scope);
    if (!keys.holds("when")) return;
    if (before_target && around.limits.empty() && looks_at_target(rule))
      std::exchange(before_target, {})();
    around.optional = around.optional || keys.boolean("optional");
    around.overwrite = around.overwrite || keys.boolean("overwrite");
    check_constant_arguments(rule, *around.recipe, scope);

    Selector selector(rule, scope);
    RuleRun run{Selection(workspace_), scope, around.optional};
    run.is_for_everything =
        !selector.is_narrow() && std::ranges::none_of(around.limits, &Selector::is_narrow);
    const int visibility = static_cast<int>(around.limits.size());
    if (!rule.actions.empty() || selector.limits_names()) {
      const size_t known = workspace_.diagnostics.size();
      selector.select(run, names_wanted(rule), visibility, [&](std::string_view name) {
        return std::ranges::all_of(around.limits,
                                   [&](const Selector* s) { return s->admits(name); });
      });
      const bool is_explained = workspace_.diagnostics.size() != known;
      if (!around.optional && !is_explained && !(run.items.empty() && expects_none(rule, scope))) {
        selector.report_dead(run, names_wanted(rule));
      }
    }
    if (rule.actions.empty()) {
      run_inner_rules(rule, selector, run, std::move(around));
      return;
    }
    std::vector<WorkingSet::Iterator> selected;
    for (const Item& item : run.items) {
      if (item.place != workspace_.tensors.end()) selected.push_back(item.place);
    }
    run.unselected_count = std::ssize(workspace_.tensors) - std::ssize(selected);
    for (const ActionCall& call : rule.actions) {
      ActionContext(run, call, around.caller ? *around.caller : call.span).run();
    }
    commit(run, selected, visibility, around.overwrite);
  }

  // What the limit lets in stays in view, whatever the inner rules call it.
  void run_inner_rules(const Rule& rule, const Selector& selector, const RuleRun& run,
                       Surroundings around) {
    const int outer_visibility = static_cast<int>(around.limits.size());
    if (selector.limits_names()) {
      if (run.items.empty()) return;
      around.limits.push_back(&selector);
      for (const Item& item : run.items) {
        if (item.place != workspace_.tensors.end()) item.place->visibility = outer_visibility + 1;
      }
    }
    if (rule.used) {
      run_used(rule, run.scope, std::move(around));
    } else {
      run_all(rule.lines, around);
    }
    for (Tensor& tensor : workspace_.tensors) {
      tensor.visibility = std::min(tensor.visibility, outer_visibility);
    }
  }

  void run_used(const Rule& rule, const Scope& user, Surroundings around) {
    Params params(*rule.used, source_variables_);
    for (const auto& [name, value] : rule.with) params.set(name, value.value(user));
    around.recipe = rule.used.get();
    around.scope = &params;
    if (rule.used->is_library_set && !around.caller) around.caller = &rule.keys.span("use");
    const size_t known = workspace_.diagnostics.size();
    run_all(rule.used->rules, around);
    remove_warnings(workspace_.diagnostics, allowed_warnings({rule.used->keys, params}), known);
  }

  const Scope& source_variables_;
  Workspace& workspace_;
};

MigratedWeights run_recipe(Compilation& compilation, const OpenedRecipe& recipe,
                           std::vector<SourceTensor> origins, Diagnostics& diagnostics,
                           const std::function<void(Workspace&)>& before_target = {}) {
  Workspace workspace{compilation.arena, diagnostics, recipe.target(),
                      compilation.job.seed.value_or(recipe.keys().integer("seed")),
                      commonest_float(values_of(origins)).value_or(DType::float32)};
  for (int i = 0; i < std::ssize(origins); ++i) {
    const SourceTensor& origin = origins[i];
    if (workspace.tensors.find(origin.name) != workspace.tensors.end()) {
      reject("two source tensors are named " + origin.name, "rename the input", {},
             Code::collision);
    }
    workspace.tensors.insert(workspace.tensors.end(), untouched(origin, i));
  }
  QuantizedRun quantized(compilation, recipe, workspace, origins);
  RuleRunner runner(recipe.source_variables(), workspace);
  if (before_target) runner.before_target = [&] { before_target(workspace); };
  runner.run_all(recipe.recipe().rules, {&recipe.recipe(), &recipe.params()});
  if (runner.before_target) runner.before_target();
  quantized.drop_run_time_scales();
  MigratedWeights result{.origins = std::move(origins)};
  if (!recipe.source().has_order) result.order = MigratedWeights::Order::lost;
  match_target(workspace, recipe.keys(), recipe.recipe().inputs, result);
  quantized.finish(result);
  return result;
}

// `copy-if-shape-equal` drops without a word what has another name in the target.
int64_t count_misfits(const MigratedWeights& result, const Diagnostics& diagnostics) {
  return std::ssize(diagnostics) +
         std::ranges::count(result.drops, "copy-if-shape-equal", &Drop::action);
}

}  // namespace

MigratedWeights apply_rules(Compilation& compilation, const OpenedRecipe& recipe,
                            std::vector<SourceTensor> origins, Diagnostics& diagnostics) {
  const Json* config = recipe.model_config();
  if (!config) return run_recipe(compilation, recipe, std::move(origins), diagnostics);
  Diagnostics found;
  MigratedWeights result = run_recipe(compilation, recipe, origins, found);
  // A model of transformers may take these tensors better under their loaded names.
  if (const int64_t misfits = count_misfits(result, found); misfits > 0) {
    Diagnostics bridged_found;
    Diagnostics refusals;
    bool is_bridged = false;
    MigratedWeights bridged = run_recipe(
        compilation, recipe, std::move(origins), bridged_found, [&](Workspace& workspace) {
          attempt(refusals, [&] {
            is_bridged = give_loaded_names(workspace, ModelNames(*config), recipe.params(),
                                           recipe.keys().span("rules"));
          });
        });
    if (is_bridged && count_misfits(bridged, bridged_found) < misfits) {
      result = std::move(bridged);
      found = std::move(bridged_found);
    }
    if (has_errors(found)) std::ranges::move(refusals, std::back_inserter(diagnostics));
  }
  std::ranges::move(found, std::back_inserter(diagnostics));
  return result;
}

std::vector<Code> allowed_warnings(const Args& recipe_keys) {
  std::vector<Code> codes;
  for (const std::string& name : recipe_keys.texts("allow")) {
    if (const std::optional<Code> code = parse_code(name)) codes.push_back(*code);
  }
  return codes;
}

void remove_warnings(Diagnostics& diagnostics, const std::vector<Code>& allowed, size_t first) {
  const auto is_allowed = [&](const Diagnostic& diagnostic) {
    return diagnostic.severity == Severity::warning &&
           std::ranges::count(allowed, diagnostic.code) > 0;
  };
  const auto start = diagnostics.begin() + static_cast<ptrdiff_t>(first);
  diagnostics.erase(std::remove_if(start, diagnostics.end(), is_allowed), diagnostics.end());
}

}  // namespace regraft
