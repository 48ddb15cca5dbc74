#include "engine/core/dtype.h"

#include <array>
#include <cfloat>

#include "engine/core/text.h"

namespace regraft {
namespace {

struct DTypeRow {
  DType dtype;
  std::string_view name;
  std::string_view aliases;  // Between spaces.
  DTypeKind kind;
  int size_bytes;
  double lowest = 0;
  double highest = 0;
  int precision_bits = 0;
  double least_positive = 1;
  bool has_infinity = false;
  bool has_negative_zero = false;
  int block_elements = 1;
};

constexpr DTypeRow block_row(DType dtype, std::string_view name, int elements, int bytes) {
  return {.dtype = dtype,
          .name = name,
          .kind = DTypeKind::packed,
          .size_bytes = bytes,
          .block_elements = elements};
}

// clang-format off
constexpr auto kDTypes = std::to_array<DTypeRow>({
  {DType::boolean, "bool", " boolean ", DTypeKind::boolean, 1, 0, 1, 1},
  {DType::uint8, "uint8", " u8 byte ", DTypeKind::integer, 1, 0, 255, 8},
  {DType::int8, "int8", " i8 ", DTypeKind::integer, 1, -128, 127, 7},
  {DType::uint16, "uint16", " u16 ", DTypeKind::integer, 2, 0, 65535, 16},
  {DType::int16, "int16", " i16 short ", DTypeKind::integer, 2, -32768, 32767, 15},
  {DType::uint32, "uint32", " u32 ", DTypeKind::integer, 4, 0, 0x1p32 - 1, 32},
  {DType::int32, "int32", " i32 int ", DTypeKind::integer, 4, -0x1p31, 0x1p31 - 1, 31},
  // The greatest 64-bit integers are no doubles: these are the greatest doubles that fit.
  {DType::uint64, "uint64", " u64 ", DTypeKind::integer, 8, 0, 0x1p64 - 2048, 64},
  {DType::int64, "int64", " i64 long ", DTypeKind::integer, 8, -0x1p63, 0x1p63 - 1024, 63},
  {DType::float16, "float16", " f16 fp16 half ", DTypeKind::floating, 2,
   -65504, 65504, 11, 0x1p-24, true, true},
  {DType::bfloat16, "bfloat16", " bf16 ", DTypeKind::floating, 2,
   -0x1.fep127, 0x1.fep127, 8, 0x1p-133, true, true},
  {DType::float32, "float32", " f32 fp32 single ", DTypeKind::floating, 4,
   -FLT_MAX, FLT_MAX, 24, 0x1p-149, true, true},
  {DType::float64, "float64", " f64 fp64 double ", DTypeKind::floating, 8,
   -DBL_MAX, DBL_MAX, 53, 0x1p-1074, true, true},
  {DType::float8_e4m3fn, "float8_e4m3fn", " f8_e4m3 fp8_e4m3 fp8_e4m3fn ", DTypeKind::floating, 1,
   -448, 448, 4, 0x1p-9, false, true},
  {DType::float8_e5m2, "float8_e5m2", " f8_e5m2 fp8_e5m2 ", DTypeKind::floating, 1,
   -57344, 57344, 3, 0x1p-16, true, true},
  {DType::float8_e4m3fnuz, "float8_e4m3fnuz", " f8_e4m3fnuz ", DTypeKind::floating, 1,
   -240, 240, 4, 0x1p-10},
  {DType::float8_e5m2fnuz, "float8_e5m2fnuz", " f8_e5m2fnuz ", DTypeKind::floating, 1,
   -57344, 57344, 3, 0x1p-17},
  {DType::float8_e8m0fnu, "float8_e8m0fnu", " f8_e8m0 ", DTypeKind::floating, 1,
   0x1p-127, 0x1p127, 1, 0x1p-127},
  {DType::complex32, "complex32", " c32 chalf ", DTypeKind::complex, 4,
   -65504, 65504, 11, 0x1p-24, true, true},
  {DType::complex64, "complex64", " c64 cfloat ", DTypeKind::complex, 8,
   -FLT_MAX, FLT_MAX, 24, 0x1p-149, true, true},
  {DType::complex128, "complex128", " c128 cdouble ", DTypeKind::complex, 16,
   -DBL_MAX, DBL_MAX, 53, 0x1p-1074, true, true},
  {DType::float4_e2m1fn_x2, "float4_e2m1fn_x2", " f4 ", DTypeKind::packed, 1},
  {DType::float6_e2m3fn, "float6_e2m3fn", " f6_e2m3 ", DTypeKind::packed, 1},
  {DType::float6_e3m2fn, "float6_e3m2fn", " f6_e3m2 ", DTypeKind::packed, 1},
  {DType::bits8, "bits8", "", DTypeKind::packed, 1},
  {DType::bits16, "bits16", "", DTypeKind::packed, 2},
  {DType::bits1x8, "bits1x8", "", DTypeKind::packed, 1},
  {DType::bits2x4, "bits2x4", "", DTypeKind::packed, 1},
  {DType::bits4x2, "bits4x2", "", DTypeKind::packed, 1},
  block_row(DType::q4_0, "q4_0", 32, 18),
  block_row(DType::q4_1, "q4_1", 32, 20),
  block_row(DType::q5_0, "q5_0", 32, 22),
  block_row(DType::q5_1, "q5_1", 32, 24),
  block_row(DType::q8_0, "q8_0", 32, 34),
  block_row(DType::q2_k, "q2_k", 256, 84),
  block_row(DType::q3_k, "q3_k", 256, 110),
  block_row(DType::q4_k, "q4_k", 256, 144),
  block_row(DType::q5_k, "q5_k", 256, 176),
  block_row(DType::q6_k, "q6_k", 256, 210),
  block_row(DType::iq4_nl, "iq4_nl", 32, 18),
  block_row(DType::iq4_xs, "iq4_xs", 256, 136),
  block_row(DType::mxfp4, "mxfp4", 32, 17),
  block_row(DType::q8_k, "q8_k", 256, 292),
  block_row(DType::iq1_s, "iq1_s", 256, 50),
  block_row(DType::iq1_m, "iq1_m", 256, 56),
  block_row(DType::iq2_xxs, "iq2_xxs", 256, 66),
  block_row(DType::iq2_xs, "iq2_xs", 256, 74),
  block_row(DType::iq2_s, "iq2_s", 256, 82),
  block_row(DType::iq3_xxs, "iq3_xxs", 256, 98),
  block_row(DType::iq3_s, "iq3_s", 256, 110),
  block_row(DType::tq1_0, "tq1_0", 256, 54),
  block_row(DType::tq2_0, "tq2_0", 256, 66),
  block_row(DType::nvfp4, "nvfp4", 64, 36),
  block_row(DType::q1_0, "q1_0", 128, 18),
  {DType::any_float, "float", "", DTypeKind::floating, 4,
   -FLT_MAX, FLT_MAX, 24, 0x1p-149, true, true},
});
// clang-format on

constexpr bool dtypes_are_in_order() {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].dtype != static_cast<DType>(i)) return false;
  }
  return kDTypes.back().dtype == DType::any_float;
}
static_assert(dtypes_are_in_order());

