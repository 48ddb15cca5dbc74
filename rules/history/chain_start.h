#pragma once

#include "rules/history/sequence.h"

namespace regraft {

// The steps of a chain that the job asks for, or that its source still needs.
Recipes steps_to_run(Compilation& compilation, Recipes chain);

}  // namespace regraft
