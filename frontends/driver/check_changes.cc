#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/report/render.h"
#include "frontends/driver/check.h"

namespace regraft {
namespace {

// The lines of a diff, less what moves with any edit: line numbers, alignment and totals.
std::vector<std::string> plan_lines(Report report, bool verbose) {
  for (TensorRow& tensor : report.tensors) {
    for (StepRow& step : tensor.steps) step.span = {};
  }
  for (DroppedRow& row : report.dropped) row.span = {};
  std::vector<std::string> lines =
      split(render_diff(report, {.verbose = verbose, .max_lines = SIZE_MAX}), '\n');
  std::erase_if(lines, [](const std::string& line) { return line.size() < 2 || line[1] != ' '; });
  for (std::string& line : lines)
    line.erase(
        std::ranges::unique(line, [](char a, char b) { return a == ' ' && b == ' '; }).begin(),
        line.end());
  return lines;
}

std::vector<std::string> changed_lines(const Report& before, const Report& after) {
  std::vector<std::string> changes;
  const auto add_absent = [&](const Report& from, const Report& in, const char* mark) {
    const std::vector<std::string> others = plan_lines(in, false);
    const std::set<std::string> known(others.begin(), others.end());
    for (const std::string& line : plan_lines(from, false)) {
      if (!known.contains(line)) changes.push_back(mark + line);
    }
  };
  add_absent(before, after, "- ");
  add_absent(after, before, "+ ");
  return changes;
}

std::optional<Program> parse_if_valid(const Location& path) {
  FileLoader loader;
  Diagnostics mistakes;
  std::optional<Program> program;
  attempt<Error>(mistakes, [&] { program = parse_program(find_program(path), loader, mistakes); });
  return program;
}

// What a checkpoint that is up to date at the base would meet, other than an edited step.
Diagnostics chain_warnings(const Program& before, const Program& after) {
  const StampReading reading =
      read_steps(after, latest_stamp(before), "a checkpoint of the base revision");
  Diagnostics warnings;
  for (const auto& old : before.recipes) {
    const auto is_it = [&](const auto& step) {
      return step->name == old->name || step->has_form(old->hash);
    };
    if (std::ranges::any_of(after.recipes, is_it)) continue;
    warnings.push_back({.code = Code::unknown_step,
                        .message = old->name + " is gone, and checkpoints may have it or need it",
                        .help = fmt::format("if it was renamed and gives the same result, add `{}` "
                                            "to it; else upgrade every checkpoint first",
                                            replaces_line(nullptr, old->hash))});
  }
  for (const auto& step : after.recipes) {
    const auto twin = std::ranges::find(after.recipes, step->hash, &Recipe::hash);
    if (*twin == step || std::ranges::count(before.recipes, step->name, &Recipe::name) > 0)
      continue;
    warnings.push_back(
        {.code = Code::already_applied,
         .message = fmt::format("{} is the same as {}, so those rules would run twice", step->name,
                                (*twin)->name),
         .span = {step->file},
         .help = "if a merge has brought it in twice, delete one"});
  }
  std::vector<AppliedRecipe> had = reading.stamp.recipes;
  const auto index_of = [&](const AppliedRecipe& each) { return after.index_of(each.recipe); };
  std::erase_if(had, [&](const AppliedRecipe& each) {
    return std::ranges::count(after.recipes, each.recipe, &Recipe::name) == 0;
  });
  if (const auto early = std::ranges::is_sorted_until(had, {}, index_of); early != had.end()) {
    warnings.push_back(
        {.code = Code::changed_recipe,
         .message = fmt::format("{} now comes before {}, and checkpoints have had it after",
                                early->recipe, std::prev(early)->recipe),
         .help = "number them in their old order"});
  }
  for (size_t index = 0; index < reading.version.value_or(0); ++index) {
    const Recipe& step = *after.recipes[index];
    if (reading.has[index] || std::ranges::count(before.recipes, step.name, &Recipe::name) > 0)
      continue;
    warnings.push_back(
        {.code = Code::skipped_step,
         .message = step.name +
                    " comes before a step that the base revision has, so checkpoints would skip it",
         .span = {step.file},
         .help = "give it a later number"});
  }
  return warnings;
}

Diagnostics step_warnings(const Recipe& before, const Recipe& after) {
  std::vector<std::string> forms = before.earlier_hashes();
  forms.insert(forms.begin(), before.hash);
  const auto lost = std::ranges::find_if_not(
      forms, [&](const std::string& hash) { return after.has_form(hash); });
  if (lost == forms.end()) return {};
  return {{.code = Code::changed_recipe,
           .message = fmt::format("{} is edited, so checkpoints that have it would be refused",
                                  after.name),
           .span = {after.file},
           .help = fmt::format("if it gives the same result, add `{}` to it; else undo the edit, "
                               "and put it in a new step",
                               replaces_line(&after, *lost))}};
}

}  // namespace

std::vector<Report> check_changes(const Location& recipe, const std::shared_ptr<Storage>& base,
                                  const CheckOptions& options) {
  std::vector<Report> reports = check_recipe(recipe, options);
  const Location old_recipe(base, recipe.path());
  const std::optional<Program> before = parse_if_valid(old_recipe);
  const std::optional<Program> after = parse_if_valid(recipe);
  Diagnostics warnings;
  if (before && after && after->is_chain) {
    warnings = chain_warnings(*before, *after);
  } else if (before && after && is_chain_folder(recipe.parent_path(), options.chain)) {
    warnings = step_warnings(*before->recipes.front(), *after->recipes.front());
  }
  if (reports.empty()) reports.push_back({.recipe = recipe.string()});
  for (Diagnostic& each : warnings) {
    each.severity = options.strict ? Severity::error : Severity::warning;
    reports.front().diagnostics.push_back(std::move(each));
  }
  if (recipe.is_folder()) {
    // Its steps show their own plans.
    reports.front().planned = false;
    return reports.front().diagnostics.empty() ? std::vector<Report>() : reports;
  }
  if (!before || !after) return reports;

  const bool is_edited =
      before->recipes.front()->file->text != after->recipes.front()->file->text ||
      before->recipes.front()->hash != after->recipes.front()->hash;
  const std::vector<Report> old_reports = check_recipe(old_recipe, options);
  std::vector<Report> changed;
  for (size_t i = 0; i < reports.size(); ++i) {
    const bool has_twin =
        old_reports.size() == reports.size() && old_reports[i].planned == reports[i].planned;
    if (has_twin && !is_edited && reports[i].ok() &&
        plan_lines(old_reports[i], true) == plan_lines(reports[i], true))
      continue;
    if (has_twin) reports[i].plan_changes = changed_lines(old_reports[i], reports[i]);
    changed.push_back(std::move(reports[i]));
  }
  return changed;
}

}  // namespace regraft
