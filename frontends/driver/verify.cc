#include "frontends/driver/verify.h"

#include <fmt/format.h>

#include "engine/conventions/transformers.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/description/document.h"
#include "frontends/driver/append_rules.h"

namespace regraft {
namespace {

Verdict ask_python(Json job, const Request& request, const VerifyOptions& options) {
  job.update({{"strict", request.strict},
              {"seed", request.seed.value_or(0)},
              {"tolerance", options.tolerance ? Json(*options.tolerance) : Json()}});
  return read_verdict(run_models(job));
}

}  // namespace

Verdict verify_recipe(const Request& request, const VerifyOptions& options) {
  const ProgramFiles files = find_program(request.recipe);
  // A mistake in the recipe need not wait for Python.
  FileLoader loader;
  if (Diagnostics mistakes; !parse_program(files, loader, mistakes))
    return {.report = {.recipe = files.name, .diagnostics = std::move(mistakes)}};
  if (options.fix && files.steps.empty()) {
    throw FatalError(Code::usage, fmt::format("--fix cannot edit {}", files.name),
                     "write a recipe that has it under `use`, and fix that");
  }
  const Location folder = files.steps.empty() ? Location() : files.steps.back().parent_path();
  const Location models = options.models.value_or(folder / "models.py");
  if (!models.is_file()) {
    throw BadInput(models.string() + " does not exist",
                   "write one with `old()`, `new()` and `example()`, or name it with --models");
  }
  Json job = {{"job", "verify"},          {"models", models.string()},
              {"recipe", files.name},     {"params", request.params},
              {"inputs", Json::object()}, {"source", options.has_own_values}};
  for (const auto& [name, path] : request.inputs) job["inputs"][name] = path.string();
  if (!request.sources.empty()) job["source"] = std::get<Location>(request.sources[0]).string();

  Verdict verdict = ask_python(job, request, options);
  const Json repairs = verdict.json["repairs"];
  if (!options.fix || repairs.empty()) return verdict;
  append_rules(files.steps.back(), repairs);
  job["is_mended"] = true;
  verdict = ask_python(job, request, options);
  std::vector<std::string> notes = {fmt::format(
      "Added {} to {}:", counted(std::ssize(repairs), "rule"), files.steps.back().string())};
  for (const Json& rule : repairs) notes.push_back("  - " + print_line(rule));
  verdict.report.notes.insert(verdict.report.notes.begin(), notes.begin(), notes.end());
  verdict.json.update({{"repairs", repairs}, {"written", true}, {"notes", verdict.report.notes}});
  return verdict;
}

Verdict verify_folders(const Location& old_folder, const Location& new_folder,
                       const Request& request, const VerifyOptions& options) {
  for (const Location& folder : {old_folder, new_folder}) {
    if ((folder / kConfigFile).is_file()) continue;
    throw BadInput(fmt::format("{} is no folder with a {}", folder.string(), kConfigFile),
                   "give two folders that transformers loads, or a recipe and --source PATH");
  }
  return ask_python(
      {{"job", "compare"}, {"old", old_folder.string()}, {"new", new_folder.string()}}, request,
      options);
}

}  // namespace regraft
