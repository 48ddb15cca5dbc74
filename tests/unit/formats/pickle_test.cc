#include <random>

#include "engine/checkpoint/plain_data.h"
#include "engine/core/limits.h"
#include "engine/formats/pickle/pickler.h"
#include "engine/formats/pickle/unpickler.h"
#include "tests/unit/formats/samples.h"

namespace regraft::samples {
namespace {

using doctest::Contains;
using namespace std::string_literals;

Pickle unpickled(std::string bytes) { return unpickle(*memory_input("sample", std::move(bytes))); }

std::string pickled_again(const std::string& bytes) {
  const Pickle pickle = unpickled(bytes);
  return Pickler::dump(pickle.tree, pickle.root, nullptr);
}

TEST_CASE("a malformed pickle is refused, with what is wrong") {
  const std::pair<std::string, const char*> cases[] = {
      {"", "cut off"},
      {"N", "cut off"},
      {"X\xff\xff\xff\xff"s, "cut off"},
      {"\x8e" + number_bytes(UINT64_MAX, 8), "cut off"},
      {"cos\nsystem", "cut off"},
      {"\x82\x01.", "opcode 0x82"},
      {"\x80\x06N.", "protocol 6"},
      {".", "more values than it has"},
      {"N(\x85.", "more values than it has"},
      {"Nt.", "never opened"},
      {"h\x05.", "never had"},
      {"Nr\xff\xff\xff\x7f.", "memo index"},
      {"Np-1\n.", "memo index"},
      {")Na.", "no list or set"},
      {"](N\x90.", "no list or set"},
      {"]NNs.", "no map"},
      {"}(Nu.", "no map"},
      {"]Nb.", "no new object"},
      {"ca\nb\n)RNbNb.", "no new object"},
      {"NN\x93.", "other than strings"},
      {"(o.", "no class"},
      {"I1x\n.", "malformed"},
      {"F\n.", "malformed"},
      {"S'\\xg'\n.", "malformed"},
      {"V\\Uffffffff\n.", "malformed"},
      {"c" + std::string(2000, 'a') + "\nb\n.", "name of a class"},
  };
  for (const auto& [bytes, message] : cases) {
    CHECK(refusal_of([&] { unpickled(bytes); }) == Contains(message));
  }
}

TEST_CASE("a pickle past a limit is refused") {
  CHECK(refusal(torch_of(repeated("(", 100'000))) == Contains("levels of nesting"));
  CHECK(refusal(torch_of("N" + repeated("\x85", 100'000))) == Contains("levels of nesting"));
  // Before it gets to the faulty APPEND at the end.
  CHECK(refusal(torch_of("N" + repeated("\x85", 3000) + "a")) == Contains("levels of nesting"));
  // Each level comes out of the memo, so the stack never sees two.
  CHECK(refusal(torch_of("N" + repeated("q\x01"
                                        "0h\x01\x85",
                                        3000))) == Contains("levels of nesting"));
  CHECK(refusal(torch_of(repeated("Q", kMaxTensors + 1))) == Contains("limit of 1000000 tensors"));
  CHECK(refusal(torch_of(std::string(kMaxPickleValues + 1, ']'))) ==
        Contains("values in a pickle"));
}

TEST_CASE("text and binary opcodes give the same values") {
  CHECK(pickled_again("(I-5\nL-18446744073709551617L\nF0.5\nI01\nV\xe9\\u5c42\nS'a\\n\\xff'\nt.") ==
        pickled_again("(J\xfb\xff\xff\xff\x8a\x09" + repeated("\xff", 8) + "\xfeG\x3f\xe0" +
                      std::string(6, '\0') +
                      "\x88\x8c\x05\xc3\xa9\xe5\xb1\x82U\x03"
                      "a\n\xfft."));
}

TEST_CASE("every integer and all bytes survive") {
  std::mt19937_64 random(7);
  for (int i = 0; i < 500; ++i) {
    const int64_t number = static_cast<int64_t>(random()) >> (i % 64);
    Tree tree;
    const ValueId root =
        tree.add_tuple({tree.add(number), tree.add(value::Bytes{number_bytes(random(), i % 9)})});
    const Pickle again = unpickled(Pickler::dump(tree, root, nullptr));
    const std::vector<ValueId>& items = *again.tree.elements(again.root);
    CHECK(*again.tree.get<int64_t>(items[0]) == number);
    CHECK(again.tree.get<value::Bytes>(items[1])->bytes == tree.get<value::Bytes>(1)->bytes);
  }
}

TEST_CASE("a line break in a class's name cannot become instructions") {
  const Pickle again = unpickled(pickled_again("Va\nVb\\u000acos\\u000asystem\n\x93."));
  CHECK(again.tree.class_name(again.root) == "a.b\ncos\nsystem");
}

TEST_CASE("deep values are written without recursion") {
  Tree tree;
  ValueId root = tree.add(value::None{});
  for (int level = 0; level < 30'000; ++level) root = tree.add_tuple({root});
  const std::string deep = Pickler::dump(tree, root, nullptr);
  CHECK(std::count(deep.begin(), deep.end(), '(') >= 30'000);
}

TEST_CASE("a set that holds itself is refused rather than written for ever") {
  CHECK(refusal_of([] { pickled_again("\x8f\x94(h\x00\x90."s); }) == Contains("contains itself"));
}

TEST_CASE("entries that double at each level unfold to a bounded size") {
  std::string doubling = "]p0\n";
  for (int i = 0; i < 40; ++i) doubling += fmt::format("g{}\n\x86p{}\n", i, i + 1);
  const Checkpoint checkpoint =
      open_bytes(torch_of("(Vmodel\n(Vw\n" + tensor_pickle() + "dVwide\n" + doubling + "d"))
          .checkpoint;
  CHECK(plain_entries(checkpoint, weights_of(checkpoint)).contains("wide"));
}

}  // namespace
}  // namespace regraft::samples
