#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/checkpoint/checkpoint.h"

namespace regraft {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
// npy_header_bytes needs this many bytes from the start of the file.
inline constexpr int64_t kNpyPreambleBytes = 12;

struct NpyHeader {
  std::optional<DType> dtype;  // Empty for strings, objects, records and dates.
  Shape shape;
  bool big_endian = false;
  bool fortran_order = false;
  bool holds_objects = false;  // Then its data is a pickle.
};

// From a code such as "f4".
std::optional<DType> numpy_dtype(std::string_view code);

// The next two functions throw BadInput, naming `path` and the array.

// Returns the size of the header, which is where the data starts.
int64_t npy_header_bytes(std::string_view start, const Location& path, std::string_view name);
// `header` is everything before the data.
NpyHeader parse_npy_header(std::string_view header, const Location& path, std::string_view name);

// Throws BadInput for a dtype that NumPy lacks.
std::string make_npy_header(const TensorInfo& info, std::string_view name);

}  // namespace regraft
