#pragma once

#include <optional>
#include <string_view>

#include "engine/checkpoint/tree.h"
#include "engine/core/dtype.h"
#include "engine/core/shape.h"

namespace regraft {

// The dtype of a class such as `FloatStorage`. Quantized storages hold plain integers.
std::optional<DType> storage_dtype(std::string_view class_name);
// Returns nullopt for newer dtypes, which have no typed storage class.
std::optional<std::string_view> storage_class(DType dtype);

// The dtype that a global such as `torch.float32` stands for.
std::optional<DType> torch_dtype(const Tree& tree, ValueId node);
// Throws BadInput, naming the format, for a dtype that PyTorch lacks.
std::string_view torch_dtype_name(DType dtype);

// The integers of a list, a tuple or a torch.Size, or nullopt if there are more than kMaxRank.
std::optional<Shape> integers_of(const Tree& tree, ValueId node);

}  // namespace regraft
