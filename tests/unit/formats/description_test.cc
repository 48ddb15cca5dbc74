#include <random>

#include "engine/checkpoint/plain_data.h"
#include "engine/core/text.h"
#include "engine/formats/description/braces.h"
#include "tests/unit/formats/samples.h"

namespace regraft::samples {
namespace {

using doctest::Contains;
using Names = std::vector<std::string>;

std::string described_again(const std::string& text, bool as_json = false) {
  const Checkpoint checkpoint = open_bytes(text).checkpoint;
  return describe(checkpoint, weights_of(checkpoint), as_json);
}

TEST_CASE("braces expand as in a shell") {
  const std::pair<const char*, Names> cases[] = {
      {"l.{0..1}.{q,k}", {"l.0.q", "l.0.k", "l.1.q", "l.1.k"}},
      {"{08..10}", {"08", "09", "10"}},
      {"{5..0..2}", {"5", "3", "1"}},
      {"{a..c}", {"a", "b", "c"}},
      {"w{,.{a,b{1..2}}}", {"w", "w.a", "w.b1", "w.b2"}},
      {"{x}{}{1..}a,b{", {"{x}{}{1..}a,b{"}},
      {"{{a,b}}", {"{a}", "{b}"}},
      {R"(\{0..1}{a\,b,c}\d)", {R"({0..1}a,b\d)", R"({0..1}c\d)"}},
  };
  for (const auto& [pattern, names] : cases) CHECK(expand_braces(pattern, 100, 1000) == names);
  CHECK_FALSE(expand_braces("{0..99999999999999999999}", 100, 1000));
  CHECK_FALSE(expand_braces(repeated("{a,b}", 2000), 100, INT64_MAX));
  CHECK_FALSE(expand_braces(repeated("{a,", 100'000), 100, INT64_MAX));
  CHECK_FALSE(expand_braces("{0..99}" + std::string(100, 'w'), 100, 1000));
}

TEST_CASE("any name survives escaping") {
  std::mt19937 random(5);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string name;
    for (size_t size = random() % 10; size > 0; --size) name += "{},\\.1a"[random() % 7];
    CHECK(expand_braces(escape_braces(name), 1, 100) == Names{name});
  }
}

TEST_CASE("a description says everything again, in YAML and through JSON") {
  const std::string text = R"(version: 1
format: huggingface
ordered: false
weights: nets/g
stamp: [{recipe: a.yaml, params: {scale: 1.0, name: '1'}, hash: '00'}]
metadata: [author]
weights-file: pytorch_model.bin
left-out: [onnx/]
files: [tokenizer.json]
config: {eps: 1.0e-05, limit: .inf, act: 'no'}
tensors:
  embed: {dtype: float, shape: [5, 2]}
  'x\{0\}': {dtype: int64, shape: [], buffer: true}
  head: {tied: embed}
  _extra_state: {tensor: false}
entries:
  nets: {g: {$tensors: weights}, d: {$tensors: {w: {dtype: bool, shape: [1]}}}}
  ema: {$tensors: like-weights}
  args: {$object: argparse.Namespace, '$$1': 1, '$$$a': null}
  optimizers:
    - state: {'0': {step: 1, exp_avg: {$tensor: {dtype: float32, shape: [5]}}}}
      param_groups: [{params: [0]}]
)";
  CHECK(described_again(text) == text);
  CHECK(described_again(described_again(text, true)) == text);
  const Checkpoint checkpoint = open_bytes(text).checkpoint;
  CHECK(plain_entries(checkpoint, weights_of(checkpoint))["args"] ==
        Json{{"1", 1}, {"$a", nullptr}});
  CHECK(weights_of(checkpoint, {"nets/d"}).items.size() == 1);
  CHECK(read_config(checkpoint, "config.json")->at("eps") == 1e-5);
  CHECK(refusal_of([&] { read_config(checkpoint, "tokenizer.json"); }) == Contains("--recipe"));
}

TEST_CASE("a description that names no entry stands for any") {
  const std::string text = "version: 1\ntensors: {w: {dtype: fp16, shape: [1]}}\n";
  CHECK(weights_of(open_bytes(text).checkpoint, {"network"}).entry == "/");
  CHECK(weights_of(open_bytes(text + "entries: {epoch: 1}").checkpoint, {"network"}).items.size() ==
        1);
  CHECK(refusal_of([&] { weights_of(open_bytes(text + "weights: /").checkpoint, {"network"}); }) ==
        Contains("no entry network"));
}

TEST_CASE("the entry that a description names is found even if it has no tensor") {
  const Checkpoint checkpoint =
      open_bytes("version: 1\nweights: a\ntensors: {w: {tensor: false}}\n").checkpoint;
  CHECK(weights_of(checkpoint, {"a"}).items.size() == 1);
}

TEST_CASE("ties pair up, and may point forward") {
  CHECK(described_again(R"(version: 1
tensors:
  last: {tied: d.1}
  'd.{0..1}': {tied: 'e.{0..1}'}
  'e.{0..1}': {dtype: int8, shape: [2]}
)") == R"(version: 1
tensors:
  last: {dtype: int8, shape: [2]}
  d.0: {dtype: int8, shape: [2]}
  d.1: {tied: last}
  e.0: {tied: d.0}
  e.1: {tied: last}
)");
}

TEST_CASE("a mistake in a description is named, with its fix") {
  const auto with = [](const std::string& rows) {
    return refusal("version: 1\ntensors:\n  " + rows + "\n");
  };
  const std::string row = "w: {dtype: float32, shape: [1]}";
  CHECK(with("w: {dtype: flaot32, shape: [1]}") == Contains("did you mean float32?"));
  CHECK(with("w: {dtype: float32, shpae: [1]}") == Contains("did you mean shape?"));
  CHECK(with("w: {dtype: float32}") == Contains("w has no shape"));
  CHECK(with("w: {dtype: float32, shape: 3}") == Contains("must be a list"));
  CHECK(with("w: {dtype: float32, shape: [-1]}") == Contains("impossible shape"));
  CHECK(with("w: {dtype: float32, shape: [1.5]}") == Contains("impossible shape"));
  CHECK(with("w: {dtype: float32, shape: [1], buffer: 1}") == Contains("true or false"));
  CHECK(with("w: [1]") == Contains("must be a map"));
  CHECK(with(row + "\n  '{v,w}': {tied: w}") == Contains("w is described twice"));
  CHECK(with(row + "\n  v: {tied: W}") == Contains("the nearest name is w"));
  CHECK(with(row + "\n  v: {tied: w, dtype: int8, shape: [1]}") == Contains("differs"));
  CHECK(with(row + "\n  '{a,b,c}': {tied: '{w,w}'}") == Contains("as many"));
  CHECK(with("a: {tied: b}\n  b: {tied: a}") == Contains("lead to no dtype"));
  CHECK(with("'{0..1000}.{0..999}': {dtype: int8, shape: []}") == Contains("limit"));
  CHECK(with("'a{1..600000}': {tied: b1}\n  'b{1..600000}': {}") == Contains("limit"));
  CHECK(with("w: " + repeated("{shape: ", 1'000'001)) == Contains("limit of 1000000 tensors"));
  CHECK(with(row + "\nentrys: {}") == Contains("did you mean entries?"));
  CHECK(with(row + "\nformat: pytorch") == Contains("torch"));
  CHECK(with(row + "\nentries: {a: {$tenser: 1}}") == Contains("no marker"));
  CHECK(with(row + "\nweights: a\nentries: {a: 1}") == Contains("something else at a"));
  CHECK(with(row + "\nweights: /\nentries: {a: 1}") == Contains("no room"));
  CHECK(refusal("tensors: {}\n") == Contains("version: 1"));
  CHECK(refusal("version: 2\ntensors: {}\n") == Contains("no version 2"));
}

}  // namespace
}  // namespace regraft::samples
