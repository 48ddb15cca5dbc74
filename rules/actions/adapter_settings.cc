#include "rules/actions/adapter_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "engine/conventions/peft.h"
#include "engine/core/text.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

bool is_set(const Json& value) {
  return !value.empty() && value != false && value != Json(std::string()) && value != 0;
}

bool ends_in(const std::string& path, const std::string& name) {
  return ('.' + path).ends_with('.' + name);
}

double number_of(const Json& value, std::string_view key) {
  if (!value.is_number())
    refuse_adapter(
        fmt::format("{} is {} in the adapter's config, and must be a number", key, quote(value)),
        "mend the config");
  return value.get<double>();
}

}  // namespace

void refuse_adapter(std::string message, std::string help) {
  reject(std::move(message), std::move(help), {}, Code::adapter);
}

AdapterSettings::AdapterSettings(const Operand& config, const std::string& network,
                                 bool is_required, Diagnostics& diagnostics) {
  if (!config.data().is_object())
    refuse_adapter("the adapter's config is no table of keys", "mend it");
  // A config file is for one network, and diffusers' metadata for several.
  const std::string prefix =
      network.empty() || config.data().contains("lora_alpha") ? "" : network + '.';
  for (const auto& [key, value] : config.data().items()) {
    if (key.starts_with(prefix)) table_[key.substr(prefix.size())] = value;
  }
  if (const Json& type = get("peft_type"); !type.is_null() && type != "LORA")
    refuse_adapter(fmt::format("this adapter is no LoRA: its peft_type is {}", text_of(type)),
                   "merge it with PEFT");
  if (changes_the_base(get("init_lora_weights"))) {
    refuse_adapter(
        fmt::format("init_lora_weights is {}, which changes the base model",
                    text_of(get("init_lora_weights"))),
        "save the adapter as a plain LoRA, with PEFT's path_initial_model_for_weight_conversion");
  }
  for (const auto& [key, option] : lora_options()) {
    // A saved plan holds to what is read.
    if (option != LoraOption::harmless) config.member(prefix + key);
    if (option == LoraOption::unmergeable && is_set(get(key.c_str())))
      refuse_adapter(
          fmt::format("{} is set, so the adapter is more than an update of the base's weights",
                      key),
          "use it with PEFT, on its own base");
  }
  for (const auto& [key, value] : table_.items()) {
    if (lora_options().contains(key) || !is_set(value)) continue;
    diagnostics.push_back(
        {.severity = Severity::warning,
         .code = Code::adapter,
         .message =
             fmt::format("the adapter's config sets {}, which is not known and so is ignored", key),
         .help = "compare the result with the adapted model, and then add `allow: [adapter]`"});
  }
  if (is_required || !table_.empty()) number_of(get("lora_alpha"), "lora_alpha");
  for (const auto& [key, alpha] : get("alpha_pattern").items()) {
    Diagnostics mistakes;
    const double number = number_of(alpha, "a value of alpha_pattern");
    const std::string pattern = fmt::format(R"(^(.*\.)?({})$)", key);
    if (!attempt(mistakes, [&] { alphas_.emplace_back(Pattern(pattern, {}), number); }))
      refuse_adapter(fmt::format("alpha_pattern has the key {}: {}", key, mistakes[0].message),
                     "name its modules in the config");
  }
}

const Json& AdapterSettings::get(const char* key) const {
  static const Json absent;
  return table_.contains(key) ? table_.at(key) : absent;
}

double AdapterSettings::scale_of(const std::string& module, int64_t rank) const {
  if (table_.empty()) return 1;
  const auto found =
      std::ranges::find_if(alphas_, [&](const auto& each) { return each.first.occurs_in(module); });
  const double alpha = found == alphas_.end() ? get("lora_alpha").get<double>() : found->second;
  return alpha / (is_set(get("use_rslora")) ? std::sqrt(rank) : static_cast<double>(rank));
}

bool AdapterSettings::saves(const std::string& tensor) const {
  const Json& modules = get("modules_to_save");
  return std::any_of(modules.begin(), modules.end(), [&](const Json& module) {
    return ('.' + tensor).find('.' + text_of(module) + '.') != std::string::npos;
  });
}

bool AdapterSettings::targets_parameter(const std::string& parameter) const {
  const Json& names = get("target_parameters");
  return std::any_of(names.begin(), names.end(),
                     [&](const Json& name) { return ends_in(parameter, text_of(name)); });
}

std::vector<int64_t> AdapterSettings::tokens_of(const std::string& module) const {
  const Json& given = get("trainable_token_indices");
  const Json* list = &given;
  for (const auto& [name, indices] : given.items()) {
    if (given.is_object() && ends_in(module, name)) list = &indices;
  }
  if (!list->is_array() ||
      !std::all_of(list->begin(), list->end(), std::mem_fn(&Json::is_number_integer)))
    refuse_adapter("trainable_token_indices does not list its tokens",
                   "give the adapter its own config");
  return list->get<std::vector<int64_t>>();
}

std::optional<bool> AdapterSettings::uses_dora() const {
  return table_.empty() ? std::nullopt : std::optional(is_set(get("use_dora")));
}

bool AdapterSettings::is_recent() const {
  return get("peft_version").is_string() && !natural_less(text_of(get("peft_version")), "0.22");
}

}  // namespace regraft
