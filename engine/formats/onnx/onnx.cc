#include "engine/formats/onnx/onnx.h"

namespace regraft {

bool is_onnx(const Probe&) { return false; }
StoredCheckpoint read_onnx(const Probe&) { return {}; }

}  // namespace regraft
