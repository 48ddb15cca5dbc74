#include "engine/formats/gguf/fields.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/formats/bytes.h"

namespace regraft::gguf {
namespace {

struct ValueType {
  std::string_view name;
  int size_bytes = 0;
  char kind() const { return name.front(); }
};
// By their numbers.
constexpr auto kValueTypes = std::to_array<ValueType>({{"u8", 1},
                                                       {"i8", 1},
                                                       {"u16", 2},
                                                       {"i16", 2},
                                                       {"u32", 4},
                                                       {"i32", 4},
                                                       {"f32", 4},
                                                       {"bool", 1},
                                                       {"string"},
                                                       {"array"},
                                                       {"u64", 8},
                                                       {"i64", 8},
                                                       {"f64", 8}});
constexpr uint64_t kArrayType = 9;
// The largest tokenizers have under a million tokens and merges.
constexpr int64_t kMaxItems = 8'000'000;

bool fits_integer(const Json& value, const ValueType& type) {
  if (!value.is_number()) return false;
  const long double number = value.is_number_unsigned()  ? value.get<uint64_t>()
                             : value.is_number_integer() ? value.get<int64_t>()
                                                         : value.get<long double>();
  const bool is_signed = type.kind() == 'i';
  const long double end = std::ldexp(1.0L, (8 * type.size_bytes) - (is_signed ? 1 : 0));
  return number == std::trunc(number) && number < end && number >= (is_signed ? -end : 0);
}

bool append_item(std::string& out, const Json& value, const ValueType& type) {
  if (type.kind() == 's' && value.is_string()) {
    append_text(out, value.get_ref<const std::string&>());
  } else if (type.kind() == 'b' && value.is_boolean()) {
    out += static_cast<char>(value.get<bool>());
  } else if (type.name == "f64" && value.is_number()) {
    append_little_endian(out, std::bit_cast<uint64_t>(value.get<double>()), 8);
  } else if (type.name == "f32" && value.is_number()) {
    append_little_endian(out, std::bit_cast<uint32_t>(value.get<float>()), 4);
    return std::isinf(value.get<float>()) == std::isinf(value.get<double>());
  } else if ((type.kind() == 'u' || type.kind() == 'i') && fits_integer(value, type)) {
    append_little_endian(out, type.kind() == 'u' ? value.get<uint64_t>() : value.get<int64_t>(),
                         type.size_bytes);
  } else {
    return false;
  }
  return true;
}

}  // namespace

std::string_view HeaderReader::take(uint64_t size_bytes) {
  if (size_bytes > static_cast<uint64_t>(file_.size_bytes() - position_bytes_))
    fail_cut_off(file_.path(), "it ends inside its header");
  const int64_t end = position_bytes_ + static_cast<int64_t>(size_bytes);
  if (end > kMaxTextBytes) fail_past_limit(file_.path(), kMaxTextBytes, "bytes of header");
  if (const int64_t held = std::ssize(header_); end > held) {
    const int64_t wanted = std::max({end, held + (held / 2), int64_t{1} << 16});
    header_ += file_.read_string(held, std::min(wanted, file_.size_bytes()) - held);
  }
  return std::string_view(header_).substr(std::exchange(position_bytes_, end), size_bytes);
}

uint64_t HeaderReader::number(int size_bytes) { return little_endian(take(size_bytes)); }

std::string HeaderReader::bytes_since(int64_t start_bytes) const {
  return header_.substr(start_bytes, position_bytes_ - start_bytes);
}

std::pair<std::string, Json> HeaderReader::value() {
  uint64_t type = number(4);
  const bool is_list = type == kArrayType;
  if (is_list) type = number(4);
  if (type >= kValueTypes.size() || type == kArrayType)
    fail_damaged(file_.path(), "a key has an unknown type, or is a list of lists");
  const std::string name(kValueTypes[type].name);
  if (!is_list) return {name, item(type)};
  const uint64_t count = number(8);
  if (count > static_cast<uint64_t>(kMaxItems - items_))
    fail_past_limit(file_.path(), kMaxItems, "items in its metadata");
  items_ += static_cast<int64_t>(count);
  Json items = Json::array();
  for (uint64_t i = 0; i < count; ++i) items.push_back(item(type));
  return {"[" + name + "]", std::move(items)};
}

Json HeaderReader::item(uint64_t type) {
  const ValueType& row = kValueTypes[type];
  if (row.kind() == 's') return text();
  const uint64_t bits = number(row.size_bytes);
  if (row.name == "f32") return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (row.name == "f64") return std::bit_cast<double>(bits);
  if (row.kind() == 'b') return bits != 0;
  if (row.kind() == 'u') return bits;
  const int unused = 64 - (8 * row.size_bytes);
  return static_cast<int64_t>(bits << unused) >> unused;
}

void append_text(std::string& out, std::string_view text) {
  append_little_endian(out, text.size(), 8);
  out += text;
}

std::string usual_type(const std::string& key, const Json& value) {
  if (value.is_array()) {
    if (std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_number_integer)))
      return "[i32]";
    return value[0].is_number() ? "[f32]" : value[0].is_boolean() ? "[bool]" : "[string]";
  }
  static const RE2 fractions("(factor|epsilon|freq_base|[._]scale|softcapping)$");
  if (value.is_number_integer() && !RE2::PartialMatch(key, fractions))
    return value < 0 ? "i32" : "u32";
  return value.is_number() ? "f32" : value.is_boolean() ? "bool" : "string";
}

std::string value_bytes(const std::string& key, const Json& value, std::string_view type) {
  // llama.cpp takes some sizes as one number or as one for each layer, so only the items' type
  // stays.
  if (type.starts_with('[')) type = type.substr(1, type.size() - 2);
  const auto* row = std::ranges::find(kValueTypes, type, &ValueType::name);
  if (row == kValueTypes.end())
    throw BadInput(fmt::format("{} has the unknown type {}", key, type));
  std::string out;
  if (value.is_array()) append_little_endian(out, kArrayType, 4);
  append_little_endian(out, row - kValueTypes.begin(), 4);
  if (value.is_array()) append_little_endian(out, value.size(), 8);
  for (const Json& item :
       value.is_array() ? std::span(value.get_ref<const Json::array_t&>()) : std::span(&value, 1)) {
    if (append_item(out, item, *row)) continue;
    throw BadInput(fmt::format("the GGUF key {} is of type {}, and cannot hold {:.80}", key, type,
                               dump_json(item)),
                   "give it a number, a boolean or a text of that type, or a list of those");
  }
  return out;
}

std::optional<int64_t> alignment_bytes(const Json& metadata) {
  const Json value = metadata.value(kAlignmentKey, Json(32));
  const bool is_valid = value.is_number_integer() && value > 0 && value <= (1 << 30) &&
                        std::has_single_bit(value.get<uint64_t>());
  return is_valid ? std::optional(value.get<int64_t>()) : std::nullopt;
}

std::string stem_of(const std::string& file_name) {
  static const RE2 ending(R"((?i)(-\d{5}-of-\d{5})?\.gguf$)");
  std::string stem = file_name;
  RE2::Replace(&stem, ending, "");
  return stem;
}

std::string part_name(const std::string& stem, int64_t index, int64_t count) {
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, index + 1, count);
}

}  // namespace regraft::gguf
