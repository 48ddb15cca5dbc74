#include "rules/sources/params.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/text.h"

namespace regraft {
namespace {

Json read_as_yaml(const std::string& name, const std::string& text) {
  return to_json(
      parse_yaml(std::make_shared<TextFile>(TextFile{"--set " + name, text}), Code::usage));
}

Json checked_like(const Param& param, const Json& like, Json value) {
  const auto demand = [&](bool holds, const char* wanted) {
    if (holds) return;
    throw FatalError(Code::usage,
                     fmt::format("{} must be {}, not {}", param.name, wanted, quote(value)),
                     "a param takes the type of its default", param.span);
  };
  if (like.is_boolean()) demand(value.is_boolean(), "true or false");
  if (like.is_number_integer()) demand(value.is_number_integer(), "a whole number");
  if (like.is_number_float()) demand(value.is_number(), "a number");
  if (like.is_array()) demand(value.is_array(), "a list");
  if (like.is_object()) demand(value.is_object(), "a table");
  return like.is_number_float() ? Json(value.get<double>()) : value;
}

Json read_like(const Param& param, const Json& like, const std::string& text) {
  if (like.is_string()) return text;
  if (like.is_boolean())
    return checked_like(param, like, read_as_yaml(param.name, lower_case(text)));
  if (!like.is_array() || text.starts_with('[')) {
    return checked_like(param, like, read_as_yaml(param.name, text));
  }
  const auto is_alike = [&](const Json& item) { return item.type() == like.front().type(); };
  const bool is_uniform = !like.empty() && std::all_of(like.begin(), like.end(), is_alike);
  Json items = Json::array();
  for (std::string item : text.empty() ? std::vector<std::string>() : split(text, ',')) {
    item.erase(0, item.find_first_not_of(' '));
    items.push_back(read_like(param, is_uniform && !like[0].is_array() ? like[0] : Json(), item));
  }
  return items;
}

Json read_setting(const Param& param, const std::string& text, RecipeLoader& loader) {
  const Json like = param.fallback.constant() ? *param.fallback.constant() : Json();
  if (!text.starts_with('@')) return read_like(param, like, text);
  return checked_like(param, like, to_json(parse_yaml(loader.text(text.substr(1)), Code::usage)));
}

void check_declared(const auto& given, const std::vector<std::string>& declared,
                    std::string_view what) {
  for (const auto& [name, value] : given) {
    if (std::ranges::count(declared, name) > 0) continue;
    throw FatalError(Code::usage, fmt::format("the recipe has no {} {}", what, name),
                     declared.empty() ? fmt::format("declare it under `{}s`", what)
                                      : spelling_help(name, declared));
  }
}

}  // namespace

void LazyScope::define(const std::string& name, std::function<Json()> make,
                       ValuesRead* values_read) {
  makers_[name] = [name, values_read, make = std::move(make)] {
    Operand value(make());
    if (values_read) value.record_reads(*values_read, name);
    return value;
  };
  values_.erase(name);
}

Operand LazyScope::value_of(const std::string& name) const {
  if (const auto known = values_.find(name); known != values_.end()) return known->second;
  const auto maker = makers_.find(name);
  if (maker == makers_.end()) return Scope::value_of(name);
  return values_.emplace(name, maker->second()).first->second;
}

Params::Params(const Recipe& recipe, const Scope& source_variables)
    : LazyScope(&source_variables), recipe_(recipe) {
  for (const Param& param : recipe.params) {
    define(param.name, [this, &param] { return param.fallback.value(*this); });
  }
}

void Params::set(const std::string& name, Json value) {
  if (const Param* param = recipe_.param(name); param && !param->admits(value)) {
    throw FatalError(Code::usage, fmt::format("{} cannot be {}", name, quote(value)),
                     "choose one of " + dump_json(param->choices), param->span);
  }
  define(name, [held = Operand(std::move(value))] { return held.data(); });
}

void Params::take_from(const Compilation& compilation) {
  const Job& job = compilation.job;
  const auto stamped = compilation.stamped_params.find(&recipe_);
  for (const Param& param : recipe_.params) {
    const Json* fallback = param.fallback.constant();
    bool is_given = false;
    for (const auto& [name, text] : job.params) {
      if (name != param.name) continue;
      set(name, read_setting(param, text, compilation.loader));
      is_given = true;
    }
    for (const auto& [name, text] : job.json_params) {
      if (name != param.name) continue;
      set(name, checked_like(param, fallback ? *fallback : Json(), parse_json(text, name)));
      is_given = true;
    }
    if (stamped != compilation.stamped_params.end() && stamped->second.contains(param.name)) {
      const Json& value = stamped->second[param.name];
      if (is_given && value_of(param.name).data() != value) {
        throw FatalError(
            Code::changed_recipe,
            fmt::format("{} was applied with {}={}", recipe_.name, param.name, quote(value)),
            "leave the param out: --reverse takes it from the stamp", param.span);
      }
      set(param.name, value);
      continue;
    }
    if (stamped != compilation.stamped_params.end() && stamped->second.is_null() && !is_given) {
      throw FatalError(
          Code::usage,
          fmt::format("the stamp does not record the param {} of {}", param.name, recipe_.name),
          fmt::format("give the value that it had with --set {}=VALUE", param.name), param.span);
    }
    if (is_given || !fallback || !fallback->is_null()) continue;
    define(param.name, [&param]() -> Json {
      throw FatalError(Code::usage, fmt::format("the param {} has no value", param.name),
                       fmt::format("give one with --set {}=VALUE", param.name), param.span);
    });
  }
}

void Params::check_all_set() const {
  for (const Param& param : recipe_.params) {
    if (param.fallback.constant()) value_of(param.name);
  }
}

std::string Params::as_json() const {
  std::vector<std::string> names = recipe_.param_names();
  std::ranges::sort(names);
  Json all = Json::object();
  for (const std::string& name : names) all[name] = value_of(name).data();
  return dump_json(all);
}

void check_assignments(const Job& job, const std::vector<std::shared_ptr<const Recipe>>& recipes) {
  std::vector<std::string> params;
  std::vector<std::string> inputs;
  for (const auto& recipe : recipes) {
    for (const Param& param : recipe->params) params.push_back(param.name);
    for (const Input& input : recipe->inputs) inputs.push_back(input.name);
  }
  check_declared(job.params, params, "param");
  check_declared(job.json_params, params, "param");
  check_declared(job.inputs, inputs, "input");
}

}  // namespace regraft
