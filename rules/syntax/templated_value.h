#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/core/yaml.h"
#include "rules/syntax/template.h"

namespace regraft {

// A YAML value that may hold `${expression}` at any depth.
class TemplatedValue {
 public:
  // With `as_text`, plain scalars stay as they are written: `007` is not 7.
  explicit TemplatedValue(const Yaml& node, bool as_text = false);
  explicit TemplatedValue(Json constant) : constant_(std::in_place, std::move(constant)) {}

  const Span& span() const { return span_; }
  // Null if it holds an expression.
  const Json* constant() const { return constant_ ? &*constant_ : nullptr; }
  void collect_names(std::vector<std::string>& names) const;
  Json value(const Scope& scope) const;

 private:
  Span span_;
  std::optional<Json> constant_;
  std::optional<Template> text_;
  std::optional<std::vector<std::string>> keys_;  // Of a map.
  std::vector<TemplatedValue> items_;
};

}  // namespace regraft
