#include "rules/parse/sections.h"

namespace regraft {
namespace {

Keys checkpoint_keys(const Keys& more) {
  Keys keys = {
      {"weights", Kind::texts, kUnset,
       "The entry that holds the weights, or a list of which the first present is used."},
      {"find", Kind::paths, kUnset,
       "A path or glob inside the folder, or a list of which the first found is used."},
      {"like", Kind::texts, kUnset,
       "A description of what is expected, or a list with one for each file."},
      {"config", Kind::text, kUnset,
       "The JSON or YAML file in the folder that expressions see. Default config.json."},
  };
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

}  // namespace

const Keys& recipe_keys() {
  static const Keys keys = {
      {"version", Kind::structure, kRequired, "The version of the recipe language: 1."},
      {"description", Kind::text, kUnset, "Shown at the top of the diff."},
      {"params", Kind::structure, kUnset,
       "Named values with defaults. `null` means that --set must give one."},
      {"source", Kind::structure, kUnset, "Where the weights are, and what they should look like."},
      {"inputs", Kind::structure, kUnset, "More checkpoints, each given as --input NAME=PATH."},
      {"target", Kind::structure, kUnset,
       "A description or checkpoint that the result must match."},
      {"rules", Kind::structure, kRequired, "The rules, run in order. The list may be empty."},
      {"missing",
       Kind::choice,
       R"("error")",
       "What becomes of target tensors left without a value.",
       {"error", "omit"}},
      {"unexpected",
       Kind::choice,
       R"("error")",
       "What becomes of tensors that the target lacks.",
       {"error", "drop", "keep"}},
      {"min-copied", Kind::number, kUnset,
       "The least share of the output's elements that must come from the source or inputs."},
      {"allow", Kind::texts, kUnset, "Codes of warnings that are intended."},
      {"checks", Kind::structure, kUnset, "Dry runs for `migrate check` to make."},
      {"replaces", Kind::texts, kUnset,
       "Hashes of earlier forms of this step, which gave the same result."},
      {"seed", Kind::integer, "0", "For random initializers."},
      {"output", Kind::structure, kUnset, "What is written beside the weights, and how."},
  };
  return keys;
}

const Keys& input_keys() {
  static const Keys keys = checkpoint_keys(
      {{"optional", Kind::boolean, "false", "It may be left out. Then `inputs` lacks its name."}});
  return keys;
}

const Keys& source_keys() {
  static const Keys keys = checkpoint_keys(
      {{"last", Kind::integer, kUnset, "Keeps the last N files of a glob, in natural order."},
       {"absent",
        Kind::choice,
        R"("error")",
        "If `find` finds nothing: fail, or take every tensor from the target.",
        {"error", "initialize"}},
       {"combine",
        Kind::choice,
        kUnset,
        "For several files: average them, or prefix their names with 0:, 1: and so on.",
        {"average", "separate"}},
       {"follow", Kind::structure, kUnset,
        "Optimizer states and copies of the weights that move with the weights."}});
  return keys;
}

const Keys& follow_keys() {
  static const Keys keys = {
      {"entry", Kind::text, kRequired, "The entry, or a side file such as optimizer.pt."},
      {"of", Kind::text, kUnset,
       "The entry of the network that it belongs to. If another is migrated, both are carried."},
      {"groups", Kind::patterns, kUnset,
       "A pattern for each parameter group. A parameter is in the first that matches it. `each` "
       "stands for a group for each parameter."},
      {"order",
       Kind::choice,
       R"("model")",
       "The order of the parameters within a group.",
       {"model", "sorted"}},
  };
  return keys;
}

const Keys& target_keys() {
  static const Keys keys = {
      {"path", Kind::text, kUnset, "A description or a checkpoint. --target overrides it."},
      {"weights", Kind::texts, kUnset, "The entry that holds the target's weights."},
      {"unwrap", Kind::boolean, "false",
       "Rules see the names without wrappers such as module., and the output gets them back."},
  };
  return keys;
}

const Keys& output_keys() {
  static const Keys keys = {
      {"format", Kind::text, kUnset, "Default: by the output's extension, else the source's."},
      {"file", Kind::text, kUnset, "Makes -o a folder, with the checkpoint at this path in it."},
      {"weights", Kind::text, kUnset, "The entry to put the weights under; / writes them alone."},
      {"drop", Kind::texts, kUnset, "Entries or side files to leave out."},
      {"only", Kind::texts, kUnset, "The only entries to write beside the weights."},
      {"carry", Kind::texts, kUnset, "Entries to write unchanged although they are stale."},
      {"set", Kind::table, kUnset, "Entries to set."},
      {"move", Kind::text_table, kUnset, "Entries to move, whatever they hold, as {from: to}."},
      {"classes", Kind::table, kUnset,
       "Pickled modules and classes to rename, as {old: new}. null turns their objects into None."},
      {"copy", Kind::texts, kUnset, "Files to copy from the source's folder to the output's."},
      {"files", Kind::text_table, kUnset, "Side files to add, as {name: path}."},
      {"config", Kind::table, kUnset,
       "Keys to set in config.json. / in a key goes deeper, and null removes one."},
      {"shard-size", Kind::byte_size, R"("5GB")", "The most that a shard of a folder holds."},
  };
  return keys;
}

const Keys& check_keys() {
  static const Keys keys = {
      {"source", Kind::texts, kUnset,
       "A description, or one for each file. Default `source.like`."},
      {"target", Kind::text, kUnset, "A description. Default: the recipe's target."},
      {"inputs", Kind::text_table, kUnset, "A description for each input."},
      {"set", Kind::table, kUnset, "Values of params."},
  };
  return keys;
}

const Keys& rule_keys() {
  static const Keys keys = {
      {"match", Kind::patterns, kUnset,
       "An RE2 pattern, searched for anywhere in the name, or a list. Default: every name."},
      {"except", Kind::patterns, kUnset, "Names that match this are left out."},
      {"where", Kind::formula, kUnset, "An expression, asked of each matched tensor."},
      {"when", Kind::formula, kUnset,
       "An expression over params and config. False skips the rule."},
      {"optional", Kind::boolean, "false", "The rule may select nothing."},
      {"overwrite", Kind::boolean, "false", "A result replaces an unselected tensor of its name."},
      {"do", Kind::structure, kUnset, "A list of actions, run in order."},
      {"use", Kind::structure, kUnset, "Runs the rules of a library set or another recipe file."},
      {"with", Kind::structure, kUnset, "Params for the recipe that is used."},
  };
  return keys;
}

Key format_key(std::vector<std::string> formats) {
  return {"format", Kind::choice, kUnset, {}, std::move(formats)};
}

}  // namespace regraft
