#pragma once

#include <charconv>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "frontends/cli/command.h"
#include "frontends/driver/migration.h"

namespace regraft::cli {

[[noreturn]] void fail_usage(std::string message, std::string help = {});

// A command line, checked against its command's options. Invalid values throw usage errors.
class Arguments {
 public:
  Arguments(const Command& command, const std::vector<std::string>& words);

  const std::vector<std::string>& operands() const { return operands_; }
  const std::vector<std::string>& operands(size_t min, size_t max) const;
  bool has(const std::string& name) const { return values_.contains(name); }
  std::optional<std::string> text(const std::string& name) const;
  std::vector<std::string> texts(const std::string& name) const {
    return has(name) ? values_.at(name) : std::vector<std::string>();
  }
  Assignments assignments(const std::string& name) const;
  std::optional<int64_t> size_bytes(const std::string& name) const;
  void forbid_together(const std::string& name, const std::string& other) const;

  template <class Number>
  std::optional<Number> number(const std::string& name, Number min) const {
    const std::optional<std::string> given = text(name);
    if (!given) return std::nullopt;
    Number value{};
    const char* end = given->data() + given->size();
    const auto result = std::from_chars(given->data(), end, value);
    if (result.ec == std::errc() && result.ptr == end && value >= min) return value;
    fail_usage("--" + name + " takes a " + (std::is_integral_v<Number> ? "whole " : "") +
               "number from " + std::to_string(static_cast<int>(min)) + " up, not " + *given);
  }

 private:
  void add(const Option& option, std::string value);

  const Command& command_;
  std::vector<std::string> operands_;
  std::map<std::string, std::vector<std::string>> values_;
};

ExecuteOptions execute_options(const Arguments& arguments);

}  // namespace regraft::cli
