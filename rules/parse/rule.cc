#include "rules/parse/rule.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/text.h"
#include "rules/actions/action.h"
#include "rules/parse/sections.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

struct ActionNode {
  const Action* action;
  const Yaml* key;
  const Yaml* value;
};

std::string unknown_key_help(const std::string& key, const Yaml& rule) {
  for (const Yaml& sibling : rule.keys) {
    const Action* action = find_action(with_dashes(sibling.text));
    if (action && find_key(action->keys, with_dashes(key))) {
      return fmt::format("it belongs inside the action, as in {}: {{{}: ...}}", action->name, key);
    }
  }
  std::vector<std::string> words = row_names(all_actions());
  for (const Key& known : rule_keys()) words.emplace_back(known.name);
  return spelling_help(key, words);
}

void check_groups(const Argument* match, Diagnostics& diagnostics) {
  if (!match) return;
  for (const PatternText& pattern : match->patterns) {
    attempt_parse(diagnostics, pattern.span(), [&] {
      for (const std::string& group : pattern.groups().value_or(std::vector<std::string>())) {
        if (!group.starts_with('$')) check_not_reserved(group, "group");
      }
    });
  }
}

class RuleParser {
 public:
  RuleParser(const KnownNames& known, const LoadUsed& load, Diagnostics& diagnostics)
      : known_(known), load_(load), diagnostics_(diagnostics) {}

  Rule parse(const Yaml& node) {
    const size_t errors_before = diagnostics_.size();
    Rule rule{.span = node.span};
    std::vector<ActionNode> written;
    attempt_parse(diagnostics_, node.span, [&] {
      if (node.kind != Yaml::Kind::map) {
        reject("a rule is a table of keys", "write it as `- {match: ..., rename: ...}`");
      }
      rule.keys =
          Arguments(extract_actions(node, written), "a rule", rule_keys(), "", diagnostics_);
      if (diagnostics_.size() != errors_before) return;
      const Argument* match = rule.keys.find("match");
      check_groups(match, diagnostics_);
      for (const Argument& argument : rule.keys.all()) {
        (argument.key->name == "where" ? known_.plus_tensor(match) : known_)
            .check(argument, diagnostics_);
      }
      parse_body(rule, std::move(written));
    });
    return rule;
  }

 private:
  // Moves the actions to `written`, and returns the rule's other keys.
  Yaml extract_actions(const Yaml& node, std::vector<ActionNode>& written) {
    Yaml rest{.kind = Yaml::Kind::map, .span = node.span};
    for (size_t i = 0; i < node.keys.size(); ++i) {
      const Yaml& key = node.keys[i];
      if (const Action* action = find_action(with_dashes(key.text))) {
        written.push_back({action, &key, &node.items[i]});
      } else if (find_key(rule_keys(), key.text)) {
        rest.keys.push_back(key);
        rest.items.push_back(node.items[i]);
      } else {
        diagnostics_.push_back({.code = Code::invalid_recipe,
                                .message = fmt::format("unknown key {} in a rule", key.text),
                                .span = key.span,
                                .help = unknown_key_help(key.text, node)});
      }
    }
    return rest;
  }

  void parse_body(Rule& rule, std::vector<ActionNode> written) {
    const Yaml* steps = rule.keys.structure("do");
    const Yaml* use = rule.keys.structure("use");
    const int bodies = (steps ? 1 : 0) + (use ? 1 : 0) + (written.empty() ? 0 : 1);
    if (bodies == 0)
      reject("this rule has no action", "add one, such as rename, drop or transpose");
    if (bodies > 1) reject("a rule has one of: an action, `do`, `use`", "make these two rules");
    if (!use && rule.keys.has("with")) {
      reject("`with` belongs beside `use`, or inside `compute`", "", rule.keys.span("with"));
    }
    if (use) {
      parse_use(rule, *use);
      return;
    }
    const auto is_rename = [](const ActionNode& each) { return each.action->name == "rename"; };
    std::ranges::stable_partition(written, is_rename);
    if (written.size() > (!written.empty() && is_rename(written[0]) ? 2U : 1U)) {
      reject("a rule has one action, with or without a rename beside it",
             "list them under `do`, in the order to run them", written.back().key->span);
    }
    if (written.size() == 1 && is_rename(written[0]) && written[0].value->kind == Yaml::Kind::map) {
      parse_rename_table(rule, *written[0].value);
      return;
    }
    for (const ActionNode& each : steps ? actions_of(*steps) : written) add_action(rule, each);
  }

