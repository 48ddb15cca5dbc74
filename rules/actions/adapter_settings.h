#pragma once

#include "rules/syntax/operand.h"
#include "rules/syntax/pattern.h"

namespace regraft {

// An adapter's config, as PEFT understands it. Modules go by the adapter's own names.
class AdapterSettings {
 public:
  // Rejects a variant that is no plain update of weights, and warns of options that are not known.
  // Unless `is_required` there may be none, and then each scale is 1.
  AdapterSettings(const Operand& config, const std::string& network, bool is_required,
                  Diagnostics& diagnostics);

  const Json& table() const { return table_; }
  double scale_of(const std::string& module, int64_t rank) const;
  bool saves(const std::string& tensor) const;
  bool targets_parameter(const std::string& parameter) const;
  std::vector<int64_t> tokens_of(const std::string& module) const;
  std::optional<bool> uses_dora() const;
  bool has_inputs_first() const { return get("fan_in_fan_out") == true; }
  // Earlier releases of PEFT have laid out the factors of stacked experts in the other way.
  bool is_recent() const;

 private:
  const Json& get(const char* key) const;

  Json table_ = Json::object();
  std::vector<std::pair<Pattern, double>> alphas_;
};

[[noreturn]] void refuse_adapter(std::string message, std::string help = {});

}  // namespace regraft
