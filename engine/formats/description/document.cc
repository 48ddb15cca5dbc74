#include "engine/formats/description/document.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/description/description.h"

namespace regraft {
namespace {

constexpr size_t kLineWidth = 100;

std::string yaml_scalar(const Json& value) {
  if (value.is_string()) return yaml_string(value.get_ref<const std::string&>());
  if (!value.is_number_float()) return value.dump();
  const auto number = value.get<double>();
  if (std::isnan(number)) return ".nan";
  if (std::isinf(number)) return number > 0 ? ".inf" : "-.inf";
  // YAML 1.1, which PyYAML follows, takes 1e-05 for a string.
  std::string text = dump_json(value);
  if (text.find('.') == std::string::npos) text.insert(text.find('e'), ".0");
  return text;
}

Yaml yaml_of(const Json& value, const Span& span) {
  Yaml node{.kind = Yaml::Kind::scalar, .quoted = value.is_string(), .span = span};
  if (value.is_structured()) {
    node.kind = value.is_object() ? Yaml::Kind::map : Yaml::Kind::list;
    node.items.reserve(value.size());
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (value.is_object()) node.keys.push_back(yaml_of(item.key(), span));
      node.items.push_back(yaml_of(*item, span));
    }
  } else {
    if (value.is_null()) node.kind = Yaml::Kind::null;
    node.text = value.is_string() ? value.get<std::string>() : yaml_scalar(value);
  }
  return node;
}

class DocumentPrinter {
 public:
  explicit DocumentPrinter(bool as_json) : as_json_(as_json) {}

  // Each member on a line of its own, without the JSON brackets around them.
  void print_members(const Json& value, size_t indent, bool are_tensors) {
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (as_json_ && item != value.begin()) out.insert(out.size() - 1, ",");
      out.append(indent, ' ');
      if (value.is_object()) {
        out += block_key(item.key(), indent);
      } else if (!as_json_) {
        out += '-';
      }
      const bool holds_tensors =
          value.is_object() && indent <= (as_json_ ? 2U : 0U) && item.key() == "tensors";
      const bool is_table = value.is_object() && item.key() == description::kTensors;
      if (value.is_object() || !as_json_) out += ' ';
      if (are_tensors || (!holds_tensors && fits_a_line(*item, indent)) || item->empty()) {
        out += flow(*item) + '\n';
      } else {
        print_block(*item, indent, holds_tensors || is_table);
      }
    }
  }

  std::string flow(const Json& value) const {
    if (!value.is_structured()) return as_json_ ? dump_json(value) : yaml_scalar(value);
    std::string text(1, value.is_object() ? '{' : '[');
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (item != value.begin()) text += ", ";
      if (value.is_object()) text += key_text(item.key()) + ": ";
      text += flow(*item);
    }
    return text + (value.is_object() ? '}' : ']');
  }

  std::string out;

 private:
  void print_block(const Json& value, size_t indent, bool are_tensors) {
    if (as_json_) {
      out += value.is_object() ? "{\n" : "[\n";
      print_members(value, indent + 2, are_tensors);
      out.append(indent, ' ').append(value.is_object() ? "}\n" : "]\n");
      return;
    }
    // The first member of a list's item goes on the line of its dash.
    const bool after_dash = out.ends_with("- ");
    if (!after_dash) out.back() = '\n';
    const size_t start = out.size();
    print_members(value, indent + 2, are_tensors);
    if (after_dash) out.erase(start, indent + 2);
  }

  // Lists of scalars stay on one line however long, and so does one parameter's optimizer state.
  bool fits_a_line(const Json& value, size_t indent) const {
    constexpr size_t kFewTensors = 4;
    if (!value.is_structured()) return true;
    if (value.is_array() && std::ranges::none_of(value, &Json::is_structured)) return true;
    if (value.size() > kLineWidth / 4) return false;
    const auto table = value.find(description::kTensors);
    if (table != value.end()) return table->size() <= kFewTensors;
    if (value.size() <= kFewTensors &&
        std::ranges::any_of(value,
                            [](const Json& item) { return item.contains(description::kTensor); }) &&
        std::ranges::all_of(value, [](const Json& item) {
          return !item.is_structured() || item.contains(description::kTensor);
        })) {
      return true;
    }
    return std::ranges::all_of(value,
                               [&](const Json& item) { return fits_a_line(item, indent); }) &&
           indent + flow(value).size() < kLineWidth - 20;
  }

  std::string key_text(const std::string& key) const {
    if (as_json_) return json_string(key);
    const bool is_marker = key == description::kTensor || key == description::kTensors ||
                           key == description::kObject || key == description::kOmitted;
    return is_marker ? key : yaml_string(key);
  }

  std::string block_key(const std::string& key, size_t indent) const {
    constexpr size_t kMaxSimpleKeyBytes = 1000;  // YAML's rule: a longer one needs a `?`.
    const std::string text = key_text(key);
    if (as_json_ || text.size() < kMaxSimpleKeyBytes) return text + ':';
    return fmt::format("? {}\n{}:", text, std::string(indent, ' '));
  }

  bool as_json_;
};

}  // namespace

Yaml parse_document(const std::shared_ptr<const TextFile>& file) {
  // JSON is not quite YAML: escaped surrogates and NaN differ. Its own parser is faster, too.
  const std::string& text = file->text;
  const size_t brace = text.find_first_not_of(" \t\n");
  const size_t quote = text.find_first_not_of(" \t\n", brace + 1);
  if (quote != std::string::npos && text[brace] == '{' && text[quote] == '"') {
    return yaml_of(parse_json(text, file->path), {.file = file});
  }
  return parse_yaml(file, Code::bad_input);
}

std::string print_document(const Json& document, bool as_json) {
  DocumentPrinter printer(as_json);
  printer.print_members(document, as_json ? 2 : 0, false);
  return as_json ? "{\n" + printer.out + "}\n" : printer.out;
}

std::string print_line(const Json& value, bool as_json) {
  return DocumentPrinter(as_json).flow(value);
}

void fail_at(const Yaml& node, std::string message, std::string help) {
  throw BadInput(Diagnostic{.code = Code::bad_input,
                            .message = std::move(message),
                            .span = node.span,
                            .help = std::move(help)});
}

const Yaml& expect_kind(const Yaml& node, Yaml::Kind kind, std::string_view what) {
  if (node.kind == kind) return node;
  const char* wanted = kind == Yaml::Kind::map    ? "a map"
                       : kind == Yaml::Kind::list ? "a list"
                                                  : "text";
  fail_at(node, fmt::format("{} must be {}", what, wanted));
}

const std::string& expect_text(const Yaml& node, std::string_view what) {
  return expect_kind(node, Yaml::Kind::scalar, what).text;
}

bool expect_flag(const Yaml& node, std::string_view what) {
  const Json flag = to_json(node);
  if (!flag.is_boolean()) fail_at(node, fmt::format("{} must be true or false", what));
  return flag.get<bool>();
}

void expect_keys(const Yaml& map, std::span<const std::string_view> known, std::string_view what) {
  for (const Yaml& key : expect_kind(map, Yaml::Kind::map, what).keys) {
    if (std::ranges::find(known, key.text) != known.end()) continue;
    fail_at(key, fmt::format("{} has the unknown key {}", what, key.text),
            spelling_help(key.text, std::vector<std::string>(known.begin(), known.end())));
  }
}

}  // namespace regraft
