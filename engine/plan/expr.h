#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/core/dtype.h"
#include "engine/core/shape.h"

namespace regraft {

struct Node;
using Expr = const Node*;  // A Graph interns nodes, so equal expressions are equal pointers.

struct SourceId {
  int index = 0;  // An index into the sources that the plan is executed with.
  // True for an average of files or an earlier step's result. These are numbered separately, and
  // the compiler replaces them all. The executor then uses the flag for its own shared values.
  bool is_intermediate = false;
  auto operator<=>(const SourceId&) const = default;
};

namespace op {

struct Read {
  SourceId source;
  TensorId tensor = 0;
  std::shared_ptr<const std::string> content{};  // If the header gave it.
  bool operator==(const Read& other) const {
    return source == other.source && tensor == other.tensor;
  }
};

// Index i of an output axis is index start + i * step of the input's axis `axis`.
// A negative step flips, and a step of 0 broadcasts.
struct ViewAxis {
  int axis = 0;
  int64_t start = 0;
  int64_t step = 1;
  bool operator==(const ViewAxis&) const = default;
};

// Permutes, slices, flips and broadcasts. It keeps the rank, and maps a box to a box.
struct View {
  Expr input{};
  std::vector<ViewAxis> axes;
  bool operator==(const View&) const = default;
};

// The same elements in the same row-major order.
struct Reshape {
  Expr input{};
  bool operator==(const Reshape&) const = default;
};

struct Gather {
  Expr input{};
  int axis = 0;
  std::vector<int64_t> indices;  // All are in range, and none is negative.
  bool operator==(const Gather&) const = default;
};

// A Gather whose indices are the values of an int64 vector. A negative one counts from the end, and
// one that is out of range is an `overflow`.
struct Lookup {
  Expr input{};
  Expr indices{};
  int axis = 0;
  bool operator==(const Lookup&) const = default;
};

struct Concat {
  std::vector<Expr> inputs;  // There are two or more, and none is empty.
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

// Values that depend only on the element's position. They fit the node's dtype, and are rounded to
// it once. Random fills have floating dtypes, and come from Philox with the given `key`.
struct Fill {
  struct Constant {
    std::variant<int64_t, double> value;
    bool operator==(const Constant& other) const;  // Compares bits, because of -0.0 and NaN.
  };
  // This is torch.nn.init.eye_ at rank 2, and dirac_ at higher ranks.
  struct Identity {
    int64_t groups = 1;
    bool operator==(const Identity&) const = default;
  };
  struct Uniform {
    uint64_t key = 0;
    double low = 0;
    double high = 1;
    bool operator==(const Uniform&) const = default;
  };
  // Truncated to [low, high], which are infinite for a plain normal.
  struct Normal {
    uint64_t key = 0;
    double mean = 0;
    double std = 1;
    double low = 0;
    double high = 0;
    bool operator==(const Normal&) const = default;
  };
  // The elements of a vector, as they are stored.
  struct Literal {
    std::string bytes;
    bool operator==(const Literal&) const = default;
  };
  std::variant<Constant, Identity, Uniform, Normal, Literal> method;
  bool operator==(const Fill&) const = default;
};

// Rounds as PyTorch does. A finite value outside the new dtype's range is an `overflow`, unless
// `saturate` is set, which clamps it. Neither dtype may be packed.
struct Cast {
  Expr input{};
  bool saturate = false;
  bool operator==(const Cast&) const = default;
};

// Packs values along the last axis, or unpacks them. If either side has a block type, that says
// how. Otherwise the packed rows, of any dtype, are little-endian streams of unsigned fields, which
// are uint8 when unpacked. A row's last element is padded with zeros.
struct Repack {
  // Where the fields lie in each 32 bits. All but the first are for fields of 4 bits.
  enum class Order : uint8_t { low_first, high_nibble_first, even_then_odd };
  struct Fields {
    int bits = 8;
    Order order = Order::low_first;
    // 1 is subtracted from each field. If fields fill 32 bits evenly, that borrows from the next.
    bool is_less_one = false;
    bool operator==(const Fields&) const = default;
  };
  Expr input{};
  bool packs = false;
  Fields fields{};
  // The float32 value of each field, if it has one. Packing then takes the nearest.
  Expr table{};
  std::optional<DType> block_type{};  // Its side is uint8 once the plan is complete.
  bool operator==(const Repack&) const = default;
};

// The five kinds of arithmetic below have float32, float64 or int64 inputs, of the node's own
// dtype. Finite operands that give infinity, NaN or a wrapped integer are an `overflow`.

// Every input has the node's shape. `add` takes any number of inputs, and sums them in order.
// Signs and rounding are Python's, and a comparison gives 0 or 1.
struct Elementwise {
  enum class Kind : uint8_t {
    add,
    subtract,
    multiply,
    floor_divide,
    remainder,
    minimum,
    maximum,
    less,
    less_equal,
    equal,
    not_equal,
    negate,
    abs,
    sign,
    select,  // torch.where. Its first input is a bool, and what it does not choose cannot overflow.
    // For int64 only:
    rounded_divide,  // The exact quotient, rounded to nearest even.
    shift_left,
    shift_right,
    bit_and,
    bit_or,
    // For floats only:
    divide,
    round,
    floor,
    sqrt,
    rsqrt,
    // These have no one right result to the last bit. All but `power` are for floats only.
    power,
    exp,
    log,
    sin,
    cos,
    acos,
    tanh,
  };
  Kind kind{};
  std::vector<Expr> inputs;
  bool operator==(const Elementwise&) const = default;
};

// The k-th largest element, as a scalar. With `gives_indices` the input is a vector, and the result
// is the int64 indices of its k largest elements, ascending, with ties to the first. A NaN among
// the elements is an `overflow`.
struct TopK {
  Expr input{};
  int64_t k = 1;
  bool gives_indices = false;
  bool operator==(const TopK&) const = default;
};

// The reduced axes are kept, with size 1.
struct Reduce {
  enum class Kind : uint8_t { sum, min, max };
  Kind kind{};
  Expr input{};
  std::vector<int> axes;  // Ascending, and not empty.
  bool operator==(const Reduce&) const = default;
};

// Multiplies [..., m, k] by [..., k, n]. The leading axes must be equal.
struct Matmul {
  Expr left{};
  Expr right{};
  bool operator==(const Matmul&) const = default;
};

// F.interpolate over the last `axes` axes (1 to 3), to the node's shape. The dtype is never int64.
struct Interpolate {
  enum class Mode : uint8_t { nearest, nearest_exact, linear, cubic, area };
  Expr input{};
  int axes = 2;
  Mode mode = Mode::nearest;
  bool align_corners = false;
  bool antialias = false;
  bool operator==(const Interpolate&) const = default;
};

// Gives the first input, and reports `not-equal` if any other input differs from it in any bit.
struct AssertEqual {
  std::vector<Expr> inputs;
  bool operator==(const AssertEqual&) const = default;
};

}  // namespace op

using Op = std::variant<op::Read, op::View, op::Reshape, op::Gather, op::Lookup, op::Concat,
                        op::Fill, op::Cast, op::Repack, op::Elementwise, op::TopK, op::Reduce,
                        op::Matmul, op::Interpolate, op::AssertEqual>;

struct Node {
  Op op;
  Shape shape;
  DType dtype{};
  int32_t id = 0;  // Ids follow the order of creation, so a node's inputs have lower ids.
  int depth = 0;   // The length of the longest path to a leaf. A plan allows kMaxDepth.
};

inline constexpr int kMaxDepth = 500;

template <class Operation>
bool is(Expr expr) {
  return std::holds_alternative<Operation>(expr->op);
}

// Whether each element of the result is an element of an input, bit for bit, from a place that is
// known without data.
inline bool only_moves_data(Expr expr) {
  return is<op::View>(expr) || is<op::Reshape>(expr) || is<op::Gather>(expr) ||
         is<op::Concat>(expr);
}

inline int64_t value_bytes(const Node& node) {
  return size_bytes(node.dtype, element_count(node.shape));
}

// The data of a literal, or of a tensor whose header gave it. Else null.
std::shared_ptr<const std::string> known_content(Expr expr);

// Null unless all its elements are one constant.
const op::Fill* as_constant(Expr expr);
// `size` is that of a box of `expr`. Returns it with 1 on each axis along which `expr` only repeats
// itself, as a constant or a broadcast does.
Shape without_repeats(Expr expr, Shape size);

// The shortest runs of the last axis that a Repack turns into one another.
struct PackingUnit {
  int64_t inputs = 1;
  int64_t outputs = 1;
  int64_t longer() const { return std::max(inputs, outputs); }
};
PackingUnit packing_unit(const op::Repack& repack, DType result);

std::vector<Expr> inputs(Expr expr);
// Returns `roots` and every node that they depend on, without repeats, in topological order.
std::vector<Expr> reachable(const std::vector<Expr>& roots);

}  // namespace regraft
