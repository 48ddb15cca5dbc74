#include <doctest/doctest.h>

#include "tests/unit/rules/compile_text.h"

namespace regraft {
namespace {

const NamedShapes kLayers = {{"l.0.w", {2}}, {"l.1.w", {3}}, {"head", {4}}};

TEST_CASE("an error has its line, a caret and the nearest name") {
  const Report report = compile_text("rules:\n  - match: '\\.qvk\\.'\n    drop: true\n",
                                     {{"norm", {1}}, {"blocks.0.qkv.weight", {4, 8}}});
  CHECK(render_diagnostics(report.diagnostics) == R"(error[dead-rule]: this rule selects no tensor
 --> migrate.yaml:3:12
3 |   - match: '\.qvk\.'
  |            ^^^^^^^^^
help: the nearest name at this point is blocks.0.qkv.weight
)");
}

TEST_CASE("every mistake of an invalid recipe is found in one run") {
  const Report report = compile_text(R"(sorce: {}
rules:
  - {match: a, rename: '${j}'}
  - {transpose: [0, ...]}
  - {initialize: {method: zeros, std: 1}}
  - {rename: a, split: {into: [b, c]}}
  - {rearrange: 'a b -> a'}
  - {rename: 'a\.b'}
  - {match: '(?P<shape>a)', drop: true}
  - {match: '(\d)', rename: '${1 - 1}'}
  - {drop: true, cast: half}
)",
                                     kLayers);
  std::vector<int> lines;
  for (const Diagnostic& each : report.diagnostics) lines.push_back(each.span.line);
  CHECK(lines == std::vector{2, 4, 5, 6, 7, 8, 9, 10, 11, 12});
  CHECK(exit_code(report.diagnostics) == 2);
}

TEST_CASE("a rule acts on all that it selects at once") {
  CHECK(outcome_of(R"({match: '(\d)', rename: '${1 - $1}'})", kLayers) ==
        "l.1.w [2]; l.0.w [3]; head [4]");
  CHECK(outcome_of("{match: '0', rename: '1'}", kLayers) ==
        "collision: l.0.w would be named l.1.w, which is taken");
  CHECK(outcome_of("{match: '0', rename: '1', overwrite: true}", kLayers) == "l.1.w [2]; head [4]");
}

TEST_CASE("a choice may be written in any letter case") {
  CHECK(outcome_of("{match: b, initialize: ZEROS}", {{"a", {4}}}, {{"a", {4}}, {"b", {1}}}) ==
        "a [4]; b [1]");
}

TEST_CASE("a pattern given to drop is pointed to match") {
  const auto help_for = [](const std::string& value) {
    return compile_text("rules: [{drop: " + value + "}]", kLayers).diagnostics.at(0).help;
  };
  CHECK(help_for("'^head'") == "select with `match`, beside `drop: true`");
  CHECK(help_for("Yes") == "yes, no, on and off are only words in YAML 1.2");
}

TEST_CASE("use says that its name cannot be computed") {
  CHECK(outcome_of("{use: '${kind}'}", kLayers)
            .starts_with("invalid-recipe: use takes a fixed name"));
}

TEST_CASE("several matches of which one is empty are refused") {
  CHECK(outcome_of("{match: '.*', rename: 'm.\\0'}", {{"a", {1}}}) == "m.a [1]");
  CHECK(outcome_of("{match: 'x*', rename: y}", {{"a", {1}}}) ==
        "bad-argument: a [1]: the pattern matches several times, and one match is empty");
}

TEST_CASE("values in a pattern are text, and lists are choices") {
  const NamedShapes names = {{"a.1", {1}}, {"a.10", {1}}, {"ab1", {1}}};
  CHECK(outcome_of(R"({match: "^${'a.'}", drop: true})", names) == "ab1 [1]");
  CHECK(outcome_of(R"({match: '\.${[1, 10]}', rename: '_\0'})", names) ==
        "a_.1 [1]; a_.10 [1]; ab1 [1]");
  CHECK(outcome_of("{match: '${[]}', drop: true}", names) ==
        "dead-rule: this rule selects no tensor");
}

TEST_CASE("a limit beside a rename table is decided on entry") {
  CHECK(outcome_of(R"({match: '^l\.0', rename: {'^l': m, 'w$': v}})", kLayers) ==
        "m.0.v [2]; l.1.w [3]; head [4]");
}

TEST_CASE("later actions apply to a copy, and not to its original") {
  CHECK(outcome_of("{match: head, do: [{copy: twin}, {reshape: [2, 2]}]}", {{"head", {4}}}) ==
        "head [4]; twin [2, 2]");
}

TEST_CASE("a tensor that failed is reported once") {
  CHECK(outcome_of("{match: qk, split: {into: [q, k]}}, {transpose: true}", {{"qk", {3, 2}}},
                   {{"q", {2, 2}}, {"k", {2, 2}}}) ==
        "bad-argument: qk [3, 2]: 3 does not split into 2 equal parts");
}

TEST_CASE("groups are never guessed") {
  const std::string join = R"({match: '\.(\w+)$', concat: {into: ''}})";
  CHECK(outcome_of(join, {{"e.10", {1}}, {"e.9", {2}}}) == "e [3]");
  CHECK(outcome_of(join, {{"e.0", {1}}, {"e.2", {1}}}) ==
        "incomplete-group: e.0 [1]: the group for e has no member 1");
  CHECK(outcome_of(join, {{"e.01", {1}}, {"e.1", {1}}}) ==
        "incomplete-group: e.01 [1]: the keys 01 and 1 are one number");
  CHECK(outcome_of(join, {{"e.q", {1}}, {"e.k", {1}}}) ==
        "incomplete-group: e.q [1]: the order of k, q is not known");
  CHECK(outcome_of(R"({match: '^(\w)\.(\d)', stack: {into: '\1'}})",
                   {{"a.0", {1}}, {"b.0", {1}}}) == "a [1, 1]; b [1, 1]");
}

TEST_CASE("ordinal and count see what the rule selected") {
  CHECK(outcome_of(R"({match: '(?P<i>\d+)', where: i != 3, rename: '${ordinal(i)}of${count(i)}'})",
                   {{"10", {1}}, {"3", {1}}, {"2", {1}}}) == "1of2 [1]; 3 [1]; 0of2 [1]");
}

TEST_CASE("an expectation that reads no tensor is asked once") {
  CHECK(outcome_of("{expect: {that: \"has('tail')\", message: no tail}}", kLayers) ==
        "expectation: no tail");
  CHECK(outcome_of("{expect: {that: 'shape[0] > 2'}}", kLayers) ==
        "expectation: this is false of l.0.w");
  CHECK(outcome_of("{match: tail, expect: {count: 0}}", {{"a", {1}}}) == "a [1]");
}

TEST_CASE("only the part that reaches the output is its origin") {
  const Report report = compile_text(R"(rules:
  - {match: 'l\.(\d)', concat: {into: l}}
  - {match: 'l\.w', slice: {start: 3}}
)",
                                     kLayers);
  REQUIRE(report.tensors[0].from.size() == 1);
  CHECK(report.tensors[0].from[0].name == "l.1.w");
  CHECK(report.tensors[0].from[0].partial);
  REQUIRE(report.dropped.size() == 1);
  CHECK(report.dropped[0].span.line == 4);
}

TEST_CASE("a shape error says which transpose would fix it") {
  const Report report = compile_text("rules: []", {{"k", {3, 5, 2, 7}}}, {{"k", {7, 2, 3, 5}}});
  CHECK(report.diagnostics.at(0).help ==
        "a transpose would fix it, such as `transpose: [3, 2, 0, 1]`");
}

TEST_CASE("rows that are shuffled after a transpose want their bias too") {
  const NamedShapes layer = {{"fc.weight", {2, 4}}, {"fc.bias", {4}}};
  CHECK(outcome_of("{match: weight, transpose: true}", layer) == "fc.weight [4, 2]; fc.bias [4]");
  CHECK(outcome_of("{match: weight, rearrange: {pattern: 'i (a b) -> (b a) i', axes: {a: 2}}}",
                   layer) ==
        "companion: the rows of fc.weight and the elements of fc.bias are no longer in the same "
        "order");
}

TEST_CASE("a param that fits no tensor makes the recipe invalid") {
  const Report report = compile_text("params: {to: float17}\nrules: [{cast: '${to}'}]", kLayers);
  CHECK(report.diagnostics.size() == 1);
  CHECK(exit_code(report.diagnostics) == 2);
}

}  // namespace
}  // namespace regraft
