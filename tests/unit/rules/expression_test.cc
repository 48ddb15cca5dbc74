#include <doctest/doctest.h>

#include "rules/syntax/reject.h"
#include "rules/syntax/template.h"

namespace regraft {
namespace {

class SampleScope : public Scope {
 public:
  Operand value_of(const std::string& name) const override {
    if (name == "config") return Operand(Json::parse(R"({"heads": 8, "rope": {"base": 1e4}})"));
    return name == "i" ? Operand::of_capture("07") : Scope::value_of(name);
  }
};

std::string value_text(const std::string& text) {
  try {
    return dump_json(evaluate(parse_expression(text), SampleScope()).data());
  } catch (const RecipeError& error) {
    return code_name(error.diagnostic.code) + ": " + error.what();
  }
}

TEST_CASE("text is found among a list's texts, and captured digits among its numbers too") {
  CHECK(value_text("['a' in [1, ['a'], 'a'], 'a' in [['a'], {'a': 1}], '7' in [7], i in [7]]") ==
        "[true, false, false, true]");
  CHECK(value_text("['base' in config, 'base' in config.rope]") == "[false, true]");
}

TEST_CASE("expressions mean what they do in Python") {
  CHECK(value_text("[-7 // 2, -7 % 2, 7 % -2, 7 / 2, 7.5 // 2]") == "[-4, 1, -1, 3.5, 3.0]");
  CHECK(value_text("[-2 ** 2, 2 ** -1, 2 ** 3 ** 2, 1 + 2 * 3]") == "[-4, 0.5, 512, 7]");
  CHECK(value_text("[1 < 2 < 2, not 1 in [2], 3 not in [3], 0 or 'x']") ==
        R"([false, true, false, "x"])");
  CHECK(value_text("range(6)[::-2] + range(9)[-2:99] + [0] * 2") == "[5, 3, 1, 7, 8, 0, 0]");
  CHECK(value_text("[len('层a'), int(-2.7), min(3, 1), max([2, 5]), abs(-1)]") ==
        "[2, -2, 1, 5, 1]");
  CHECK(value_text("replace('a/b/c', '/', '.')[2:]") == R"("b.c")");
  CHECK(value_text("{'a': 1, 2: 'b'}[2] if True else 1 / 0") == R"("b")");
  CHECK(value_text("[config.rope.base, get(config, 'kv', config['heads'])]") == "[10000.0, 8]");
}

TEST_CASE("a NaN is neither less, equal nor greater") {
  CHECK(value_text("[float('nan') > 1, float('nan') >= 1, 1 < float('nan'), 1 > float('nan')]") ==
        "[false, false, false, false]");
  CHECK(value_text("[float('nan') != float('nan'), [float('nan')] > [1], max(1, float('nan'))]") ==
        "[true, false, 1]");
  CHECK(value_text("'a' < 1") == R"(bad-argument: cannot order "a" and 1)");
}

TEST_CASE("a list as an index picks those items") {
  CHECK(value_text("range(10, 20)[[i, -1, 0]] + config[['heads']] + [1][[]]") == "[17, 19, 10, 8]");
  CHECK(value_text("[1][[0, 1]]") == "bad-argument: [1] has no item 1");
  CHECK(value_text("[1, 2][[true, false]]").starts_with("bad-argument"));
  CHECK(value_text("[range(1000)][[0] * 10000]").starts_with("invalid-recipe"));
}

TEST_CASE("captured digits are a number among numbers, and text among text") {
  CHECK(value_text("[i + 1, i == 7, i == '07', i in [7], i + '_x', str(i)]") ==
        R"([8, true, true, true, "07_x", "07"])");
  CHECK(Template("${i}.${i + 0}.${i:03d}.$$", Template::Style::name).text(SampleScope()) ==
        "07.7.007.$");
}

TEST_CASE("a format is refused on parsing, or it works") {
  const auto formatted = [](const std::string& format) {
    return Template("${i:" + format + "}", Template::Style::name).text(SampleScope());
  };
  CHECK(formatted("0d") == "7");
  CHECK(formatted("010.00f") == "0000000007");
  CHECK_THROWS_WITH_AS(formatted("00d"), "unknown format :00d", RecipeError);
  CHECK_THROWS_WITH_AS(formatted("002f"), "unknown format :002f", RecipeError);
}

TEST_CASE("what has no value is an error, never a crash") {
  CHECK(value_text("1 // 0") == "bad-argument: division by zero");
  CHECK(value_text("2 ** 64") == "bad-argument: a whole number here grows past 64 bits");
  CHECK(value_text("(-9223372036854775807 - 1) // -1").starts_with("bad-argument"));
  CHECK(value_text("config.head") == R"(bad-argument: there is no key "head" here)");
  CHECK(value_text("'a' + 1") == R"(bad-argument: cannot add "a" and 1)");
  CHECK(value_text("[1][1]") == "bad-argument: [1] has no item 1");
  CHECK(value_text("i = 1") ==
        "invalid-recipe: expected an operator in this expression, but found '='");
}

TEST_CASE("values and nesting past the limits are refused") {
  std::string sum = "1";
  for (int i = 0; i < 1000; ++i) sum += "+1";
  for (const std::string& text :
       {std::string("[range(1000)] * 10000"), std::string("'ab' * 10 ** 9"),
        std::string(1000, '-') + "1", std::string(1000, '['), sum}) {
    CHECK(value_text(text).starts_with("invalid-recipe"));
  }
  CHECK(value_text("[] * 10 ** 18") == "[]");
}

}  // namespace
}  // namespace regraft
