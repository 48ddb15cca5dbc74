#include "rules/syntax/operators.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <compare>

#include "engine/core/checked.h"
#include "engine/core/text.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

int64_t reject_overflow(std::optional<int64_t> result) {
  if (!result) reject("a whole number here grows past 64 bits");
  return *result;
}

int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = reject_overflow(checked_mul(result, base));
    if (exponent > 1) base = reject_overflow(checked_mul(base, base));
  }
  return result;
}

Json calculate_integer(std::string_view symbol, int64_t a, int64_t b) {
  if (symbol == "+") return reject_overflow(checked_add(a, b));
  if (symbol == "-") return reject_overflow(checked_subtract(a, b));
  if (symbol == "*") return reject_overflow(checked_mul(a, b));
  if (symbol == "**") return integer_power(a, b);
  if (symbol == "//") return reject_overflow(floor_divide(a, b));
  if (symbol == "%") return reject_overflow(floor_remainder(a, b));
  if (symbol == "&") return a & b;
  if (symbol == "|") return a | b;
  if (b < 0) reject("a shift cannot be negative");
  return reject_overflow(symbol == "<<" ? shift_left(a, b) : shift_right(a, b));
}

double calculate_float(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "/") return a / b;
  if (symbol == "**") return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return symbol == "%" ? remainder : std::round((a - remainder) / b);
}

bool is_sequence(const Operand& operand) {
  return operand.data().is_array() || (operand.data().is_string() && !operand.as_number());
}

void append(Json& sequence, const Json& more) {
  if (sequence.is_array()) {
    sequence.insert(sequence.end(), more.begin(), more.end());
  } else {
    sequence.get_ref<std::string&>() += more.get_ref<const std::string&>();
  }
}

Operand repeated(const Json& sequence, int64_t times) {
  check_size(sequence, std::max<int64_t>(times, 0));
  Json result(sequence.type());
  if (result == sequence) return Operand(std::move(result));
  for (int64_t i = 0; i < times; ++i) append(result, sequence);
  return Operand(std::move(result));
}

// Captured digits compare with a number as a number, and with text as text.
std::partial_ordering order_of(const Operand& left, const Operand& right) {
  const std::optional<Json> a = left.as_number();
  const std::optional<Json> b = right.as_number();
  const Json& x = a && b ? *a : left.data();
  const Json& y = a && b ? *b : right.data();
  if (x == y) return std::partial_ordering::equivalent;
  if (!(a && b) && x.type() != y.type()) return std::partial_ordering::unordered;
  if (x < y) return std::partial_ordering::less;
  // A NaN is neither less nor greater.
  return y < x ? std::partial_ordering::greater : std::partial_ordering::unordered;
}

bool contains_operand(const Operand& container, const Operand& wanted) {
  const Json& data = container.data();
  if (data.is_object()) return container.member(text_of(wanted.data())).has_value();
  if (data.is_string() && wanted.data().is_string()) {
    return data.get_ref<const std::string&>().find(text_of(wanted.data())) != std::string::npos;
  }
  if (!data.is_array()) {
    reject(fmt::format("cannot look for {} in {}", quote(wanted.data()), quote(data)));
  }
  if (wanted.data().is_string() && !wanted.as_number()) {
    return container.find_text(text_of(wanted.data())) != nullptr;
  }
  return std::any_of(data.begin(), data.end(), [&](const Json& item) {
    return std::is_eq(order_of(wanted, container.part(item)));
  });
}

std::string absent_key_help(const Operand& table, std::string_view name, const std::string& key) {
  // The lookup may fail for every tensor, and searching a large table each time would take minutes.
  constexpr size_t kMaxKeysSearched = 256;
  if (table.data().empty()) {
    if (name == "config") return "the table is empty, as a config is if its file is not there";
    return "the table is empty; get(table, key, default) gives a default";
  }
  if (table.data().size() > kMaxKeysSearched) return "add it, or use get(table, key, default)";
  return spelling_help(key, items_of(table).get<std::vector<std::string>>());
}

Operand picked_items(const Operand& container, const Json& keys, std::string_view name) {
  Json items = Json::array();
  for (const Json& key : keys) {
    const Operand item = item_of(container, listed_index(key), name);
    check_size(item.data(), std::ssize(keys));
    items.push_back(item.data());
  }
  return Operand(std::move(items));
}

}  // namespace

