#include "engine/formats/torch/torch_types.h"

#include "engine/checkpoint/plain_data.h"
#include "engine/formats/writing.h"

namespace regraft {
namespace {

// If several classes hold one dtype, the first is the one that is written.
constexpr std::pair<std::string_view, DType> kStorageClasses[] = {
    {"FloatStorage", DType::float32},
    {"HalfStorage", DType::float16},
    {"BFloat16Storage", DType::bfloat16},
    {"DoubleStorage", DType::float64},
    {"LongStorage", DType::int64},
    {"IntStorage", DType::int32},
    {"ShortStorage", DType::int16},
    {"CharStorage", DType::int8},
    {"ByteStorage", DType::uint8},
    {"BoolStorage", DType::boolean},
    {"ComplexFloatStorage", DType::complex64},
    {"ComplexDoubleStorage", DType::complex128},
    {"UntypedStorage", DType::uint8},
    {"_UntypedStorage", DType::uint8},
    {"QInt8Storage", DType::int8},
    {"QUInt8Storage", DType::uint8},
    {"QInt32Storage", DType::int32},
    {"QUInt4x2Storage", DType::uint8},
    {"QUInt2x4Storage", DType::uint8},
};

bool torch_has(DType dtype) {
  return dtype != DType::float6_e2m3fn && dtype != DType::float6_e3m2fn && !is_block_type(dtype);
}

}  // namespace

std::optional<DType> storage_dtype(std::string_view class_name) {
  for (const auto& [name, dtype] : kStorageClasses) {
    if (name == class_name) return dtype;
  }
  return std::nullopt;
}

std::optional<std::string_view> storage_class(DType dtype) {
  for (const auto& [name, held] : kStorageClasses) {
    if (held == dtype) return name;
  }
  return std::nullopt;
}

std::optional<DType> torch_dtype(const Tree& tree, ValueId node) {
  const auto* global = tree.get<value::Global>(node);
  if (!global || global->module != "torch") return std::nullopt;
  const std::optional<DType> dtype = parse_dtype(global->name);
  if (dtype && is_block_type(*dtype)) return std::nullopt;
  return dtype == DType::any_float ? DType::float32 : dtype;
}

std::string_view torch_dtype_name(DType dtype) {
  if (!torch_has(dtype)) fail_dtype("PyTorch", "a tensor", dtype);
  return dtype_name(dtype);
}

std::optional<Shape> integers_of(const Tree& tree, ValueId node) {
  const std::vector<ValueId>* items = plain_list(tree, node);
  if (!items || std::ssize(*items) > kMaxRank) return std::nullopt;
  Shape integers;
  for (const ValueId item : *items) {
    const auto* integer = tree.get<int64_t>(item);
    if (!integer) return std::nullopt;
    integers.push_back(*integer);
  }
  return integers;
}

}  // namespace regraft
