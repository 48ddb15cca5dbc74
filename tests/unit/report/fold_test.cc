#include "engine/report/fold.h"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "engine/core/text.h"

namespace regraft {
namespace {

using NameList = std::vector<std::string>;

// As a shell does, for patterns without escapes.
NameList shell_expand(const std::string& pattern) {
  const size_t open = pattern.find('{');
  if (open == std::string::npos) return {pattern};
  NameList choices(1);
  size_t close = open + 1;
  for (int depth = 0; depth > 0 || pattern[close] != '}'; ++close) {
    const char c = pattern[close];
    depth += (c == '{' ? 1 : 0) - (c == '}' ? 1 : 0);
    if (c == ',' && depth == 0) {
      choices.emplace_back();
    } else {
      choices.back() += c;
    }
  }
  if (choices.size() == 1) {
    const NameList ends = split(choices[0], '.');
    const int first = std::stoi(ends[0]);
    const int last = std::stoi(ends[2]);
    const int step = (ends.size() > 3 ? std::stoi(ends[4]) : 1) * (first <= last ? 1 : -1);
    const auto padding = [](const std::string& end) { return end[0] == '0' ? end.size() : 1; };
    choices.clear();
    for (int i = first; i != last + step; i += step) {
      choices.push_back(fmt::format("{:0{}}", i, std::max(padding(ends[0]), padding(ends[2]))));
    }
  }
  NameList names;
  for (const std::string& choice : choices) {
    for (std::string& name :
         shell_expand(pattern.substr(0, open) + choice + pattern.substr(close + 1))) {
      names.push_back(std::move(name));
    }
  }
  return names;
}

TEST_CASE("numbers fold into ranges, with their gaps, steps and padding") {
  const auto refolded = [](const std::string& pattern) {
    return folded_names(shell_expand(pattern), 9);
  };
  for (const char* pattern : {"l.{0..11}.e.{0..63}.w", "l.{0..10..2}.w", "l.{{0..3},7}.w",
                              "l{08..11}", "l.{0..2}.{q,k,v}_proj.{weight,bias}"}) {
    CHECK(refolded(pattern) == pattern);
  }
  CHECK(refolded("l.{0,1,10,2,3,4,5,6,7,8,9}.w") == "l.{0..10}.w");
  CHECK(folded_names(shell_expand("l.{3..0}.w"), 9, Folding::in_order) == "l.{3..0}.w");
  CHECK(folded_names({"a{0..2}", "b", "c"}, 1) == "a\\{0..2\\} and 2 more");
}

TEST_CASE("folded exactly, names expand in their own order") {
  std::mt19937 random(7);
  NameList names = shell_expand("{a,b}.{0..2}.{q,k}");
  CHECK(folded_names(shell_expand("l.{3..0}.w"), 9, Folding::exact) == "l.{3..0}.w");
  for (int round = 0; round < 200; ++round) {
    NameList expanded;
    for (const std::string& pattern : split(folded_names(names, 99, Folding::exact), ' ')) {
      const NameList more = shell_expand(pattern.substr(0, pattern.find_last_not_of(',') + 1));
      expanded.insert(expanded.end(), more.begin(), more.end());
    }
    CHECK(expanded == names);
    std::swap(names[random() % names.size()], names[random() % names.size()]);
  }
}

TEST_CASE("folded pairs expand to exactly the pairs given") {
  std::mt19937 random(7);
  const NameList words = {"q_proj", "k_proj", "bias", "running_mean", "running_var", "fc1"};
  for (int round = 0; round < 200; ++round) {
    const auto gaps = random() % 8 + 2;
    std::vector<NamePair> pairs;
    NameList expected;
    for (int layer = 0; layer < 12; ++layer) {
      for (int expert = 0; expert < 3; ++expert) {
        for (const std::string& word : words) {
          if (round % 3 != 0 && random() % gaps == 0) continue;
          const int moved = round % 2 == 0 ? 11 - layer : layer * 2;
          pairs.push_back({.left = fmt::format("a.{}.e{}.{}", layer, expert, word),
                           .right = fmt::format("b.{:02}.x.{}.{}", moved, expert, word)});
          expected.push_back(pairs.back().left + " " + pairs.back().right);
        }
      }
    }
    NameList expanded;
    for (const NamePair& pair : fold_pairs(pairs, Folding::numbers_and_words)) {
      const NameList left = shell_expand(pair.left);
      const NameList right = shell_expand(pair.right);
      REQUIRE(left.size() == right.size());
      CHECK(std::ssize(left) == pair.count);
      for (size_t i = 0; i < left.size(); ++i) expanded.push_back(left[i] + " " + right[i]);
    }
    std::ranges::sort(expected);
    std::ranges::sort(expanded);
    CHECK(expanded == expected);
  }
}

}  // namespace
}  // namespace regraft
