#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "rules/parse/recipe.h"
#include "tests/fuzz/exercise.h"
#include "tests/unit/rules/compile_text.h"

namespace regraft {
namespace {

// Plans the recipe for a small model, so that its actions meet tensors of each kind of shape.
void dry_run(const std::shared_ptr<const Recipe>& recipe, bool has_target) {
  ShapeLoader loader;
  loader.put("old.pt", {{"l.0.q.weight", {4, 6}},
                        {"l.0.k.weight", {4, 6}},
                        {"l.1.q.weight", {4, 6}},
                        {"l.1.k.weight", {4, 6}},
                        {"l.1.k.bias", {4}},
                        {"conv.weight", {2, 3, 2, 2}},
                        {"empty", {0, 2}},
                        {"scale", {}}});
  loader.put("new.pt", {{"l.0.q.weight", {6, 4}}, {"conv.weight", {2, 4, 3, 3}}, {"scale", {1}}});
  Job job{.sources = {"old.pt"}, .dry_run = true};
  if (has_target) job.target = "new.pt";
  Report report;
  attempt<Error>(report.diagnostics, [&] { compile_program({{recipe}}, job, loader, report); });
  render_diff(report);
  render_diagnostics(report.diagnostics);
}

}  // namespace
}  // namespace regraft

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace regraft;
  // Each recipe that the input uses is what follows its first form feed.
  const std::string input = fuzz_input(data, size);
  const size_t cut = std::min(input.find('\f'), size);
  ShapeLoader loader;
  loader.read_text = [&](const std::string& path) {
    return decode_text(
        path == "migrate.yaml" ? input.substr(0, cut) : input.substr(std::min(cut + 1, size)),
        path);
  };
  try {
    loader.text("migrate.yaml");
  } catch (const BadInput&) {
    return 0;
  }
  Diagnostics diagnostics;
  const auto recipe = parse_recipe("migrate.yaml", loader, diagnostics);
  if ((recipe != nullptr) == has_errors(diagnostics)) std::abort();
  for (const bool has_target : {false, true}) {
    if (recipe) dry_run(recipe, has_target);
  }
  return 0;
}