  static std::vector<ActionNode> actions_of(const Yaml& steps) {
    if (steps.kind != Yaml::Kind::list || steps.items.empty()) {
      reject("`do` is a list of actions", "write do: [{rename: x}, {transpose: true}]", steps.span);
    }
    std::vector<ActionNode> written;
    for (const Yaml& step : steps.items) {
      if (step.keys.size() != 1) {
        reject("each item of `do` is one action", "give each its own `-`", step.span);
      }
      const Yaml& key = step.keys[0];
      const Action* action = find_action(with_dashes(key.text));
      if (!action) {
        reject("unknown action " + key.text, spelling_help(key.text, row_names(all_actions())),
               key.span);
      }
      written.push_back({action, &key, step.items.data()});
    }
    return written;
  }

  void add_action(Rule& rule, const ActionNode& written) {
    const Action& action = *written.action;
    if (action.name == "rename" && written.value->kind == Yaml::Kind::map) {
      reject("a rename table must be the rule's only action", "make it a rule of its own",
             written.key->span);
    }
    const size_t errors_before = diagnostics_.size();
    ActionCall call{
        &action, written.key->span,
        Arguments(*written.value, action.name, action.keys, action.shorthand, diagnostics_)};
    if (diagnostics_.size() != errors_before) return;
    if (makes_names(call) && std::ranges::any_of(rule.actions, makes_names)) {
      reject("a rule has at most one action that gives new names", "make this a rule of its own",
             call.span);
    }
    KnownNames known = known_.plus_tensor(rule.keys.find("match")).plus(action.variables);
    for (const Argument& argument : call.arguments.all()) known = known.plus(argument.variables);
    known.check(call.arguments, diagnostics_);
    if (action.check) {
      attempt_parse(diagnostics_, written.value->span, [&] { action.check(call.arguments); });
    }
    rule.actions.push_back(std::move(call));
  }

  void parse_rename_table(Rule& rule, const Yaml& table) {
    if (table.keys.empty()) reject("this rename table is empty", "", table.span);
    for (size_t i = 0; i < table.keys.size(); ++i) {
      const Span& span = table.keys[i].span;
      const auto word = [&](const char* text) {
        return Yaml{.kind = Yaml::Kind::scalar, .text = text, .span = span};
      };
      rule.lines.push_back(parse({.kind = Yaml::Kind::map,
                                  .span = span,
                                  .keys = {word("match"), word("rename")},
                                  .items = {table.keys[i], table.items[i]}}));
    }
  }

  void parse_use(Rule& rule, const Yaml& use) {
    if (use.kind != Yaml::Kind::scalar) {
      reject("`use` names one library set or recipe file", "give each its own rule", use.span);
    }
    rule.used = at(use.span, [&] { return load_(use.text); });
    if (!rule.used) return;
    const Yaml none{.kind = Yaml::Kind::map};
    const Yaml& with = rule.keys.has("with") ? *rule.keys.structure("with") : none;
    if (with.kind != Yaml::Kind::map) reject("`with` is a table of params", "", with.span);
    for (size_t i = 0; i < with.keys.size(); ++i) {
      const Yaml& key = with.keys[i];
      if (!rule.used->param(key.text)) {
        const std::vector<std::string> names = rule.used->param_names();
        reject(fmt::format("{} has no param {}", use.text, key.text),
               names.empty() ? "it has no params" : spelling_help(key.text, names), key.span);
      }
      std::vector<std::string> used;
      rule.with.emplace_back(key.text, TemplatedValue(with.items[i])).second.collect_names(used);
      known_.check(used, with.items[i].span, diagnostics_);
    }
    for (const Param& param : rule.used->params) {
      const Json* fallback = param.fallback.constant();
      if (fallback && fallback->is_null() && !with.find(param.name)) {
        reject(fmt::format("{} needs the param {}", use.text, param.name),
               fmt::format("add `with: {{{}: ...}}`", param.name), use.span);
      }
    }
  }

  const KnownNames& known_;
  const LoadUsed& load_;
  Diagnostics& diagnostics_;
};

}  // namespace

Rule parse_rule(const Yaml& node, const KnownNames& known, const LoadUsed& load,
                Diagnostics& diagnostics) {
  return RuleParser(known, load, diagnostics).parse(node);
}

}  // namespace regraft
