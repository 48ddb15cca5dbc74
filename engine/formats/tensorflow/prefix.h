#pragma once

#include "engine/formats/probe.h"

namespace regraft {

inline constexpr std::string_view kIndexExtension = ".index";

// The index of the checkpoint that a probe leads to. Throws BadInput.
Probe find_index(const Probe& probe);

}  // namespace regraft
