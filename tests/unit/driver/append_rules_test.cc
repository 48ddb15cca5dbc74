#include "frontends/driver/append_rules.h"

#include "tests/unit/driver/workbench.h"

namespace regraft::testing {
namespace {

std::string with_a_drop(const std::string& text, const std::string& name = "migrate.yaml") {
  const Workbench bench;
  bench.storage->put(name, text);
  append_rules(bench.at(name), Json::array({{{"drop", true}}}));
  return bench.storage->get(name);
}

TEST_CASE("a rule is appended in the form that the list has, and all text stays") {
  CHECK(
      with_a_drop("rules:\n    - match: 'a]'  # One.\n      cast: half\n\n# Two.\nseed: 1") ==
      "rules:\n    - match: 'a]'  # One.\n      cast: half\n    - {drop: true}\n\n# Two.\nseed: 1");
  CHECK(with_a_drop("rules:\n- cast: half") == "rules:\n- cast: half\n- {drop: true}");
  CHECK(with_a_drop("rules:\nseed: 1\n") == "rules:\n  - {drop: true}\nseed: 1\n");
  CHECK(with_a_drop("rules: []  # None.\n") == "rules: [{drop: true}]  # None.\n");
  CHECK(with_a_drop("rules: [{flip: [0]}]\n") == "rules: [{flip: [0]}, {drop: true}]\n");
  CHECK(with_a_drop("rules: [{flip: [0]},]\n") == "rules: [{flip: [0]},{drop: true}]\n");
  CHECK(with_a_drop(R"({"rules": []})", "r.JSON") == R"({"rules": [{"drop": true}]})");
  CHECK(with_a_drop("rules:\n  - compute: |\n      x\n      # y\n") ==
        "rules:\n  - compute: |\n      x\n      # y\n  - {drop: true}\n");
}

TEST_CASE("appending keeps a BOM and CRLF") {
  CHECK(with_a_drop("\xEF\xBB\xBFrules:\r\n  - cast: half\r\n") ==
        "\xEF\xBB\xBFrules:\r\n  - cast: half\r\n  - {drop: true}\r\n");
}

TEST_CASE("rules that another key shares are left alone") {
  CHECK_THROWS_AS(with_a_drop("params: {all: &all [{cast: half}]}\nrules: *all\n"), BadInput);
}

}  // namespace
}  // namespace regraft::testing
