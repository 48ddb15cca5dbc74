#pragma once

#include "engine/formats/formats.h"

namespace regraft {

bool is_onnx(const Probe& probe);
StoredCheckpoint read_onnx(const Probe& probe);

}  // namespace regraft
