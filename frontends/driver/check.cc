#include "frontends/driver/check.h"

#include <algorithm>

#include "engine/core/errors.h"
#include "frontends/driver/migration.h"

namespace regraft {
namespace {

Request dry_run_of(const Location& recipe, bool strict) {
  Request request;
  request.recipe = recipe;
  request.dry_run = true;
  request.strict = strict;
  return request;
}

bool has_like(const std::shared_ptr<const Recipe>& recipe) { return recipe->source.has("like"); }

// In a chain, a step with no `like` is tried on the result of the one before.
bool is_checked_by_chain(const Location& path, const Location& named_chain) {
  const Location folder = path.absolute().parent_path();
  if (!is_chain_folder(folder, named_chain)) return false;
  FileLoader loader;
  Diagnostics mistakes;
  std::optional<Program> chain;
  attempt<Error>(mistakes, [&] { chain = parse_program(find_program(folder), loader, mistakes); });
  if (!chain) return false;
  const auto step = std::ranges::find(chain->recipes, path.filename(), &Recipe::name);
  return std::any_of(chain->recipes.begin(), step, has_like);
}

std::vector<Report> check_one(const Location& path, const Recipe& recipe,
                              const CheckOptions& options) {
  const bool strict = options.strict;
  std::vector<Report> reports;
  if (recipe.source.has("like")) {
    reports.push_back(Migration(dry_run_of(path, strict)).report());
    // The checks are there to give the params and inputs that have no default.
    const Diagnostics& found = reports.back().diagnostics;
    if (!recipe.checks.empty() && std::ranges::count(found, Code::usage, &Diagnostic::code) > 0)
      reports.clear();
  }
  for (const Arguments& check : recipe.checks) {
    Request request = dry_run_of(path, strict);
    fill_from_check(recipe, check, request);
    reports.push_back(Migration(std::move(request)).report());
  }
  if (!reports.empty()) return reports;
  Report report{.recipe = path.string()};
  const Json* allowed = recipe.keys.constant("allow");
  const bool is_allowed =
      allowed && std::find(allowed->begin(), allowed->end(), "unchecked") != allowed->end();
  if (!is_allowed && !is_checked_by_chain(path, options.chain)) {
    report.diagnostics.push_back(
        {.severity = strict ? Severity::error : Severity::warning,
         .code = Code::unchecked,
         .message = "this recipe is valid, but there is nothing to try it on",
         .span = {recipe.file},
         .help = "name a description in `source.like`, or add `checks`"});
  }
  return {report};
}

// Each step has been checked alone, so this keeps only what running them in turn adds.
std::vector<Report> check_chain(const Location& folder, const Program& chain, bool strict) {
  const auto first = std::ranges::find_if(chain.recipes, has_like);
  if (first == chain.recipes.end()) return {};
  Request request = dry_run_of(folder, strict);
  request.from = (*first)->name;
  Report report = Migration(request).report();
  std::erase_if(report.diagnostics, [&](const Diagnostic& found) {
    const auto is_its_step = [&](const auto& step) {
      return has_like(step) && found.span.file && step->file->path == found.span.file->path;
    };
    return found.code == Code::usage ||
           (found.code != Code::source_mismatch && found.code != Code::already_applied &&
            std::ranges::any_of(chain.recipes, is_its_step));
  });
  return {report};
}

}  // namespace

std::vector<Report> check_recipe(const Location& recipe, const CheckOptions& options) {
  Report invalid{.recipe = recipe.string()};
  std::vector<Report> reports;
  attempt<Error>(invalid.diagnostics, [&] {
    FileLoader loader;
    const std::optional<Program> program =
        parse_program(find_program(recipe), loader, invalid.diagnostics);
    if (!program) return;
    reports = program->is_chain ? check_chain(recipe, *program, options.strict)
                                : check_one(recipe, *program->recipes.front(), options);
  });
  return invalid.ok() || recipe.is_folder() ? reports : std::vector{invalid};
}

}  // namespace regraft
