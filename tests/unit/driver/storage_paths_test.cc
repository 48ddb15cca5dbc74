// A path that is made from a location stays in that location's storage.

#include "tests/unit/driver/workbench.h"

namespace regraft::testing {
namespace {

const std::string kOneMatrix = weights_of({{"w", {2, 3}}});

TEST_CASE_FIXTURE(Workbench, "`source.find` takes a glob in a storage, in natural order") {
  save("run/step-9/model.pt", kOneMatrix);    // 1 to 6
  save("run/step-10/model.pt", kOneMatrix);   // 7 to 12
  save("run/step-100/model.pt", kOneMatrix);  // 13 to 18
  save("run/step-200/other.pt", kOneMatrix);
  storage->unlistable = {"run/step-100"};  // A plain name in it is still found.

  write("last.yaml", "source: {find: [best.pt, 'step-*/model.pt'], last: 1}\nrules: []");
  CHECK(migrate("last.yaml", "run", "last.pt")["w"] == counting({2, 3}, 13));
  write("mean.yaml", "source: {find: '*/model.pt', last: 2, combine: average}\nrules: []");
  CHECK(migrate("mean.yaml", "run", "mean.pt")["w"] == counting({2, 3}, 10));
}

TEST_CASE_FIXTURE(Workbench, "`like`, `target`, `use` and `config` are found in the storage") {
  const Contents old = save("run/old.pt", kOneMatrix);
  storage->put("run/args.yaml", "name: kernel");
  write("models/old.yaml", kOneMatrix);
  write("models/new.yaml", weights_of({{"kernel", {3, 2}}}));
  write("recipes/common/turn.yaml", "rules: [{transpose: true}]");
  write("recipes/migrate.yaml", R"(
source: {like: ../models/old.yaml, config: args.yaml}
target: ../models/new.yaml
rules: [{use: ./common/turn.yaml}, {rename: '${config.name}'}])");

  CHECK(migrate("recipes/migrate.yaml", "run/old.pt", "new.pt").tensors ==
        Arrays{{"kernel", transposed(old["w"])}});
}

TEST_CASE_FIXTURE(Workbench, "a recipe that is given as text keeps the storage of its location") {
  const Contents old = save("old.pt", kOneMatrix);
  write("old.yaml", kOneMatrix);
  Request unsaved = request("migrate.yaml", "old.pt", "new.pt");
  unsaved.recipe_text = "{version: 1, source: {like: old.yaml}, rules: []}";

  CHECK(migrate(unsaved).tensors == old.tensors);
}

TEST_CASE_FIXTURE(Workbench, "a recipe in a storage that uses itself is told so at once") {
  save("old.pt", kOneMatrix);
  write("migrate.yaml", "rules: [{use: ./migrate.yaml}, {renam: a}]");

  // The typo is reported once for each time that the file is parsed.
  CHECK(run(request("migrate.yaml", "old.pt", "new.pt")).diagnostics.size() == 2);
}

TEST_CASE_FIXTURE(Workbench, "the storage says why a source cannot be opened") {
  write("migrate.yaml", "rules: []");

  CHECK(run(request("migrate.yaml", "gone.pt", "new.pt")).diagnostics.at(0).message ==
        "there is no object memory://bucket/gone.pt");
}

TEST_CASE_FIXTURE(Workbench, "a plan is saved to a storage, and applied from there") {
  const Contents old = save("old.pt", kOneMatrix);
  Request review = request("migrate.yaml", "old.pt", "new.pt");
  review.dry_run = true;
  review.save_plan = at("plan.json");
  std::string recipe = "rules: [{transpose: true}]\n";
  SUBCASE("of a recipe alone") {}
  SUBCASE("with a description") {
    write("old.yaml", kOneMatrix);
    recipe += "source: {like: old.yaml}";
  }
  SUBCASE("with a checkpoint as the recipe's target") {
    save("fresh.pt", weights_of({{"w", {3, 2}}}));
    recipe += "target: fresh.pt";
  }
  SUBCASE("with a checkpoint as --target") {
    save("fresh.pt", weights_of({{"w", {3, 2}}}));
    review.target = at("fresh.pt");
  }
  SUBCASE("with a side file that is no text") {
    storage->put("spiece.model", "\xff\x80");
    recipe += "output: {files: {vocab.model: spiece.model}}";
  }
  write("migrate.yaml", recipe);
  require_ok(run(review));

  Request apply = request("", "old.pt", "new.pt");
  apply.recipe.reset();
  apply.plan = at("plan.json");
  CHECK(migrate(apply)["w"] == transposed(old["w"]));
}

}  // namespace
}  // namespace regraft::testing
