#include "engine/core/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <limits>
#include <unordered_map>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"

namespace regraft {
namespace {

// nlohmann's parser rejects NaN and Infinity. So each is replaced by `null` before parsing, and
// `null_values` has the real value of every `null`, in order.
struct StrictJson {
  std::string text;
  std::deque<Json> null_values;
};

StrictJson make_strict(std::string_view text) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::array<std::pair<std::string_view, Json>, 4> words = {
      {{"null", nullptr}, {"NaN", NAN}, {"Infinity", kInfinity}, {"-Infinity", -kInfinity}}};
  StrictJson strict;
  strict.text.reserve(text.size());
  bool in_string = false;
  while (!text.empty()) {
    const auto* word = in_string ? words.end() : std::ranges::find_if(words, [&](const auto& row) {
      return text.starts_with(row.first);
    });
    if (word != words.end()) {
      strict.text += "null";
      strict.null_values.push_back(word->second);
      text.remove_prefix(word->first.size());
      continue;
    }
    const std::string_view taken = text.substr(0, in_string && text[0] == '\\' ? 2 : 1);
    if (text[0] == '"') in_string = !in_string;
    strict.text += taken;
    text.remove_prefix(taken.size());
  }
  return strict;
}

// ordered_json's own parser takes quadratic time in the number of keys. This takes linear time.
class JsonBuilder final : public nlohmann::json_sax<Json> {
 public:
  JsonBuilder(StrictJson& strict, const std::string& path) : strict_(strict), path_(path) {}

  Json take() { return std::move(open_[0].values[0]); }

  bool null() override {
    add(std::move(strict_.null_values.front()));
    strict_.null_values.pop_front();
    return true;
  }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override {
    return value <= INT64_MAX ? add(static_cast<int64_t>(value)) : add(value);
  }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }
  bool end_array() override { return add(close().values); }

  bool end_object() override {
    Container members = close();
    Json::object_t object;
    object.reserve(members.keys.size());
    std::unordered_map<std::string_view, Json*> seen;
    for (size_t i = 0; i < members.keys.size(); ++i) {
      Json*& value = seen[members.keys[i]];
      if (value == nullptr) value = &object.emplace_back(members.keys[i], nullptr).second;
      *value = std::move(members.values[i]);
    }
    return add(std::move(object));
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::detail::exception& error) override {
    const auto before = std::string_view(strict_.text).substr(0, position - 1);
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    if (const size_t dash = cause.find(" - "); dash != std::string_view::npos) {
      cause.remove_prefix(dash + 3);
    }
    throw BadInput(fmt::format("{} is not valid JSON, at line {}: {}", path_,
                               std::ranges::count(before, '\n') + 1, cause.substr(0, 200)));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }
  bool open() {
    if (open_.size() > kMaxNesting) {
      throw BadInput(fmt::format("{} is nested over {} levels deep", path_, kMaxNesting));
    }
    open_.emplace_back();
    return true;
  }
  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  StrictJson& strict_;
  const std::string& path_;
  std::vector<Container> open_{1};
};

std::string float_repr(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

void append_json(std::string& out, const Json& value, int indent, size_t depth) {
  if (value.is_string()) {
    out += json_string(value.get_ref<const std::string&>());
  } else if (value.is_number_float()) {
    out += float_repr(value.get<double>());
  } else if (!value.is_structured() || value.empty()) {
    out += value.dump();
  } else {
    const auto break_line = [&](size_t level) {
      if (indent >= 0) out.append("\n").append(level * indent, ' ');
    };
    out += value.is_object() ? '{' : '[';
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (item != value.begin()) out += indent < 0 ? ", " : ",";
      break_line(depth + 1);
      if (value.is_object()) out += json_string(item.key()) + ": ";
      append_json(out, *item, indent, depth + 1);
    }
    break_line(depth);
    out += value.is_object() ? '}' : ']';
  }
}

}  // namespace

std::string json_string(std::string_view text) {
  return Json(text).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

Json parse_json(std::string_view text, const std::string& path) {
  StrictJson strict = make_strict(text);
  JsonBuilder builder(strict, path);
  Json::sax_parse(strict.text, &builder);
  return builder.take();
}

std::string dump_json(const Json& value, int indent) {
  std::string out;
  append_json(out, value, indent, 0);
  return out;
}

bool holds_float(const Json& value) {
  return value.is_structured() ? std::any_of(value.begin(), value.end(), holds_float)
                               : value.is_number_float();
}

}  // namespace regraft
