#pragma once

#include "rules/syntax/keys.h"

namespace regraft {

// The keys of each part of a recipe. Those of actions are in their rows.
const Keys& recipe_keys();
const Keys& source_keys();
const Keys& input_keys();
const Keys& follow_keys();
const Keys& target_keys();
const Keys& output_keys();
const Keys& check_keys();
const Keys& rule_keys();

// `output.format` with its choices, which only the driver knows.
Key format_key(std::vector<std::string> formats);

}  // namespace regraft
