#include "engine/core/text.h"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include "engine/core/dtype.h"
#include "engine/core/errors.h"
#include "engine/core/json.h"
#include "engine/core/shape.h"
#include "engine/core/unicode.h"

namespace regraft {
namespace {

TEST_CASE("natural order compares digits as numbers, and is total") {
  CHECK(natural_less("step2.pt", "step10.pt"));
  CHECK(natural_less("a99999999999999999999", "a100000000000000000000"));
  CHECK(natural_less("a01", "a1") != natural_less("a1", "a01"));
  CHECK_FALSE(natural_less("a1", "a1"));
}

TEST_CASE("the nearest name is found among many") {
  std::vector<std::string> names;
  names.reserve(5000);
  for (int i = 0; i < 5000; ++i) names.push_back(fmt::format("blocks.{}.qkv.weight", i));
  CHECK(nearest("blocks.4321.qvk.weight", names) == "blocks.4321.qkv.weight");
  const std::vector<std::string> keys = {"rename", "drop"};
  CHECK(spelling_help("Renmae", keys) == "did you mean rename?");
  CHECK(spelling_help("zzz", keys) == "expected one of: rename, drop");
}

TEST_CASE("printable text cannot steer a terminal") {
  CHECK(printable("é\x1b[2J\n\xff\xe2\x80\xae\xe2\x80\xac") == R"(é\x1b[2J\n\xff\u202e\u202c)");
}

TEST_CASE("split keeps empty parts, and lower_case changes only ASCII") {
  CHECK(split("/a//", '/') == std::vector<std::string>{"", "a", "", ""});
  CHECK(split("", '/') == std::vector<std::string>{""});
  CHECK(lower_case("BF16 É") == "bf16 É");
}

TEST_CASE("a JSON string is ASCII, whatever bytes it is given") {
  CHECK(json_string("\"\n\x7f😀\xff") == R"("\"\n\u007f\ud83d\ude00\ufffd")");
}

TEST_CASE("sizes are read and written") {
  CHECK(parse_size_bytes("500MiB") == 500 << 20);
  CHECK(parse_size_bytes("1.5 gb") == 1'500'000'000);
  CHECK(parse_size_bytes("42") == 42);
  for (const char* bad : {"", "-1", "1.5", "GB", "1 GiG", "1e30GB"}) CHECK(!parse_size_bytes(bad));
  CHECK(size_text(497'759'232) == "498 MB");
  CHECK(size_text(999'999) == "1.0 MB");
}

TEST_CASE("the hash in stamps is XXH3-128") {
  CHECK(hash_text("") == "99aa06d3014798d86001c324468d497f");
}

TEST_CASE("text reads the same however an editor saved it") {
  using std::string_literals::operator""s;
  CHECK(decode_text("\xef\xbb\xbfx\r\ny\r", "f") == "x\ny\n");
  CHECK(decode_text("\xff\xfex\0\r\0\n\0\x3d\xd8\0\xde"s, "f") == "x\n😀");
  CHECK(decode_text("\0x\0\xe9"s, "f") == "xé");
  CHECK(decode_text("\xff\xfe\0\0x\0\0\0"s, "f") == "x");
  CHECK_THROWS_WITH_AS(decode_text("x\n\xe9", "f"), "f is not UTF-8 text, at line 2", BadInput);
  CHECK(decode_text("\0\0\0x"s, "f") == "x");
  // Half a unit, half a surrogate pair, and a number past the last character.
  for (const std::string& bad : {"x\0y"s, "x\0\x3d\xd8"s, "x\0\0\0\0\0\x11\0"s}) {
    CHECK_THROWS_WITH_AS(decode_text(bad, "f"), "f is not a text file", BadInput);
  }
}

TEST_CASE("wide characters take two columns, and combining marks none") {
  CHECK(text_width("a重😀e\u0301") == 6);
}

TEST_CASE("JSON is read and written as Python does") {
  const std::string text = R"({"b": [NaN, null, -Infinity, 1e-05, 2.0], "a": "NaN \" \u00e9"})";
  CHECK(dump_json(parse_json(text, "f")) == text);
  CHECK(dump_json(parse_json(R"({"a": 1, "b": [], "a": [2]})", "f"), 2) ==
        "{\n  \"a\": [\n    2\n  ],\n  \"b\": []\n}");
  CHECK_THROWS_WITH(parse_json("{\n\"a\": 1,\n}", "f"), doctest::Contains("at line 3"));
  CHECK_THROWS_AS(parse_json(std::string(1000, '['), "f"), BadInput);
}

TEST_CASE("a dtype holds another only if no value is lost") {
  CHECK(holds_exactly(DType::float32, DType::bfloat16));
  CHECK(holds_exactly(DType::float16, DType::uint8));
  CHECK(holds_exactly(DType::bfloat16, DType::float8_e5m2));
  CHECK_FALSE(holds_exactly(DType::bfloat16, DType::float16));
  CHECK_FALSE(holds_exactly(DType::float64, DType::int64));
  CHECK_FALSE(holds_exactly(DType::int64, DType::float8_e4m3fn));
  CHECK(parse_dtype("BF16") == DType::bfloat16);
  CHECK(parse_dtype("torch.float") == DType::float32);
  CHECK(!parse_dtype(""));
}

TEST_CASE("an empty axis does not excuse a huge shape") {
  CHECK(is_valid({0, 5}));
  CHECK_FALSE(is_valid({0, int64_t{1} << 40, int64_t{1} << 40}));
  CHECK_FALSE(is_valid({-1}));
}

}  // namespace
}  // namespace regraft
