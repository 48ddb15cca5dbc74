#include "rules/parse/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "rules/parse/rule.h"
#include "rules/parse/sections.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

constexpr int64_t kMaxRules = 100'000;
constexpr size_t kMaxParams = 1000;

using RecipePointer = std::shared_ptr<const Recipe>;

// The node under a key, or an empty one in the place of the whole.
Yaml section_of(const Arguments& keys, std::string_view key) {
  const Yaml* node = keys.structure(key);
  return node ? *node : Yaml{.span = {keys.span(key).file}};
}

void expect_kind(const Yaml& node, Yaml::Kind kind, const std::string& message) {
  if (node.kind != kind && node.kind != Yaml::Kind::null) reject(message, "", node.span);
}

void check_document(const Yaml& document) {
  if (document.kind != Yaml::Kind::map) {
    reject("this is not a recipe", "a recipe starts with `version: 1` and has a list of `rules`");
  }
  if (document.find("tensors") && !document.find("rules")) {
    reject("this is a description, not a recipe", "give the recipe first, then the source");
  }
  const Yaml* version = document.find("version");
  if (version && version->text != "1") {
    reject("unknown recipe version " + version->text,
           "this release reads version 1; a later version needs a later release", version->span);
  }
}

void check_settings(const Recipe& recipe, const RecipeLoader& loader) {
  if (const Json* format = recipe.output.constant("format")) {
    at(recipe.output.span("format"),
       [&] { normalize(format_key(loader.output_formats()), *format); });
  }
  if (const Json* allowed = recipe.keys.constant("allow")) {
    for (const Json& code : *allowed) {
      if (std::ranges::count(warning_names(), with_dashes(text_of(code))) > 0) continue;
      reject(fmt::format("{} is not a warning that can be allowed", text_of(code)),
             spelling_help(text_of(code), warning_names()), recipe.keys.span("allow"));
    }
  }
  const Json* share = recipe.keys.constant("min-copied");
  if (share && !(*share >= 0 && *share <= 1)) {
    reject("min-copied is a share from 0 to 1", "write 0.9 for 90%",
           recipe.keys.span("min-copied"));
  }
}

// A link to a recipe leads to that recipe's neighbours. In a download cache, a link leads to a blob
// that has none.
Location real_folder_of(const Location& path) {
  const bool is_link_to_recipe =
      path.status().is_link && path.real_location().extension() == path.extension();
  return (is_link_to_recipe ? path.real_location() : path).parent_path();
}

class RecipeParser {
 public:
  RecipeParser(RecipeLoader& loader, Diagnostics& diagnostics)
      : loader_(loader), diagnostics_(diagnostics) {}

  RecipePointer parse_set(const LibrarySet& set) {
    const std::string name(set.name);
    return parse({.file = std::make_shared<TextFile>(TextFile{name, std::string(set.text)}),
                  .name = name,
                  .is_library_set = true});
  }

  RecipePointer parse_file(const Location& path) {
    return parse(
        {.file = loader_.text(path), .name = path.filename(), .folder = real_folder_of(path)});
  }

 private:
  RecipePointer parse(Recipe recipe) {
    const size_t known_mistakes = diagnostics_.size();
    const std::string id = (recipe.folder / recipe.name).simplified().string();
    open_.push_back(id);
    attempt_parse(diagnostics_, {recipe.file}, [&] {
      const Yaml document = parse_yaml(recipe.file, Code::invalid_recipe);
      check_document(document);
      recipe.keys = Arguments(document, "a recipe", recipe_keys(), "", diagnostics_);
      parse_params(recipe);
      parse_sections(recipe);
      parse_rules(recipe);
      check_settings(recipe, loader_);
      recipe.hash = fingerprint(document, recipe);
    });
    open_.pop_back();
    const bool is_valid = diagnostics_.size() == known_mistakes;
    return parsed_[id] = is_valid ? std::make_shared<Recipe>(std::move(recipe)) : nullptr;
  }

  // A default may use the params before it.
  void parse_params(Recipe& recipe) {
    const Yaml params = section_of(recipe.keys, "params");
    expect_kind(params, Yaml::Kind::map, "params is a table of names and defaults");
    if (params.keys.size() > kMaxParams) {
      reject(fmt::format("a recipe has at most {} params", kMaxParams), "", params.span);
    }
    for (size_t i = 0; i < params.keys.size(); ++i) {
      const Yaml& key = params.keys[i];
      Param param{key.text, key.span, TemplatedValue(Json())};
      TemplatedValue& fallback = param.fallback;
      attempt_parse(diagnostics_, key.span, [&] {
        check_not_reserved(key.text, "param");
        const Yaml& node = params.items[i];
        const Yaml* choices = node.find("choices");
        const bool has_choices = node.keys.size() == 2 && node.find("default") && choices &&
                                 choices->kind == Yaml::Kind::list;
        fallback = TemplatedValue(has_choices ? *node.find("default") : node);
        if (has_choices) param.choices = to_json(*choices);
        if (const Json* value = fallback.constant();
            value && !value->is_null() && !param.admits(*value)) {
          reject(fmt::format("the default of {} is none of its choices", key.text),
                 "add it to them");
        }
        std::vector<std::string> used;
        fallback.collect_names(used);
        KnownNames(recipe.param_names())
            .with_source_variables()
            .check(used, fallback.span(), diagnostics_);
      });
      recipe.params.push_back(std::move(param));
    }
  }

