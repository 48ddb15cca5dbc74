#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/formats/safetensors/safetensors.h"

namespace regraft {

inline constexpr int64_t kMaxSafetensorsHeaderBytes = 100'000'000;  // The library's own limit.
inline constexpr std::string_view kMetadataName = "__metadata__";
// Starts a key of Checkpoint::format_details. `save_model` keeps one name of a tie, and notes the
// others in the metadata as `dropped: kept`; a rename makes such a note wrong.
inline constexpr std::string_view kTieNoteDetail = "tie-note:";

struct SafetensorsDType {
  std::string_view name;
  DType dtype;
  int value_bits = 0;  // Of a packed dtype, whose last axis counts values here and bytes for us.
};
std::span<const SafetensorsDType> safetensors_dtypes();

struct SafetensorsRow {
  std::string name;
  std::string dtype{};
  std::optional<Shape> shape{};
  Shape offsets_bytes{};
};

struct SafetensorsHeader {
  std::vector<SafetensorsRow> rows;
  Metadata metadata;
};

// Throws BadInput, naming `path`, for what is not such JSON. It does not judge the numbers.
SafetensorsHeader parse_safetensors_header(std::string_view json, const Location& path);

}  // namespace regraft