const DTypeRow& dtype_row(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }

}  // namespace

DTypeKind kind_of(DType dtype) { return dtype_row(dtype).kind; }
int64_t size_bytes(DType dtype) { return dtype_row(dtype).size_bytes; }
int64_t block_elements(DType dtype) { return dtype_row(dtype).block_elements; }
double lowest_value(DType dtype) { return dtype_row(dtype).lowest; }
double highest_value(DType dtype) { return dtype_row(dtype).highest; }
std::string_view dtype_name(DType dtype) { return dtype_row(dtype).name; }

bool dtypes_agree(DType a, DType b) {
  const bool either_is_open = a == DType::any_float || b == DType::any_float;
  return a == b || (either_is_open && is_floating(a) && is_floating(b));
}

bool holds_exactly(DType to, DType from) {
  if (to == from) return true;
  const DTypeRow& wide = dtype_row(to);
  const DTypeRow& narrow = dtype_row(from);
  if (wide.kind == DTypeKind::packed || narrow.kind == DTypeKind::packed) return false;
  if (narrow.kind == DTypeKind::complex && wide.kind != DTypeKind::complex) return false;
  return wide.lowest <= narrow.lowest && wide.highest >= narrow.highest &&
         wide.precision_bits >= narrow.precision_bits &&
         wide.least_positive <= narrow.least_positive &&
         (wide.has_infinity || !narrow.has_infinity) &&
         (wide.has_negative_zero || !narrow.has_negative_zero);
}

std::optional<DType> parse_dtype(std::string_view name) {
  std::string spelling = lower_case(name);
  if (spelling == "torch.float") return DType::float32;
  for (const std::string_view prefix : {"torch.", "tf.", "np.", "numpy."}) {
    if (spelling.starts_with(prefix)) spelling.erase(0, prefix.size());
  }
  if (spelling.find(' ') != std::string::npos) return std::nullopt;
  const std::string word = ' ' + spelling + ' ';
  for (const DTypeRow& row : kDTypes) {
    if (row.name == spelling || row.aliases.find(word) != std::string_view::npos) return row.dtype;
  }
  return std::nullopt;
}

std::vector<std::string> dtype_names() {
  std::vector<std::string> names;
  names.reserve(kDTypes.size());
  for (const DTypeRow& row : kDTypes) names.emplace_back(row.name);
  return names;
}

}  // namespace regraft
