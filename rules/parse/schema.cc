

#include "engine/core/dtype.h"
#include "rules/actions/action.h"
#include "rules/library/library.h"
#include "rules/parse/recipe.h"
#include "rules/parse/sections.h"
#include "rules/syntax/initializers.h"

namespace regraft {
namespace {

Json typed(const Json& type) { return {{"type", type}}; }
Json defined(const std::string& name) { return {{"$ref", "#/definitions/" + name}}; }
Json either(std::vector<Json> choices) { return {{"anyOf", std::move(choices)}}; }
Json list_of(const Json& item) { return {{"type", "array"}, {"items", item}}; }
Json table_of(const Json& item) { return {{"type", "object"}, {"additionalProperties", item}}; }
Json one_or_list(const Json& item) { return either({item, list_of(item)}); }
Json words(const std::vector<std::string>& choices) { return {{"enum", choices}}; }

// Empty where the key has only its choices.
std::optional<Json> schema_of_kind(Kind kind) {
  const auto schema = [](Json value) {
    return std::optional<Json>(std::in_place, std::move(value));
  };
  switch (kind) {
    case Kind::yes:
      return schema({{"const", true}});
    case Kind::boolean:
      return schema(typed("boolean"));
    case Kind::integer:
      return schema(typed("integer"));
    case Kind::number:
      return schema(defined("number"));
    case Kind::text:
    case Kind::name:
    case Kind::formula:
    case Kind::byte_size:
      return schema(defined("text"));
    case Kind::texts:
    case Kind::names:
    case Kind::patterns:
    case Kind::paths:
      return schema(one_or_list(defined("text")));
    case Kind::integers:
      return schema(one_or_list(defined("integer")));
    case Kind::numbers:
      return schema(one_or_list(defined("number")));
    case Kind::shape:
      return schema(list_of(defined("integer")));
    case Kind::axis_order:
      return schema(
          either({{{"const", true}}, list_of(either({defined("integer"), words({"..."})}))}));
    case Kind::dtype:
      return schema(defined("dtype"));
    case Kind::table:
      return schema(typed("object"));
    case Kind::text_table:
    case Kind::name_table:
      return schema(table_of(defined("text")));
    case Kind::integer_table:
      return schema(table_of(defined("integer")));
    case Kind::initializer:
      return schema(defined("initializer"));
    case Kind::choice:
      return std::nullopt;
    case Kind::any:
    case Kind::structure:
      break;
  }
  return schema(Json::object());
}

Json schema_of_key(const Key& key) {
  std::vector<Json> forms;
  if (!key.choices.empty()) forms.push_back(words(key.choices));
  if (const std::optional<Json> plain = schema_of_kind(key.kind)) forms.push_back(*plain);
  if (key.kind < Kind::name) forms.push_back(defined("expression"));
  return either(std::move(forms));
}

Json with_help(std::string_view help, const Json& schema) {
  // Draft 7 ignores whatever stands beside a $ref.
  Json described = {{"description", help}};
  described.update(schema.contains("$ref") ? either({schema}) : schema);
  return described;
}

// `parts` gives the schemas of keys that have a structure of their own.
Json schema_of_table(const Keys& keys, const Json& parts = Json::object(),
                     std::string_view owner = {}) {
  Json schema = {{"type", "object"}, {"additionalProperties", false}};
  for (const Key& key : keys) {
    if (key.name == owner) continue;
    const std::string name(key.name);
    Json& property = schema["properties"][name] =
        with_help(key.help, parts.value(name, schema_of_key(key)));
    if (key.fallback == kRequired) {
      schema["required"].push_back(name);
    } else if (!key.fallback.empty()) {
      property["default"] = Json::parse(key.fallback);
    }
  }
  return schema;
}

// Keys may be spelled with `_`, but only `-` is offered.
void accept_underscores(Json& schema) {
  if (!schema.is_structured()) return;
  for (Json& inner : schema) accept_underscores(inner);
  if (!schema.is_object() || !schema.contains("properties")) return;
  const Json properties = schema["properties"];
  for (const auto& property : properties.items()) {
    std::string pattern;
    for (const char c : property.key()) pattern += c == '-' ? "[-_]" : std::string(1, c);
    if (pattern != property.key())
      schema["patternProperties"]["^" + pattern + "$"] = property.value();
  }
}

Json schema_of_action(const Action& action) {
  std::vector<Json> forms;
  if (const Key* bare = find_key(action.keys, action.shorthand))
    forms.push_back(schema_of_key(*bare));
  if (action.keys.size() > 1)
    forms.push_back(schema_of_table(action.keys, Json::object(), action.name));
  if (action.name == "rename") forms.push_back(table_of(defined("text")));
  return forms.size() == 1 ? forms.front() : either(std::move(forms));
}

void define_rules(Json& definitions) {
  Json step = {{"type", "object"}, {"additionalProperties", false}, {"maxProperties", 1}};
  Json rule = schema_of_table(
      rule_keys(),
      {{"do", list_of(defined("action"))},
       {"use", either({words(library_set_names()), {{"type", "string"}, {"pattern", "[./]"}}})},
       {"with", typed("object")}});
  for (const Action& action : all_actions()) {
    const std::string name(action.name);
    definitions[name] = schema_of_action(action);
    step["properties"][name] = rule["properties"][name] = with_help(action.help, defined(name));
  }
  definitions["action"] = std::move(step);
  definitions["rule"] = std::move(rule);
}

Json common_definitions() {
  const Json expression = {{"type", "string"}, {"pattern", "\\$\\{"}};
  return {{"expression", expression},
          {"text", typed(Json::array({"string", "number", "boolean"}))},
          {"integer", either({typed("integer"), expression})},
          // YAML 1.1 takes 1e-3 for a string.
          {"number", either({typed("number"),
                             {{"type", "string"}, {"pattern", "^[-+]?[0-9.]+[eE][-+]?[0-9]+$"}}})},
          {"dtype", either({words(dtype_names()), typed("string")})},
          {"initializer", either({words(initializer_keys().front().choices),
                                  schema_of_table(initializer_keys())})}};
}

}  // namespace

Json recipe_schema(const std::vector<std::string>& output_formats) {
  const Json follow = either({typed("string"), schema_of_table(follow_keys())});
  Json schema = {{"$schema", "http://json-schema.org/draft-07/schema#"},
                 {"title", "A Regraft recipe"}};
  schema.update(schema_of_table(
      recipe_keys(),
      {{"version", {{"const", 1}}},
       {"params", typed("object")},
       {"source", schema_of_table(source_keys(), {{"follow", one_or_list(follow)}})},
       {"inputs", table_of(either({typed("null"), schema_of_table(input_keys())}))},
       {"target", either({typed("string"), schema_of_table(target_keys())})},
       {"rules", list_of(defined("rule"))},
       {"allow", one_or_list(either({words(warning_names()), defined("expression")}))},
       {"checks", list_of(schema_of_table(check_keys()))},
       {"output",
        schema_of_table(output_keys(), {{"format", schema_of_key(format_key(output_formats))}})}}));
  Json definitions = common_definitions();
  define_rules(definitions);
  schema["definitions"] = std::move(definitions);
  accept_underscores(schema);
  return schema;
}

}  // namespace regraft
