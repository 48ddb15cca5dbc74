#include "rules/syntax/templated_value.h"

#include <algorithm>

#include "rules/syntax/reject.h"

namespace regraft {

TemplatedValue::TemplatedValue(const Yaml& node, bool as_text) : span_(node.span) {
  if (node.kind == Yaml::Kind::null || node.kind == Yaml::Kind::scalar) {
    Json plain = as_text && node.kind == Yaml::Kind::scalar ? Json(node.text) : to_json(node);
    if (!plain.is_string()) {
      constant_.emplace(std::move(plain));
      return;
    }
    text_ = at(span_, [&] { return Template(node.text, Template::Style::value); });
    if (text_->is_constant()) constant_.emplace(text_->text(Scope()));
    return;
  }
  if (node.kind == Yaml::Kind::map) {
    keys_.emplace();
    for (const Yaml& key : node.keys) keys_->push_back(key.text);
  }
  for (const Yaml& item : node.items) items_.emplace_back(item, as_text);
  if (std::ranges::all_of(items_, &TemplatedValue::constant)) {
    constant_.emplace(value(Scope()));
    items_ = {};
  }
}

void TemplatedValue::collect_names(std::vector<std::string>& names) const {
  if (text_) text_->collect_names(names);
  for (const TemplatedValue& item : items_) item.collect_names(names);
}

Json TemplatedValue::value(const Scope& scope) const {
  if (constant_) return *constant_;
  if (text_) return at(span_, [&] { return text_->value(scope); });
  Json result = keys_ ? Json::object() : Json::array();
  for (size_t i = 0; i < items_.size(); ++i) {
    if (keys_) {
      // YAML has made the keys unique, so skip the search that operator[] would make.
      result.get_ref<Json::object_t&>().emplace_back((*keys_)[i], items_[i].value(scope));
    } else {
      result.push_back(items_[i].value(scope));
    }
  }
  at(span_, [&] { check_size(result); });
  return result;
}

}  // namespace regraft
