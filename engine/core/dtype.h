#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace regraft {

// Named as in PyTorch. An element of a packed dtype (float4, float6, bits) is one stored byte.
enum class DType : uint8_t {
  boolean,
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  float8_e4m3fn,
  float8_e5m2,
  float8_e4m3fnuz,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  complex32,
  complex64,
  complex128,
  float4_e2m1fn_x2,
  float6_e2m3fn,  // The two float6 dtypes are safetensors' alone.
  float6_e3m2fn,
  bits8,
  bits16,
  bits1x8,
  bits2x4,
  bits4x2,
  any_float,  // `float` in a description: any floating dtype. Counts as 4 bytes.
};

// Packed dtypes can be moved but not converted.
enum class DTypeKind : uint8_t { boolean, integer, floating, complex, packed };

DTypeKind kind_of(DType dtype);
int64_t size_bytes(DType dtype);
inline bool is_floating(DType dtype) { return kind_of(dtype) == DTypeKind::floating; }
inline bool is_integer(DType dtype) { return kind_of(dtype) == DTypeKind::integer; }
inline bool is_float8(DType dtype) { return is_floating(dtype) && size_bytes(dtype) == 1; }

// Equal, or both floating and one of them `float`.
bool dtypes_agree(DType a, DType b);
// The least and greatest finite values of a boolean, integer or floating dtype.
double lowest_value(DType dtype);
double highest_value(DType dtype);
// Whether every value of `from` is a value of `to`.
bool holds_exactly(DType to, DType from);

std::string_view dtype_name(DType dtype);  // "float32", "bool", "float"
// Also takes fp16, bf16, half, F32, torch.float32 and the like, in any letter case.
std::optional<DType> parse_dtype(std::string_view name);
std::vector<std::string> dtype_names();

}  // namespace regraft
