#include "rules/syntax/operand.h"

#include <fmt/format.h>

#include <charconv>

#include "engine/core/checked.h"
#include "engine/core/limits.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

int64_t count_items(const Json& data, int depth) {
  if (depth > kMaxNesting) {
    reject_recipe(fmt::format("this value is nested more than {} deep", kMaxNesting));
  }
  if (data.is_string()) return static_cast<int64_t>(data.get_ref<const std::string&>().size());
  if (!data.is_structured()) return 1;
  int64_t count = 0;
  for (const Json& item : data) count += std::max<int64_t>(1, count_items(item, depth + 1));
  return count;
}

template <class Number>
std::optional<Number> parse_exactly(std::string_view text, auto... base) {
  Number number = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), number, base...);
  return error == std::errc() && stop == text.end() ? std::optional(number) : std::nullopt;
}

}  // namespace

Operand Operand::of_tensor(Expr tensor) {
  Operand operand{Json()};
  operand.tensor_ = tensor;
  return operand;
}

Operand Operand::of_capture(std::string_view text) {
  Operand operand{Json(text)};
  operand.is_capture_ = true;
  return operand;
}

Operand Operand::part(const Json& inner) const {
  Operand operand = *this;
  operand.data_ = &inner;
  operand.values_read_ = nullptr;
  return operand;
}

void Operand::record_reads(ValuesRead& values_read, const std::string& path) {
  values_read_ = &values_read;
  path_ = path;
  values_read.try_emplace(path, *data_);
}

std::optional<Operand> Operand::member(const std::string& key) const {
  const Json* found = data_->is_object() ? find_text(key) : nullptr;
  Operand inner = found ? part(*found) : Operand(nullptr);
  if (values_read_) inner.record_reads(*values_read_, path_ + "/" + key);
  return found ? std::optional(inner) : std::nullopt;
}

const Json* Operand::find_text(const std::string& text) const {
  const auto [entry, is_new] = root_->indexes.try_emplace(data_);
  auto& index = entry->second;
  for (auto item = data_->begin(); is_new && item != data_->end(); ++item) {
    if (data_->is_object()) {
      index.emplace(item.key(), &*item);
    } else if (item->is_string()) {
      index.emplace(item->get_ref<const std::string&>(), &*item);
    }
  }
  const auto found = index.find(text);
  return found == index.end() ? nullptr : found->second;
}

std::optional<Json> Operand::as_number() const {
  if (data_->is_number_float()) return std::optional<Json>(std::in_place, *data_);
  std::optional<int64_t> whole;
  if (data_->is_number_unsigned() && data_->get<uint64_t>() > INT64_MAX) {
    return std::optional<Json>(std::in_place, data_->get<double>());
  }
  if (data_->is_number()) whole = data_->get<int64_t>();
  if (data_->is_boolean()) whole = data_->get<bool>() ? 1 : 0;
  if (is_capture_) whole = parse_digits(data_->get_ref<const std::string&>());
  if (!whole) return std::nullopt;
  return std::optional<Json>(std::in_place, *whole);
}

Json Operand::number() const {
  if (std::optional<Json> number = as_number()) return *number;
  reject(fmt::format("expected a number, not {}", tensor_ ? "a tensor" : quote(*data_)));
}

int64_t Operand::integer() const {
  const Json value = number();
  if (value.is_number_float()) {
    reject(fmt::format("expected a whole number, not {}", quote(value)),
           "divide with //, or use int(...)");
  }
  return value.get<int64_t>();
}

bool Operand::truth() const {
  if (tensor_)
    reject("a tensor is neither true nor false",
           "for its elements write where(c, a, b), & or |; else ask about its .shape");
  if (data_->is_string()) return !data_->get_ref<const std::string&>().empty();
  if (data_->is_structured() || data_->is_null()) return !data_->empty();
  return number() != 0;
}

std::optional<int64_t> parse_digits(std::string_view text, int base) {
  return parse_exactly<int64_t>(text, base);
}
std::optional<double> parse_float(std::string_view text) { return parse_exactly<double>(text); }

std::string text_of(const Json& data) {
  if (data.is_string()) return data.get<std::string>();
  if (data.type() == Json::value_t::number_integer) return std::to_string(data.get<int64_t>());
  return dump_json(data);
}

std::string quote(const Json& data) {
  constexpr size_t kMaxQuoteBytes = 80;
  const std::string text = dump_json(data);
  return text.size() > kMaxQuoteBytes ? text.substr(0, kMaxQuoteBytes) + "..." : text;
}

void check_size(const Json& data, int64_t times) {
  if (checked_mul(count_items(data, 0), times).value_or(INT64_MAX) > kMaxListItems) {
    reject_recipe(
        fmt::format("this value would hold more than {} items or characters", kMaxListItems));
  }
}

}  // namespace regraft
