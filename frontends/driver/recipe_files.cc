#include "frontends/driver/recipe_files.h"

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/storage/storage.h"
#include "frontends/driver/migration.h"
#include "rules/library/library.h"

namespace regraft {
namespace {

// The top-level map of a YAML file that holds one of these words. One that does not parse may be a
// broken step, so that throws.
std::optional<Yaml> parse_if_it_says(const Location& path,
                                     std::initializer_list<const char*> words) {
  const std::string extension = lower_case(path.extension());
  if ((extension != ".yaml" && extension != ".yml") || !path.is_file()) return std::nullopt;
  const std::shared_ptr<const TextFile> file = read_text_file(path);
  const auto is_said = [&](const char* word) { return file->text.find(word) != std::string::npos; };
  if (!is_said("rules") && !(is_said("version") && std::ranges::any_of(words, is_said)))
    return std::nullopt;
  return parse_yaml(file, Code::invalid_recipe);
}

}  // namespace

bool is_step(const Location& path) {
  const std::optional<Yaml> document = parse_if_it_says(path, {"source", "target"});
  return document &&
         (document->find("rules") ||
          (document->find("version") && (document->find("source") || document->find("target"))));
}

ProgramFiles chain_in(const Location& folder) {
  ProgramFiles chain{.name = folder.string(), .is_chain = true};
  std::vector<std::string> names = folder.list_names();
  std::ranges::sort(names, natural_less);
  for (const std::string& name : names) {
    if (is_step(folder / name)) chain.steps.push_back(folder / name);
  }
  for (size_t i = 0; chain.steps.empty() && i < names.size(); ++i) {
    const std::optional<Yaml> document = parse_if_it_says(folder / names[i], {"tensors"});
    if (document && document->find("tensors")) chain.first_version = folder / names[i];
  }
  return chain;
}

Program parse_chain(const Location& folder, FileLoader& loader) {
  if (!folder.is_folder())
    throw BadInput(folder.string() + " is no folder",
                   "name the folder of the model's recipes, or start one with `migrate new`");
  Diagnostics mistakes;
  std::optional<Program> chain = parse_program(find_program(folder / ""), loader, mistakes);
  if (!chain) throw FatalError(mistakes.front());
  return std::move(*chain);
}

ProgramFiles find_program(const std::optional<Location>& recipe) {
  if (!recipe) {
    for (const char* usual : {"migrate.yaml", "migrate.yml", kChainFolder}) {
      if (Location(usual).exists()) return find_program(usual);
    }
    throw BadInput("there is no migrate.yaml or migrations/ here",
                   "give a recipe as the first argument");
  }
  const std::string name = recipe->string();
  const bool is_set = find_library_set(name) && !recipe->is_file();
  // A chain may have been called merge before there was such a set.
  if (is_set && !(name == "merge" && recipe->is_folder())) return {name};
  if (recipe->is_folder()) {
    ProgramFiles chain = chain_in(*recipe);
    if (!chain.steps.empty() || chain.first_version) return chain;
    if (is_set) return {name};
    throw BadInput(name + " holds no recipe",
                   "a recipe is a YAML file with `rules`; it comes before the source");
  }
  if (!recipe->exists() && name.find_first_of("./") == std::string::npos) {
    throw BadInput("there is no recipe or library set " + name,
                   spelling_help(name, library_set_names()));
  }
  return {name, {*recipe}};
}

std::optional<Program> parse_program(const ProgramFiles& files, FileLoader& loader,
                                     Diagnostics& diagnostics) {
  Program program{.is_chain = files.is_chain};
  if (files.is_chain)
    program.chain_name = (files.steps.empty() ? *files.first_version : files.steps.front())
                             .parent_path()
                             .absolute()
                             .filename();
  if (files.first_version) {
    const Location path = files.first_version->parent_path() / "the first version";
    loader.put_text(path, "version: 1\nrules: []\nsource:\n  like: " +
                              yaml_string(files.first_version->filename()));
    program.blank = parse_recipe(path, loader, diagnostics);
    if (!program.blank) return std::nullopt;
  } else if (files.steps.empty()) {
    program.recipes.push_back(
        parse_library_set(*find_library_set(files.name), loader, diagnostics));
  }
  for (const Location& step : files.steps) {
    program.recipes.push_back(parse_recipe(step, loader, diagnostics));
  }
  if (std::ranges::count(program.recipes, nullptr) > 0) return std::nullopt;
  return program;
}

Assignments library_sets() {
  Assignments sets;
  for (const LibrarySet& set : all_library_sets()) {
    const auto file =
        std::make_shared<TextFile>(TextFile{std::string(set.name), std::string(set.text)});
    const Yaml document = parse_yaml(file, Code::invalid_recipe);
    const Yaml* description = document.find("description");
    sets.emplace_back(set.name, description ? description->text : "");
  }
  return sets;
}

void fill_from_check(const Recipe& recipe, const Arguments& check, Job& job) {
  const Scope no_names;
  const Args keys(check, no_names);
  const auto beside = [&](const std::string& path) { return recipe.folder.resolve(path); };
  const auto lacks = [](const Assignments& given, const std::string& name) {
    return std::ranges::count(given, name, &Assignments::value_type::first) == 0;
  };
  for (const std::string& path : keys.texts("source")) job.sources.emplace_back(beside(path));
  if (keys.has("target") && !job.target) job.target = beside(keys.text("target"));
  const Json inputs = keys.value("inputs");
  for (const auto& input : inputs.items()) {
    job.inputs.try_emplace(input.key(), beside(text_of(input.value())));
  }
  const Json settings = keys.value("set");
  for (const auto& param : settings.items()) {
    if (!lacks(job.params, param.key()) || !lacks(job.json_params, param.key())) continue;
    job.json_params.emplace_back(param.key(), dump_json(param.value()));
  }
}

}  // namespace regraft
