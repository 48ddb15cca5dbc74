#include "engine/formats/description/braces.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "engine/core/limits.h"

namespace regraft {
namespace {

struct BraceRange {
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 0;
  size_t width = 0;  // To pad with zeros to.
  bool letters = false;
};

// Text, a range, or a choice among sequences of pieces.
struct BracePiece {
  std::string text{};
  std::optional<BraceRange> range{};
  std::vector<std::vector<BracePiece>> choices{};
};
using BracePieces = std::vector<BracePiece>;

std::optional<int64_t> range_number(std::string_view text) {
  int32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (end != text.end() || text.empty()) return std::nullopt;
  // Far past any limit, which is how the user should hear of it.
  return error == std::errc::result_out_of_range ? int64_t{1} << 40 : number;
}

std::optional<BraceRange> parse_range(std::string_view text) {
  const size_t dots = text.find("..");
  if (dots == std::string_view::npos) return std::nullopt;
  const size_t more_dots = text.find("..", dots + 2);
  const std::string_view from = text.substr(0, dots);
  const std::string_view to = text.substr(dots + 2, more_dots - dots - 2);
  const auto step =
      more_dots == std::string_view::npos ? 1 : range_number(text.substr(more_dots + 2));
  const auto is_letter = [](std::string_view end) {
    return end.size() == 1 && (end[0] | 0x20) >= 'a' && (end[0] | 0x20) <= 'z';
  };
  const auto is_padded = [](std::string_view end) { return end.size() > 1 && end[0] == '0'; };

  BraceRange range{.letters = is_letter(from) && is_letter(to)};
  const auto first = range.letters ? from[0] : range_number(from);
  const auto last = range.letters ? to[0] : range_number(to);
  if (!first || !last || !step) return std::nullopt;
  if (is_padded(from) || is_padded(to)) range.width = std::max(from.size(), to.size());
  range.first = *first;
  range.step = std::max<int64_t>(std::abs(*step), 1) * (*last < *first ? -1 : 1);
  range.count = (*last - *first) / range.step + 1;
  return range;
}

class BraceParser {
 public:
  explicit BraceParser(std::string_view pattern) : pattern_(pattern), partner_(pattern.size()) {}

  // Pairs the braces, and each comma with the next of its group. False if they nest too deep.
  bool pair_up() {
    std::vector<std::vector<size_t>> open;  // A group's brace, and then its commas.
    for (size_t i = 0; i < pattern_.size(); ++i) {
      if (is_escape(i)) {
        ++i;
      } else if (pattern_[i] == '{') {
        if (open.size() == kMaxNesting) return false;
        open.push_back({i});
      } else if (!open.empty() && (pattern_[i] == ',' || pattern_[i] == '}')) {
        open.back().push_back(i);
        if (pattern_[i] == ',') continue;
        for (size_t j = 1; j < open.back().size(); ++j)
          partner_[open.back()[j - 1]] = open.back()[j];
        open.pop_back();
      }
    }
    return true;
  }

  BracePieces parse(size_t begin, size_t end) const {
    BracePieces pieces(1);
    for (size_t i = begin; i < end; ++i) {
      const size_t next = pattern_[i] == '{' ? partner_[i] : 0;
      const bool has_choices = next != 0 && pattern_[next] == ',';
      BracePiece group;
      if (next != 0 && !has_choices)
        group.range = parse_range(pattern_.substr(i + 1, next - i - 1));
      if (has_choices) {
        for (; pattern_[i] != '}'; i = partner_[i])
          group.choices.push_back(parse(i + 1, partner_[i]));
      } else if (group.range) {
        i = next;
      } else {
        pieces.back().text += pattern_[is_escape(i) ? ++i : i];
        continue;
      }
      pieces.push_back(std::move(group));
      pieces.emplace_back();
    }
    return pieces;
  }

 private:
  bool is_escape(size_t i) const {
    return pattern_[i] == '\\' && i + 1 < pattern_.size() &&
           std::string_view("{},\\").find(pattern_[i + 1]) != std::string_view::npos;
  }

  std::string_view pattern_;
  std::vector<size_t> partner_;
};

// In floating point, which cannot overflow.
double count_names(const BracePieces& pieces) {
  double product = 1;
  for (const BracePiece& piece : pieces) {
    double count = piece.range ? static_cast<double>(piece.range->count) : 0;
    for (const BracePieces& choice : piece.choices) count += count_names(choice);
    product *= std::max(count, 1.0);
  }
  return product;
}

std::vector<std::string> list_names(const BracePieces& pieces) {
  std::vector<std::string> names{""};
  for (const BracePiece& piece : pieces) {
    std::vector<std::string> endings;
    for (int64_t i = 0; piece.range && i < piece.range->count; ++i) {
      const int64_t number = piece.range->first + i * piece.range->step;
      endings.push_back(
          piece.range->letters
              ? std::string(1, static_cast<char>(number))
              : fmt::format("{:0{}}", number, std::max<size_t>(piece.range->width, 1)));
    }
    for (const BracePieces& choice : piece.choices) {
      std::ranges::move(list_names(choice), std::back_inserter(endings));
    }
    if (endings.size() <= 1) {
      for (std::string& name : names) name += endings.empty() ? piece.text : endings[0];
      continue;
    }
    std::vector<std::string> longer;
    longer.reserve(names.size() * endings.size());
    for (const std::string& name : names) {
      for (const std::string& ending : endings) longer.push_back(name + ending);
    }
    names = std::move(longer);
  }
  return names;
}

}  // namespace

std::optional<std::vector<std::string>> expand_braces(std::string_view pattern, int64_t most,
                                                      int64_t most_bytes) {
  BraceParser parser(pattern);
  if (!parser.pair_up()) return std::nullopt;
  const BracePieces pieces = parser.parse(0, pattern.size());
  const double count = count_names(pieces);
  if (count > static_cast<double>(most) ||
      count * static_cast<double>(pattern.size()) > static_cast<double>(most_bytes)) {
    return std::nullopt;
  }
  return list_names(pieces);
}

double count_expansions(std::string_view pattern) {
  if (pattern.find('{') == std::string_view::npos) return 1;
  BraceParser parser(pattern);
  return parser.pair_up() ? count_names(parser.parse(0, pattern.size())) : HUGE_VAL;
}

}  // namespace regraft