Operand calculate(std::string_view symbol, const Operand& left, const Operand& right) {
  if (symbol == "@") reject("@ multiplies tensors, not numbers", "use *");
  const bool has_sequence = is_sequence(left) || is_sequence(right);
  if (symbol == "+" && has_sequence) {
    if (left.data().type() != right.data().type()) {
      reject(fmt::format("cannot add {} and {}", quote(left.data()), quote(right.data())),
             "convert one of them with str(...) or int(...)");
    }
    Json joined = left.data();
    append(joined, right.data());
    check_size(joined);
    return Operand(std::move(joined));
  }
  if (symbol == "*" && has_sequence && !left.is_capture() && !right.is_capture()) {
    return is_sequence(left) ? repeated(left.data(), right.integer())
                             : repeated(right.data(), left.integer());
  }
  if (symbol == "&" || symbol == "|" || symbol == "<<" || symbol == ">>")
    return Operand(calculate_integer(symbol, left.integer(), right.integer()));
  const Json a = left.number();
  const Json b = right.number();
  if (b == 0 && (symbol == "/" || symbol == "//" || symbol == "%")) reject("division by zero");
  if (a.is_number_float() || b.is_number_float() || symbol == "/" || (symbol == "**" && b < 0)) {
    return Operand(calculate_float(symbol, a.get<double>(), b.get<double>()));
  }
  return Operand(calculate_integer(symbol, a.get<int64_t>(), b.get<int64_t>()));
}

bool compare(std::string_view symbol, const Operand& left, const Operand& right) {
  if (symbol == "in" || symbol == "not") return contains_operand(right, left) == (symbol == "in");
  const std::partial_ordering order = order_of(left, right);
  if (symbol == "==" || symbol == "!=") return std::is_eq(order) == (symbol == "==");
  if (!(left.as_number() && right.as_number()) && left.data().type() != right.data().type()) {
    reject(fmt::format("cannot order {} and {}", quote(left.data()), quote(right.data())));
  }
  if (symbol == "<") return std::is_lt(order);
  if (symbol == "<=") return std::is_lteq(order);
  return symbol == ">" ? std::is_gt(order) : std::is_gteq(order);
}

Json items_of(const Operand& container) {
  const Json& data = container.data();
  if (data.is_array()) return data;
  Json items = Json::array();
  if (data.is_object()) {
    for (const auto& item : data.items()) items.push_back(item.key());
    return items;
  }
  if (!data.is_string()) reject(fmt::format("expected a list or a string, not {}", quote(data)));
  for (const char byte : data.get_ref<const std::string&>()) {
    const bool continues_character = (byte & 0xC0) == 0x80 && !items.empty();
    if (!continues_character) items.push_back("");
    items.back().get_ref<std::string&>() += byte;
  }
  return items;
}

Operand listed_index(const Json& item) {
  // NumPy would read these as a mask, and Python as 0 and 1.
  if (item.is_boolean()) reject("a list of indices cannot hold true or false", "list the indices");
  return item.is_string() ? Operand::of_capture(text_of(item)) : Operand(item);
}

std::optional<Operand> find_item(const Operand& container, const Operand& key) {
  if (key.data().is_array()) reject("get() takes one key, not a list", "write table[keys]");
  const Json& data = container.data();
  if (data.is_object()) return container.member(text_of(key.data()));
  if (!key.as_number() || !(data.is_array() || data.is_string())) return std::nullopt;
  const Operand list = data.is_array() ? container : Operand(items_of(container));
  const auto length = static_cast<int64_t>(list.data().size());
  const int64_t index = key.integer();
  if (index < -length || index >= length) return std::nullopt;
  return list.part(list.data()[index < 0 ? index + length : index]);
}

Operand item_of(const Operand& container, const Operand& key, std::string_view name) {
  if (key.data().is_array()) return picked_items(container, key.data(), name);
  if (std::optional<Operand> item = find_item(container, key)) return *item;
  if (!container.data().is_object()) {
    reject(fmt::format("{} has no item {}", quote(container.data()), quote(key.data())));
  }
  reject(fmt::format("there is no key {} here", quote(key.data())),
         absent_key_help(container, name, text_of(key.data())));
}

SliceRange resolve_slice(const Json& bounds, int64_t length) {
  const int64_t asked = bounds[2].is_null() ? 1 : bounds[2].get<int64_t>();
  if (asked == 0) reject("the step of a slice cannot be 0");
  const int64_t step = std::clamp(asked, -length - 1, length + 1);
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + length;
  const auto bound = [&](const Json& given, int64_t fallback) {
    if (given.is_null()) return fallback;
    const auto index = given.get<int64_t>();
    return std::clamp(index < 0 ? index + length : index, low, high);
  };
  const int64_t start = bound(bounds[0], step > 0 ? low : high);
  const int64_t stop = bound(bounds[1], step > 0 ? high : low);
  const int64_t distance = step > 0 ? stop - start : start - stop;
  return {start, distance > 0 ? ((distance - 1) / std::abs(step)) + 1 : 0, step};
}

Operand slice_of(const Operand& sequence, const Json& bounds) {
  if (sequence.data().is_object()) reject("a dict cannot be sliced");
  const Json items = items_of(sequence);
  const SliceRange range = resolve_slice(bounds, static_cast<int64_t>(items.size()));
  Json result(sequence.data().type());
  for (int64_t i = 0; i < range.count; ++i) {
    const Json& item = items[range.start + (i * range.step)];
    append(result, result.is_array() ? Json::array({item}) : item);
  }
  return Operand(std::move(result));
}

}  // namespace regraft
