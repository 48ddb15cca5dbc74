#pragma once

#include "engine/formats/probe.h"

namespace regraft {

// Whether the file is of a kind that we know and do not read: an LFS pointer, HTML, HDF5.
bool is_refused_kind(const Probe& probe);
// Throws BadInput for what no format took, with whatever its content or name suggests.
[[noreturn]] void refuse(const Probe& probe);

}  // namespace regraft
