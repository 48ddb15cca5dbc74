#include "rules/syntax/arguments.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/text.h"
#include "rules/syntax/initializers.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

std::span<const Yaml> one_or_many(const Yaml& node) {
  return node.kind == Yaml::Kind::list ? std::span(node.items) : std::span(&node, 1);
}

Template parse_template(const Yaml& node, Template::Style style) {
  if (node.kind != Yaml::Kind::scalar) {
    reject_recipe("expected text", "put it in single quotes; '' is the empty text", node.span);
  }
  return at(node.span, [&] { return Template(node.text, style); });
}

// `when: '${flag}'` means the same as `when: flag`.
Expression parse_formula(const Yaml& node) {
  if (node.kind != Yaml::Kind::scalar) reject_recipe("expected an expression", "put it in quotes");
  if (node.text.starts_with("${")) {
    const Template wrapped(node.text, Template::Style::value);
    if (const Expression* inner = wrapped.sole_expression()) return *inner;
  }
  return parse_expression(node.text);
}

bool is_text_kind(Kind kind) {
  return kind == Kind::text || kind == Kind::texts || kind == Kind::text_table;
}

TemplatedValue parse_data(const Key& key, const Yaml& node) {
  TemplatedValue data(node, is_text_kind(key.kind));
  if (data.constant()) return TemplatedValue(normalize(key, *data.constant()));
  if (key.kind == Kind::initializer && node.kind == Yaml::Kind::map) {
    Diagnostics errors;
    const Arguments nested(node, key.name, initializer_keys(), "", errors);
    if (!errors.empty()) throw RecipeError(errors.front());
  }
  return data;
}

std::vector<std::string> names_of_keys(const Keys& keys, std::string_view owner) {
  std::vector<std::string> names;
  for (const Key& key : keys) {
    if (key.name != owner) names.emplace_back(key.name);
  }
  return names;
}

}  // namespace

std::vector<std::string> Argument::names_used() const {
  std::vector<std::string> names;
  if (data) data->collect_names(names);
  if (formula) collect_names(*formula, names);
  for (const Template& text : templates) text.collect_names(names);
  for (const PatternText& pattern : patterns) pattern.source().collect_names(names);
  return names;
}

Arguments::Arguments(const Yaml& node, std::string_view owner, const Keys& keys,
                     std::string_view shorthand, Diagnostics& diagnostics)
    : span_(node.span) {
  const size_t errors_before = diagnostics.size();
  const bool is_table =
      node.kind == Yaml::Kind::map || (node.kind == Yaml::Kind::null && shorthand.empty());
  const bool is_bare = !is_table || (keys.size() == 1 && shorthand == owner);
  if (is_bare) {
    attempt_parse(diagnostics, node.span, [&] {
      if (shorthand.empty()) {
        reject(fmt::format("{} must be a table of keys", owner),
               "its keys are " + list_text(names_of_keys(keys, owner)));
      }
      if (node.kind == Yaml::Kind::null) reject(fmt::format("{} has no value", owner));
      add(*find_key(keys, shorthand), node);
    });
  }
  for (size_t i = 0; !is_bare && i < node.keys.size(); ++i) {
    attempt_parse(diagnostics, node.items[i].span, [&] {
      const Yaml& written = node.keys[i];
      const Key* key = find_key(keys, with_dashes(written.text));
      if (!key || key->name == owner) {
        reject(fmt::format("unknown key {} in {}", written.text, owner),
               spelling_help(written.text, names_of_keys(keys, owner)), written.span);
      }
      if (find(key->name)) reject(fmt::format("{} is given twice", key->name), "", written.span);
      add(*key, node.items[i]);
    });
  }
  const bool was_clean = diagnostics.size() == errors_before;
  for (const Key& key : keys) {
    if (find(key.name) || key.fallback.empty()) continue;
    if (key.fallback != kRequired) {
      arguments_.push_back(
          {&key, span_, false, TemplatedValue(normalize(key, Json::parse(key.fallback)))});
    } else if (was_clean) {
      diagnostics.push_back({.code = Code::invalid_recipe,
                             .message = fmt::format("{} needs the key {}", owner, key.name),
                             .span = span_,
                             .help = fmt::format("{}: {}", key.name, key.help)});
    }
  }
}

