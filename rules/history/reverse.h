#pragma once

#include "rules/history/sequence.h"

namespace regraft {

// Plans the recipes from their `like`, inverts that plan, and applies it to the job's source.
Outcome run_backwards(Compilation& compilation, Recipes recipes);

// The job's source as it is, for a chain that has nothing left to do.
Outcome copy_through(Compilation& compilation, const Recipe& last);

}  // namespace regraft
