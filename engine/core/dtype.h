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
  // GGUF's block types. Such a tensor has its real shape, and whole blocks along its last axis.
  q4_0,
  q4_1,
  q5_0,
  q5_1,
  q8_0,
  q2_k,
  q3_k,
  q4_k,
  q5_k,
  q6_k,
  iq4_nl,
  iq4_xs,
  mxfp4,
  q8_k,  // From here on, they can only be moved.
  iq1_s,
  iq1_m,
  iq2_xxs,
  iq2_xs,
  iq2_s,
  iq3_xxs,
  iq3_s,
  tq1_0,
  tq2_0,
  nvfp4,
  q1_0,
  any_float,  // `float` in a description: any floating dtype. Counts as 4 bytes.
};

// Packed dtypes can be moved but not converted.
enum class DTypeKind : uint8_t { boolean, integer, floating, complex, packed };

DTypeKind kind_of(DType dtype);
int64_t size_bytes(DType dtype);      // Of a block type: of one block.
int64_t block_elements(DType dtype);  // 1 for all but the block types.
inline bool is_block_type(DType dtype) { return block_elements(dtype) > 1; }
inline bool can_decode(DType block_type) {
  return block_type >= DType::q4_0 && block_type <= DType::mxfp4;
}
inline bool can_encode(DType block_type) {
  return block_type == DType::q4_0 || block_type == DType::q8_0;
}
inline int64_t size_bytes(DType dtype, int64_t count) {
  return count / block_elements(dtype) * size_bytes(dtype);
}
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
