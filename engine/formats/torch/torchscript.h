#pragma once

#include <string>

#include "engine/formats/zip/zip_reader.h"

namespace regraft {

// Replaces the scripted module at the checkpoint's root by its state dict. Throws BadInput.
void extract_script_state_dict(const ZipReader& zip, const std::string& prefix,
                               Checkpoint& checkpoint);

}  // namespace regraft
