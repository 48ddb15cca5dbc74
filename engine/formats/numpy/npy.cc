#include "engine/formats/numpy/npy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/reading.h"
#include "engine/formats/writing.h"

namespace regraft {
namespace {

constexpr std::pair<std::string_view, DType> kNumpyDTypes[] = {
    {"f4", DType::float32},   {"f2", DType::float16},     {"f8", DType::float64},
    {"i1", DType::int8},      {"i2", DType::int16},       {"i4", DType::int32},
    {"i8", DType::int64},     {"u1", DType::uint8},       {"u2", DType::uint16},
    {"u4", DType::uint32},    {"u8", DType::uint64},      {"b1", DType::boolean},
    {"c8", DType::complex64}, {"c16", DType::complex128}, {"f4", DType::any_float},
};

size_t length_field_bytes(std::string_view start) { return start[kNpyMagic.size()] == 1 ? 2 : 4; }

// Returns the text after a key in the header, which is a Python dict with its spaces removed.
std::string_view after_key(std::string_view dict, std::string_view key) {
  const std::string quoted = fmt::format("'{}':", key);
  const size_t at = dict.rfind(quoted);
  return at == std::string_view::npos ? "" : dict.substr(at + quoted.size());
}

std::optional<Shape> parse_tuple(std::string_view text) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) return std::nullopt;
  Shape shape;
  for (const std::string& item : split(text.substr(1, end - 1), ',')) {
    if (item.empty()) continue;
    // Python 2 wrote long integers with a suffix, as in 3L.
    const char* last = item.data() + item.size() - (item.ends_with('L') ? 1 : 0);
    const auto result = std::from_chars(item.data(), last, shape.emplace_back());
    if (result.ec != std::errc() || result.ptr != last) return std::nullopt;
  }
  return shape;
}

}  // namespace

int64_t npy_header_bytes(std::string_view start, const Location& path, std::string_view name) {
  constexpr int64_t kMaxNpyHeaderBytes = 1 << 20;
  if (std::ssize(start) < kNpyPreambleBytes || !start.starts_with(kNpyMagic)) {
    fail_damaged(path, fmt::format("{} is no NumPy array", name));
  }
  const size_t field_bytes = length_field_bytes(start);
  const auto size_bytes =
      static_cast<int64_t>(8 + field_bytes + little_endian(start.substr(8, field_bytes)));
  if (size_bytes > kMaxNpyHeaderBytes)
    fail_past_limit(path, kMaxNpyHeaderBytes, "bytes in an array's header");
  return size_bytes;
}

NpyHeader parse_npy_header(std::string_view header, const Location& path, std::string_view name) {
  std::string dict(header.substr(8 + length_field_bytes(header)));
  std::erase(dict, ' ');
  std::ranges::replace(dict, '"', '\'');
  const std::string_view type = after_key(dict, "descr");
  const std::string_view order = after_key(dict, "fortran_order");
  std::optional<Shape> shape = parse_tuple(after_key(dict, "shape"));
  if (type.size() < 4 || !shape || !(order.starts_with("True") || order.starts_with("False"))) {
    fail_damaged(path, fmt::format("the header of {} is malformed", name));
  }
  check_shape(path, name, *shape);
  NpyHeader result{.shape = std::move(*shape),
                   .big_endian = type[1] == '>',
                   .fortran_order = order.starts_with("True")};
  const std::string_view code = type.substr(2, type.find('\'', 2) - 2);
  if (type[0] == '\'') result.dtype = numpy_dtype(code);
  result.holds_objects = type[0] == '\'' && code.starts_with('O');
  return result;
}

std::optional<DType> numpy_dtype(std::string_view code) {
  const auto* found =
      std::ranges::find(kNumpyDTypes, code, [](const auto& row) { return row.first; });
  return found == std::end(kNumpyDTypes) ? std::nullopt : std::optional(found->second);
}

std::string make_npy_header(const TensorInfo& info, std::string_view name) {
  const auto* found =
      std::ranges::find(kNumpyDTypes, info.dtype, [](const auto& row) { return row.second; });
  if (found == std::end(kNumpyDTypes)) fail_dtype("npz", name, info.dtype);
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_bytes(info.dtype) == 1 ? '|' : '<', found->first,
                                 fmt::join(info.shape, ", "), info.shape.size() == 1 ? "," : "");
  std::string header = std::string(kNpyMagic) + '\1' + '\0';
  dict.resize(round_up(std::ssize(dict) + 11, 64) - 11, ' ');
  append_little_endian(header, dict.size() + 1, 2);
  return header + dict + '\n';
}

}  // namespace regraft
