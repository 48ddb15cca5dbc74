#pragma once

#include "engine/backend/backend.h"

namespace regraft {

// Finds and loads the backend module and LibTorch, which are never unloaded. Throws BadInput if
// either fails to load. LibTorch's CUDA library costs seconds and hundreds of megabytes, so it is
// loaded only if `with_cuda` is set, and must then load too.
Backend& load_backend(bool with_cuda);
bool is_backend_loaded();
// Loads another LibTorch module from the backend's folder. Returns null if that fails.
void* try_load_module(const char* name);

// Does not start CUDA.
bool has_nvidia_driver();
// Starts CUDA through the driver itself, so that LibTorch need not be loaded.
int cuda_device_count();

}  // namespace regraft
