#include "frontends/driver/recipe_files.h"

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/probe.h"
#include "engine/storage/storage.h"
#include "frontends/driver/migration.h"
#include "rules/library/library.h"

namespace regraft {
namespace {

// A file that does not parse may be a broken step, so it is not passed over.
bool is_step(const Location& path) {
  const std::string extension = lower_case(path.extension());
  if ((extension != ".yaml" && extension != ".yml") || !path.is_file()) return false;
  const std::shared_ptr<const TextFile> file = read_text_file(path);
  return file->text.find("rules") != std::string::npos &&
         parse_yaml(file, Code::invalid_recipe).find("rules") != nullptr;
}

ProgramFiles chain_in(const Location& folder) {
  ProgramFiles chain{.name = folder.string(), .is_chain = true};
  for (const std::string& name : folder.list_names()) {
    if (is_step(folder / name)) chain.steps.push_back(folder / name);
  }
  if (chain.steps.empty()) {
    throw BadInput(folder.string() + " holds no recipe",
                   "a recipe is a YAML file with `rules`; it comes before the source");
  }
  std::ranges::sort(chain.steps, natural_less, &Location::filename);
  return chain;
}

}  // namespace

ProgramFiles find_program(const std::optional<Location>& recipe) {
  if (!recipe) {
    for (const char* usual : {"migrate.yaml", "migrate.yml", "migrations"}) {
      if (Location(usual).exists()) return find_program(usual);
    }
    throw BadInput("there is no migrate.yaml or migrations/ here",
                   "give a recipe as the first argument");
  }
  const std::string name = recipe->string();
  if (find_library_set(name) && !recipe->is_file()) return {name};
  if (recipe->is_folder()) return chain_in(*recipe);
  if (!recipe->exists() && name.find_first_of("./") == std::string::npos) {
    throw BadInput("there is no recipe or library set " + name,
                   spelling_help(name, library_set_names()));
  }
  return {name, {*recipe}};
}

std::optional<Program> parse_program(const ProgramFiles& files, FileLoader& loader,
                                     Diagnostics& diagnostics) {
  Program program{.is_chain = files.is_chain};
  if (files.steps.empty()) {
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
  const auto beside = [&](const std::string& path) { return (recipe.folder / path).simplified(); };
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
