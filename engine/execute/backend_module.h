#pragma once

#include "engine/backend/backend.h"

namespace regraft {

// Finds the backend's module and LibTorch, and loads them for good. LibTorch's CUDA half takes
// seconds and hundreds of megabytes, so it is loaded only if asked for, and if there is one.
// Throws BadInput if either cannot be loaded.
Backend& load_backend(bool with_cuda);
bool is_backend_loaded();
// Another module that lies with the backend's and needs LibTorch. Null if it is absent or does not
// load.
void* try_load_module(const char* name);

// Asks the NVIDIA driver, without LibTorch.
int cuda_device_count();

}  // namespace regraft
