#pragma once

#include <optional>

#include "engine/core/dtype.h"

namespace regraft {

inline constexpr const char* kGgufFormat = "gguf";
// A GGUF's metadata is held as a side file of this name, so that it is a config like any other.
inline constexpr const char* kGgufMetadataFile = "metadata.gguf.json";
inline constexpr const char* kGgufFileTypeKey = "general.file_type";
// The format asks for this of any file with block types. Those that are written are at version 2.
inline constexpr const char* kGgufBlocksVersionKey = "general.quantization_version";

// llama.cpp's number for a model that is mostly of one dtype, among those that rules can make.
inline std::optional<int> gguf_file_type(DType dtype) {
  switch (dtype) {
      // clang-format off
    case DType::float32: return 0;
    case DType::float16: return 1;
    case DType::q4_0: return 2;
    case DType::q8_0: return 7;
    case DType::bfloat16: return 32;
    default: return std::nullopt;
      // clang-format on
  }
}

}  // namespace regraft