void Arguments::add(const Key& key, const Yaml& node) {
  Argument argument{.key = &key, .span = node.span, .given = true};
  switch (key.kind) {
    case Kind::name:
      argument.templates.push_back(parse_template(node, Template::Style::name));
      break;
    case Kind::name_table:
      if (node.kind != Yaml::Kind::map) reject("expected a table of variables and names");
      for (const Yaml& variable : node.keys) argument.variables.push_back(variable.text);
      for (const Yaml& item : node.items) {
        argument.templates.push_back(parse_template(item, Template::Style::name));
      }
      break;
    case Kind::names:
    case Kind::paths:
      for (const Yaml& item : one_or_many(node)) {
        argument.templates.push_back(parse_template(
            item, key.kind == Kind::names ? Template::Style::name : Template::Style::value));
      }
      if (argument.templates.empty()) reject(fmt::format("{} is an empty list", key.name));
      break;
    case Kind::formula:
      argument.formula = parse_formula(node);
      break;
    case Kind::patterns:
      for (const Yaml& item : one_or_many(node)) argument.patterns.emplace_back(item);
      if (argument.patterns.empty()) reject(fmt::format("{} is an empty list", key.name));
      break;
    case Kind::structure:
      argument.structure = node;
      break;
    default:
      if (node.kind == Yaml::Kind::null && key.fallback != kRequired) return;
      argument.data = parse_data(key, node);
  }
  arguments_.push_back(std::move(argument));
}

const Argument* Arguments::find(std::string_view key) const {
  const auto found =
      std::ranges::find(arguments_, key, [](const Argument& a) { return a.key->name; });
  return found == arguments_.end() ? nullptr : &*found;
}

bool Arguments::has(std::string_view key) const {
  const Argument* argument = find(key);
  return argument && argument->given;
}

const Span& Arguments::span(std::string_view key) const {
  const Argument* argument = find(key);
  return argument ? argument->span : span_;
}

const Json* Arguments::constant(std::string_view key) const {
  const Argument* argument = find(key);
  return argument && argument->data ? argument->data->constant() : nullptr;
}

const Yaml* Arguments::structure(std::string_view key) const {
  const Argument* argument = find(key);
  return argument && argument->structure ? &*argument->structure : nullptr;
}

Json Args::value(std::string_view key) const {
  const Argument* argument = arguments_.find(key);
  if (!argument || !argument->data) return nullptr;
  if (const Json* constant = argument->data->constant()) return *constant;
  return at(argument->span, [&] {
    const Key& row = *argument->key;
    Json value = argument->data->value(scope_);
    if (value.is_null() && row.fallback.empty()) return value;
    if (value.is_null() && row.fallback != kRequired) value = Json::parse(row.fallback);
    return normalize(row, std::move(value));
  });
}

std::vector<std::string> Args::texts(std::string_view key) const {
  const Json list = value(key);
  return list.is_null() ? std::vector<std::string>() : list.get<std::vector<std::string>>();
}

std::vector<int64_t> Args::integers(std::string_view key) const {
  return value(key).get<std::vector<int64_t>>();
}

DType Args::dtype(std::string_view key) const { return parse_dtype(text(key)).value(); }

Operand Args::formula(std::string_view key) const {
  return at(span(key), [&] { return evaluate(arguments_.find(key)->formula.value(), scope_); });
}

bool Args::holds(std::string_view key, bool fallback) const {
  return arguments_.find(key) ? formula(key).truth() : fallback;
}

std::vector<Pattern> Args::patterns(std::string_view key) const {
  std::vector<Pattern> bound;
  if (const Argument* argument = arguments_.find(key)) {
    for (const PatternText& text : argument->patterns) bound.push_back(text.bind(scope_));
  }
  return bound;
}

}  // namespace regraft
