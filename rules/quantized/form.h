#pragma once

#include <array>
#include <functional>
#include <optional>

#include "engine/plan/graph.h"

namespace regraft {

// The size of a block that takes in its whole axis, however long that becomes.
inline constexpr int64_t kWholeAxis = kMaxElements;

// One value for each block of a weight. The last block of an axis may be partial.
struct Field {
  Expr value{};
  Shape block{};
};

// What all schemes have in common: weight = (code - zero) * scale + offset. The fields keep their
// stored bits, and their axes are in the order in which the scheme stores them.
struct Form {
  enum class Axes : uint8_t { as_plain, transposed, flat };

  Shape shape;  // Of the plain weight.
  Axes axes = Axes::as_plain;
  Field codes{};  // Unpacked, unless they have a block type.
  Field scale{};
  Field zero{};
  Field offset{};
  Field tensor_scale{};  // Multiplies the scale, or divides it.
  // GPTQ's g_idx, which gives each row its group, and what it is when the groups are in order.
  Field group_index{};
  Field usual_index{};

  int bits = 8;
  Expr table{};     // What each code stands for, if not for itself.
  int middle = 0;   // The zero of a scheme that stores none, or of a symmetric one.
  double unit = 1;  // Multiplies the result.
  int lowest_zero = 0;
  bool is_symmetric = true;
  bool has_power_of_two_scales = false;
  bool divides_by_tensor_scale = false;
  bool has_scattered_groups = false;
};

inline constexpr std::array kFields = {&Form::codes,      &Form::scale,        &Form::zero,
                                       &Form::offset,     &Form::tensor_scale, &Form::group_index,
                                       &Form::usual_index};

inline Field each_element(Expr value) { return {value, Shape(value->shape.size(), 1)}; }
// Blocks that end in these sizes, and are 1 on the axes before.
Shape blocks_of(size_t rank, const Shape& last);
Shape block_counts(const Shape& shape, const Shape& block);

// Between the plain weight's axes and those of the fields.
Expr to_stored_axes(Graph& graph, Expr plain, Form::Axes axes);
Expr to_plain_axes(Graph& graph, Expr stored, const Form& form);

// A field's value for each element of a tensor of this shape.
Expr spread(Graph& graph, const Field& field, const Shape& shape);
// The float32 scale, the tensor's included.
Field effective_scale(Graph& graph, const Form& form);
// The float32 values, on the stored axes.
Expr decode(Graph& graph, const Form& form);
// Row i of `rows` is in group i / group_size.
Field usual_group_index(Graph& graph, size_t rank, int64_t rows, int64_t group_size);

// The blocks that the scheme of `like` gives this field in a weight of another rank.
Shape blocks_like(const Field& like, size_t rank);

// The form of `plain` with every code and scale kept, if it only moves decoded weights, and keeps
// their blocks whole. `decoded` knows the results of `decode`, and gives null for other nodes.
std::optional<Form> keep_codes(Graph& graph, Expr plain, const Form& like,
                               const std::function<const Form*(Expr)>& decoded);
// Rounds to nearest. Rejects a block type that cannot be written.
Form round_anew(Graph& graph, Expr plain, const Form& like);

}  // namespace regraft
