#include "engine/core/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/split.hpp>
#include <charconv>
#include <cmath>

namespace regraft {
namespace {

// Takes the leading digits off `text`, and returns them without leading zeros.
std::string_view take_number(std::string_view& text) {
  const size_t end = std::min(text.find_first_not_of("0123456789"), text.size());
  const size_t start = std::min(text.find_first_not_of('0'), end);
  const std::string_view digits = text.substr(start, end - start);
  text.remove_prefix(end);
  return digits;
}

}  // namespace

bool natural_less(std::string_view a, std::string_view b) {
  std::string_view left = a;
  std::string_view right = b;
  while (!left.empty() && !right.empty()) {
    if (is_digit(left[0]) && is_digit(right[0])) {
      const std::string_view x = take_number(left);
      const std::string_view y = take_number(right);
      if (x != y) return x.size() != y.size() ? x.size() < y.size() : x < y;
    } else if (left[0] != right[0]) {
      return left.substr(0, 1) < right.substr(0, 1);
    } else {
      left.remove_prefix(1);
      right.remove_prefix(1);
    }
  }
  // "01" and "1" are the same number, so break the tie by comparing the text.
  return left.empty() && right.empty() ? a < b : left.empty();
}

std::string lower_case(std::string_view text) {
  return boost::to_lower_copy(std::string(text), std::locale::classic());
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  boost::split(parts, text, [&](char c) { return c == separator; });
  return parts;
}

std::string path_in(const std::string& outer, const std::string& name) {
  return outer.empty() ? name : outer + "/" + name;
}

std::string escape_braces(std::string_view name) {
  std::string pattern;
  for (const char c : name) {
    if (c == '{' || c == '}' || c == '\\') pattern += '\\';
    pattern += c;
  }
  return pattern;
}

std::string list_text(std::span<const std::string> items, size_t most) {
  if (items.size() <= most) return fmt::format("{}", fmt::join(items, ", "));
  return fmt::format("{} and {} more", fmt::join(items.first(most), ", "), items.size() - most);
}

std::string counted(int64_t count, std::string_view noun) {
  if (count == 1) return fmt::format("1 {}", noun);
  if (noun.ends_with("ry")) return fmt::format("{} {}ies", count, noun.substr(0, noun.size() - 1));
  if (noun.ends_with("is")) return fmt::format("{} {}es", count, noun.substr(0, noun.size() - 2));
  return fmt::format("{} {}s", count, noun);
}

std::optional<int64_t> parse_size_bytes(std::string_view text) {
  if (text.empty() || !is_digit(text[0])) return std::nullopt;
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;

  std::string unit = lower_case(text.substr(end - text.data()));
  std::erase(unit, ' ');
  if (unit.ends_with('b')) unit.pop_back();
  if (unit.empty() && number != std::floor(number)) return std::nullopt;
  if (!unit.empty()) {
    const size_t power = std::string_view("kmgtp").find(unit[0]);
    const bool binary = unit.substr(1) == "i";
    if (power == std::string_view::npos || (unit.size() > 1 && !binary)) return std::nullopt;
    number *= std::pow(binary ? 1024 : 1000, power + 1);
  }
  if (number >= 0x1p63) return std::nullopt;
  return std::llround(number);
}

std::string size_text(int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  double number = static_cast<double>(bytes) / 1000;
  size_t power = 0;
  for (; number >= 999.5; ++power) number /= 1000;
  return fmt::format("{:.{}f} {}B", number, number < 99.95 ? 1 : 0, "kMGTPE"[power]);
}

std::string hash_text(std::string_view content) {
  const XXH128_hash_t hash = XXH3_128bits(content.data(), content.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

uint64_t hash_number(std::string_view content, uint64_t seed) {
  return XXH3_64bits_withSeed(content.data(), content.size(), seed);
}

}  // namespace regraft