  void parse_sections(Recipe& recipe) {
    const KnownNames params(recipe.param_names());
    const KnownNames source_variables = params.with_source_variables();
    const auto read = [&](const Yaml& node, std::string_view owner, const Keys& keys,
                          const KnownNames& known, std::string_view shorthand = {}) {
      Arguments arguments(node, owner, keys, node.kind == Yaml::Kind::null ? "" : shorthand,
                          diagnostics_);
      known.check(arguments, diagnostics_);
      return arguments;
    };
    params.check(recipe.keys, diagnostics_);
    recipe.source = read(section_of(recipe.keys, "source"), "source", source_keys(), params);
    recipe.target =
        read(section_of(recipe.keys, "target"), "target", target_keys(), source_variables, "path");
    recipe.output = read(section_of(recipe.keys, "output"), "output", output_keys(),
                         source_variables.plus({"shapes"}));

    const Yaml follow = section_of(recipe.source, "follow");
    const bool is_list = follow.kind == Yaml::Kind::list || follow.kind == Yaml::Kind::null;
    for (const Yaml& entry : is_list ? follow.items : std::vector{follow}) {
      recipe.follow.push_back(read(entry, "follow", follow_keys(), source_variables, "entry"));
    }
    const Yaml checks = section_of(recipe.keys, "checks");
    expect_kind(checks, Yaml::Kind::list, "checks is a list of {source, target, inputs, set}");
    for (const Yaml& check : checks.items) {
      recipe.checks.push_back(read(check, "a check", check_keys(), KnownNames({})));
    }
    const Yaml inputs = section_of(recipe.keys, "inputs");
    expect_kind(inputs, Yaml::Kind::map, "inputs is a table, as in {lora: {}}");
    for (size_t i = 0; i < inputs.keys.size(); ++i) {
      const Yaml& key = inputs.keys[i];
      if (!is_identifier(key.text)) {
        reject(key.text + " cannot be the name of an input", "use letters, digits and _", key.span);
      }
      recipe.inputs.push_back(
          {key.text, read(inputs.items[i], "an input", input_keys(), params), recipe.folder});
    }
  }

  void parse_rules(Recipe& recipe) {
    const Yaml rules = section_of(recipe.keys, "rules");
    expect_kind(rules, Yaml::Kind::list, "rules is a list: start each rule with `- `");
    const KnownNames known = KnownNames(recipe.param_names()).with_source_variables();
    const LoadUsed load = [&](const std::string& name) { return load_used(recipe, name); };
    for (const Yaml& node : rules.items) {
      const Rule& rule = recipe.rules.emplace_back(parse_rule(node, known, load, diagnostics_));
      recipe.rule_count += 1 + std::ssize(rule.lines) + (rule.used ? rule.used->rule_count : 0);
      if (recipe.rule_count > kMaxRules) {
        reject(fmt::format("this recipe would run more than {} rules", kMaxRules), "", node.span);
      }
      if (!rule.used) continue;
      for (const Input& input : rule.used->inputs) {
        if (std::ranges::count(recipe.inputs, input.name, &Input::name) == 0) {
          recipe.inputs.push_back(input);
        }
      }
    }
  }

  RecipePointer load_used(const Recipe& user, const std::string& name) {
    if (name.find("${") != std::string::npos) {
      reject("use takes a fixed name, so that a recipe can be checked before its params are known",
             "write a `use` for each choice, each with its own `when`");
    }
    const bool is_path = name.find_first_of("./") != std::string::npos;
    const Location path = is_path ? (user.folder / name).simplified() : Location(name);
    if (std::ranges::count(open_, path.string()) > 0 || open_.size() > kMaxNesting) {
      reject(name + " uses itself", "move the shared rules to a file of their own");
    }
    if (const auto found = parsed_.find(path.string()); found != parsed_.end())
      return found->second;
    if (is_path) return parse_file(path);
    const LibrarySet* set = find_library_set(name);
    if (!set) {
      reject("there is no library set " + name,
             spelling_help(name, library_set_names()) + " (a file is written ./name.yaml)");
    }
    return parse_set(*set);
  }

  RecipeLoader& loader_;
  Diagnostics& diagnostics_;
  std::vector<std::string> open_;
  std::map<std::string, RecipePointer> parsed_;
};

}  // namespace

std::vector<std::string> Recipe::earlier_hashes() const {
  const Json* hashes = keys.constant("replaces");
  return hashes && !hashes->is_null() ? hashes->get<std::vector<std::string>>()
                                      : std::vector<std::string>();
}

bool Recipe::has_form(const std::string& other_hash) const {
  return hash == other_hash || std::ranges::count(earlier_hashes(), other_hash) > 0;
}

Recipe identity_after(const Recipe& step) {
  Recipe identity = step;
  identity.is_identity = true;
  identity.rules.clear();
  identity.inputs.clear();
  return identity;
}

Recipe without_files(const Recipe& recipe) {
  Diagnostics none;
  Recipe bare = recipe;
  bare.source = Arguments(Yaml(), "source", source_keys(), "", none);
  bare.target = Arguments(Yaml(), "target", target_keys(), "", none);
  bare.output = Arguments(Yaml(), "output", output_keys(), "", none);
  bare.follow.clear();
  return bare;
}

const Param* Recipe::param(std::string_view param_name) const {
  const auto found = std::ranges::find(params, param_name, &Param::name);
  return found == params.end() ? nullptr : &*found;
}

std::vector<std::string> Recipe::param_names() const {
  std::vector<std::string> names;
  names.reserve(params.size());
  for (const Param& each : params) names.push_back(each.name);
  return names;
}

std::shared_ptr<const Recipe> parse_recipe(const Location& path, RecipeLoader& loader,
                                           Diagnostics& diagnostics) {
  return RecipeParser(loader, diagnostics).parse_file(path);
}

std::shared_ptr<const Recipe> parse_library_set(const LibrarySet& set, RecipeLoader& loader,
                                                Diagnostics& diagnostics) {
  return RecipeParser(loader, diagnostics).parse_set(set);
}

}  // namespace regraft
