// `migrate check`, on recipes in a storage.

#include "frontends/driver/check.h"

#include "tests/unit/driver/workbench.h"

namespace regraft::testing {
namespace {

Names urls_of_recipes(const std::vector<Location>& paths) {
  Names urls;
  for (const Location& recipe : find_recipes(paths)) urls.push_back(recipe.string());
  return urls;
}

// The errors of each dry run.
Names errors_of_check(const Location& recipe) {
  Names errors;
  for (const Report& report : check_recipe(recipe, {.strict = true}))
    errors.push_back(errors_of(report));
  return errors;
}

TEST_CASE_FIXTURE(Workbench, "find_recipes walks a storage") {
  for (const char* name : {"a/migrate.yaml", "b/migrations/10.yaml", "b/migrations/2.yaml",
                           ".hidden/migrate.yaml", "a/notes.txt"}) {
    write(name, "rules: []");
  }
  write("a/old.yaml", weights_of({{"w", {2}}}));

  CHECK(urls_of_recipes({at(""), at("a/migrate.yaml")}) ==
        Names{"memory://bucket/a/migrate.yaml", "memory://bucket/b/migrations",
              "memory://bucket/b/migrations/2.yaml", "memory://bucket/b/migrations/10.yaml"});
  CHECK_THROWS_AS(urls_of_recipes({at("c")}), BadInput);
}

TEST_CASE_FIXTURE(Workbench, "find_recipes keeps apart two storages that have the same key") {
  const Workbench other("other");
  write("migrate.yaml", "rules: []");
  other.write("migrate.yaml", "rules: []");

  CHECK(urls_of_recipes({at(""), other.at("")}) ==
        Names{"memory://bucket/migrate.yaml", "memory://other/migrate.yaml"});
}

TEST_CASE_FIXTURE(Workbench, "check_recipe tries `like` and each of the `checks`") {
  write("m/small.yaml", weights_of({{"w", {2, 3}}}));
  write("m/turned.yaml", weights_of({{"w", {3, 2}}}));
  write("m/other.yaml", weights_of({{"w", {4, 3}}}));
  write("m/migrate.yaml", R"(
source: {like: small.yaml}
checks: [{source: small.yaml, target: turned.yaml}, {source: small.yaml, target: other.yaml}]
rules: [{transpose: true}])");

  CHECK(errors_of_check(at("m/migrate.yaml")) == Names{"", "", "shape"});
}

TEST_CASE_FIXTURE(Workbench, "check_recipe finds a check's `inputs` in the recipe's storage") {
  write("m/body.yaml", weights_of({{"w", {2, 3}}}));
  write("m/head.yaml", weights_of({{"b", {3}}}));
  write("m/migrate.yaml", R"(
inputs: {head: {}}
checks: [{source: body.yaml, inputs: {head: head.yaml}}]
rules: [{match: 'head:', rename: head.}])");

  const std::vector<Report> reports = check_recipe(at("m/migrate.yaml"), {.strict = true});
  REQUIRE(reports.size() == 1);
  require_ok(reports[0]);
}

TEST_CASE_FIXTURE(Workbench, "check_recipe runs a chain's steps in turn") {
  write("migrations/old.yaml", weights_of({{"w", {2, 3}}}));
  write("migrations/1.yaml", "source: {like: old.yaml}\nrules: [{transpose: true}]");
  write("migrations/2.yaml", "rules: [{rename: kernel}]");
  CHECK(errors_of_check(at("migrations")) == Names{""});
  // It has no `like`, but it is not unchecked, since its folder is seen to be a chain.
  CHECK(errors_of_check(at("migrations/2.yaml")) == Names{""});

  write("migrations/2.yaml", "source: {like: old.yaml}\nrules: [{rename: kernel}]");
  CHECK(errors_of_check(at("migrations")) == Names{"source-mismatch"});
}

}  // namespace
}  // namespace regraft::testing
