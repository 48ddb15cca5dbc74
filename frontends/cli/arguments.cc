#include "frontends/cli/arguments.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/program_options/errors.hpp>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/storage/location.h"

namespace regraft::cli {
namespace {

namespace po = boost::program_options;

std::string unknown_option_help(const std::vector<Option>& options, const std::string& given) {
  std::vector<std::string> names;
  names.reserve(options.size());
  for (const Option& option : options) names.push_back(fmt::format("--{}", option.name));
  return spelling_help(given.substr(0, given.find('=')), names);
}

std::vector<po::option> parse_words(const std::vector<Option>& options,
                                    const std::vector<std::string>& words) {
  po::options_description description;
  for (const Option& option : options) {
    std::string name(option.name);
    if (option.letter != 0) name += {',', option.letter};
    description.add_options()(name.c_str(), new po::untyped_value(option.value.empty()));
  }
  // Abbreviations are not allowed, since one that works today would break when an option is added.
  const int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
  try {
    return po::command_line_parser(words).options(description).style(style).run().options;
  } catch (const po::unknown_option& error) {
    fail_usage("there is no option " + error.get_option_name(),
               unknown_option_help(options, error.get_option_name()));
  } catch (const po::error& error) {
    fail_usage(error.what());
  }
}

}  // namespace

void fail_usage(std::string message, std::string help) {
  throw FatalError(Code::usage, std::move(message), std::move(help));
}

Arguments::Arguments(const Command& command, const std::vector<std::string>& words)
    : command_(command) {
  const std::vector<Option> options = command.all_options();
  for (const po::option& parsed : parse_words(options, words)) {
    std::string value = parsed.value.empty() ? "" : parsed.value[0];
    if (!parsed.string_key.empty()) {
      add(*std::ranges::find(options, parsed.string_key, &Option::name), std::move(value));
    } else if (value.empty()) {
      fail_usage("an argument is empty", "is a shell variable unset?");
    } else {
      operands_.push_back(std::move(value));
    }
  }
}

void Arguments::add(const Option& option, std::string value) {
  std::vector<std::string>& given = values_[std::string(option.name)];
  if (!option.value.empty()) {
    // Without this check, `-o --dry-run` would write a checkpoint named "--dry-run".
    if (value.empty() || value.starts_with("--") || value == "-n") {
      fail_usage(fmt::format("--{} needs a value: {}", option.name, option.value));
    }
    if (!given.empty() && !option.repeatable && given[0] != value) {
      fail_usage(fmt::format("--{} is given twice", option.name));
    }
  }
  const std::vector<std::string> choices = split(option.value, '|');
  if (choices.size() > 1 && std::ranges::find(choices, value) == choices.end()) {
    fail_usage(fmt::format("--{} cannot be {}", option.name, value), spelling_help(value, choices));
  }
  given.push_back(std::move(value));
}

const std::vector<std::string>& Arguments::operands(size_t min, size_t max) const {
  if (operands_.size() >= min && operands_.size() <= max) return operands_;
  fail_usage(operands_.size() < min ? "an argument is missing"
                                    : "one argument too many: " + Location(operands_[max]).string(),
             fmt::format("usage: {}", command_.usage));
}

std::optional<std::string> Arguments::text(const std::string& name) const {
  return has(name) ? std::optional(values_.at(name)[0]) : std::nullopt;
}

Assignments Arguments::assignments(const std::string& name) const {
  Assignments pairs;
  for (const std::string& given : texts(name)) {
    const size_t equals = given.find('=');
    if (equals == 0 || equals == std::string::npos) {
      fail_usage(fmt::format("--{} takes NAME=VALUE, not {}", name, given));
    }
    pairs.emplace_back(given.substr(0, equals), given.substr(equals + 1));
  }
  return pairs;
}

std::optional<int64_t> Arguments::size_bytes(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  const std::optional<int64_t> size = parse_size_bytes(*text(name));
  if (!size) fail_usage(fmt::format("--{} takes a size such as 512MiB, not {}", name, *text(name)));
  return size;
}

void Arguments::forbid_together(const std::string& name, const std::string& other) const {
  if (has(name) && has(other)) fail_usage(fmt::format("--{} cannot go with --{}", name, other));
}

ExecuteOptions execute_options(const Arguments& arguments) {
  ExecuteOptions options;
  options.device = arguments.text("device").value_or(options.device);
  options.max_memory_bytes = arguments.size_bytes("max-memory").value_or(options.max_memory_bytes);
  options.threads = arguments.number("threads", 1).value_or(options.threads);
  options.force = arguments.has("force");
  options.distributed = arguments.has("distributed");
  options.rank_timeout_seconds =
      arguments.number("rank-timeout", 1).value_or(options.rank_timeout_seconds);
  return options;
}

}  // namespace regraft::cli
