#include "engine/core/yaml.h"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <random>

#include "engine/core/errors.h"

namespace regraft {
namespace {

Yaml read_yaml(std::string text, Code code = Code::invalid_recipe) {
  return parse_yaml(std::make_shared<TextFile>(TextFile{"r.yaml", std::move(text)}), code);
}

std::string yaml_as_json(std::string text) {
  return dump_json(to_json(read_yaml(std::move(text))));
}

// "line:column message; help"
std::string yaml_error(std::string text) {
  try {
    read_yaml(std::move(text));
  } catch (const BadInput& error) {
    const Diagnostic& d = error.diagnostic;
    return fmt::format("{}:{} {}; {}", d.span.line, d.span.column, d.message, d.help);
  }
  return "no error";
}

TEST_CASE("plain scalars are typed as in YAML 1.2") {
  CHECK(yaml_as_json("[1e-3, True, no, ~, '1', 0x1f, -2, +3, 1., .inf, nan, 1.2.3, !!str 4]") ==
        R"([0.001, true, "no", null, "1", 31, -2, 3, 1.0, Infinity, "nan", "1.2.3", "4"])");
  CHECK(yaml_as_json("") == "null");
  CHECK(yaml_as_json("---\na:\nb: null\n---\n# end\n") == R"({"a": null, "b": null})");
}

TEST_CASE("a scalar's span covers its quotes and not its anchor") {
  const Yaml yaml = read_yaml("a: 1\nmatch: &p 'it''s'  # note\n");
  const Span& span = yaml.find("match")->span;
  CHECK(fmt::format("{}:{}+{}", span.line, span.column, span.length) == "2:11+7");
}

TEST_CASE("merged keys give way to the map's own, and to earlier merges") {
  CHECK(yaml_as_json("- &a {x: 1, y: 1}\n- &b {y: 2, z: 2}\n- {<<: [*a, *b], x: 3}") ==
        R"([{"x": 1, "y": 1}, {"y": 2, "z": 2}, {"y": 1, "z": 2, "x": 3}])");
}

TEST_CASE("quotes and brackets inside other scalars are text") {
  CHECK(yaml_as_json("a: it's\n  'so [\nb: |\n  \"x\n  *y\nc: 'one\n  two' # it's\n") ==
        R"({"a": "it's 'so [", "b": "\"x\n*y\n", "c": "one two"})");
  CHECK(yaml_as_json("{\n\t\"a\":[1,\"\\ud83d\\ude00\"],\n\t\"b\":{}}") ==
        R"({"a": [1, "\ud83d\ude00"], "b": {}})");
}

TEST_CASE("YAML's traps are reported at their cause") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"rules:\n- match: '^a\n  drop: true\n", "2:10 this quote is not closed"},
      {"rules:\n- match: '^a\n  rename: 'b'\n", "2:10 this quote is not closed"},
      {"rules:\n- match: '^a\n  rename: b'\n", "2:10 this quote is not closed"},
      {"- {match: \"a, drop: true}\n- {match: \"b\"}\n", "1:11 this quote is not closed"},
      {"a: 1\n---\nb: 2\n", "2:1 a second YAML document"},
      {"  a: 1\nb: 2\n", "2:1 this lies outside the document"},
      {"a: 1\nb: 2\na: 3\n", "3:1 the key a is repeated; it is first given on line 1"},
      {"a: &x [1, *x]\n", "1:11 this alias stands inside its own anchor"},
      {"a: \"x\\.y\"\n", "1:6 in double quotes"},
      {"a: \"\\bx\"\n", "1:5 in double quotes"},
      {"a: *.weight\n", "1:4 an unquoted * starts an alias"},
      {"a: {q,k}.weight\n", "1:4 YAML reads this as a map"},
      {"a: [0-9]+\n", "1:4 YAML reads this as a list"},
      {"a: {std: ${s}}\n", "1:10 inside [...] or {...}, a value that holds { needs quotes"},
      {"a: [1, 2\nb: 3\n", "1:4 this [ is never closed"},
      {"a:\n\tb: 1\n", "2:1 this line is indented with a tab"},
      {"a: 1\n\tb: 1\n", "2:1 this line is indented with a tab"},
      {"a:\u00a01\nb: 2\n", "1:3 this is a no-break space"},
      {"a:\n\u00a0\u00a0b: 2\n", "2:1 this is a no-break space"},
      {"a:\n  -\u00a0b\n", "2:4 this is a no-break space"},
      {"```yaml\na: 1\n```\n", "1:1 this line is a Markdown fence"},
      {"a: b: c\n", "1:5 this is not valid YAML"},
      {"<<: 1\n", "1:5 << takes a map"},
      {std::string(100'000, '['), "1:201 this is nested over 200 levels deep"},
  };
  for (const auto& [text, start] : cases) CHECK(yaml_error(text).substr(0, start.size()) == start);
}

TEST_CASE("aliases that double or deepen are refused before they are expanded") {
  std::string doubling = "- &a0 [1]\n";
  std::string deepening = doubling;
  for (int i = 1; i < 300; ++i) {
    doubling += fmt::format("- &a{0} [*a{1}, *a{1}]\n", i, i - 1);
    deepening += fmt::format("- &a{} [*a{}]\n", i, i - 1);
  }
  CHECK(yaml_error(doubling).find("aliases expand to over 1000000") != std::string::npos);
  CHECK(yaml_error(deepening).find("nested over 200") != std::string::npos);
}

TEST_CASE("any string comes back from yaml_string, as a key and in a flow") {
  const std::vector<std::string> pieces = {"a",  "no", "1",    ".",  "'", "\"",    "\\",
                                           "\n", " ",  ":",    "#",  "{", "\b",    "-",
                                           "~",  "é",  "null", "<<", ",", "\u00a0"};
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string text;
    for (auto n = random() % 4; n > 0; --n) text += pieces[random() % pieces.size()];
    const Json read = to_json(read_yaml(fmt::format("{0}: [{0}]", yaml_string(text))));
    CHECK(dump_json(read) == dump_json(Json::object({{text, Json::array({text})}})));
  }
}

}  // namespace
}  // namespace regraft
