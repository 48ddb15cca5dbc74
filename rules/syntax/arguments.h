#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/dtype.h"
#include "engine/core/shape.h"
#include "rules/syntax/keys.h"
#include "rules/syntax/pattern.h"
#include "rules/syntax/templated_value.h"

namespace regraft {

// The value of one key. Its kind decides which member holds it.
struct Argument {
  const Key* key = nullptr;
  Span span;
  bool given = false;  // False for a default.
  std::optional<TemplatedValue> data{};
  std::vector<Template> templates{};
  std::vector<std::string> variables{};  // The keys of a name table, one for each template.
  std::optional<Expression> formula{};
  std::vector<PatternText> patterns{};
  std::optional<Yaml> structure{};

  std::vector<std::string> names_used() const;
};

// A table of a recipe, checked against its keys: a section, a rule, an action's arguments.
class Arguments {
 public:
  Arguments() = default;
  // Errors go to `diagnostics`. A node that is not a table is the value of the key `shorthand`. A
  // key with the same name as `owner` can only be given in that way.
  Arguments(const Yaml& node, std::string_view owner, const Keys& keys, std::string_view shorthand,
            Diagnostics& diagnostics);

  const std::vector<Argument>& all() const { return arguments_; }
  const Argument* find(std::string_view key) const;
  bool has(std::string_view key) const;  // Given in the recipe.
  // The span of the value, or of the whole table if the key is not given.
  const Span& span(std::string_view key) const;
  const Json* constant(std::string_view key) const;
  const Yaml* structure(std::string_view key) const;

 private:
  void add(const Key& key, const Yaml& node);

  Span span_;
  std::vector<Argument> arguments_;
};

// Arguments evaluated in a scope. A value of the wrong kind is rejected.
class Args {
 public:
  Args(const Arguments& arguments, const Scope& scope) : arguments_(arguments), scope_(scope) {}

  const Arguments& arguments() const { return arguments_; }
  const Scope& scope() const { return scope_; }
  const Span& span(std::string_view key) const { return arguments_.span(key); }

  // In normal form. Null if it is unset, or if an expression gives null.
  Json value(std::string_view key) const;
  bool has(std::string_view key) const { return !value(key).is_null(); }
  bool boolean(std::string_view key) const { return value(key) == true; }
  int64_t integer(std::string_view key) const { return value(key).get<int64_t>(); }
  std::string text(std::string_view key) const { return value(key).get<std::string>(); }
  std::vector<std::string> texts(std::string_view key) const;
  std::vector<int64_t> integers(std::string_view key) const;
  DType dtype(std::string_view key) const;
  Operand formula(std::string_view key) const;
  // A formula's truth, or `fallback` if there is none.
  bool holds(std::string_view key, bool fallback = true) const;
  std::vector<Pattern> patterns(std::string_view key) const;

 private:
  const Arguments& arguments_;
  const Scope& scope_;
};

}  // namespace regraft
