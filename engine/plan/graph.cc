#include "engine/plan/graph.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <unordered_set>

#include "engine/checkpoint/boxes.h"
#include "engine/core/overloaded.h"

namespace regraft {
namespace {

// Hashes only the fields that tell most nodes apart. Equality handles the rest.
size_t hash_node(const Node& node) {
  uint64_t hash = node.op.index();
  const auto mix = [&](uint64_t number) {
    hash = std::rotl(hash ^ number, 27) * 0x9e3779b97f4a7c15;
  };
  std::ranges::for_each(node.shape, mix);
  for (const Expr input : inputs(&node)) mix(input->id);
  if (const auto* read = std::get_if<op::Read>(&node.op)) {
    mix(read->source.index);
    mix(read->tensor);
  } else if (const auto* view = std::get_if<op::View>(&node.op)) {
    for (const op::ViewAxis& axis : view->axes) mix(axis.start);
  } else if (const auto* fill = std::get_if<op::Fill>(&node.op)) {
    mix(std::visit(Overloaded{
                       [](const op::Fill::Constant& constant) {
                         return std::visit([](auto n) { return std::bit_cast<uint64_t>(n); },
                                           constant.value);
                       },
                       [](const op::Fill::Identity&) { return uint64_t{0}; },
                       [](const op::Fill::Literal& literal) -> uint64_t {
                         return std::hash<std::string>()(literal.bytes);
                       },
                       [](const auto& random) { return random.key; },
                   },
                   fill->method));
  }
  return hash;
}

}  // namespace

struct Graph::Nodes {
  struct HashNode {
    size_t operator()(Expr node) const { return hash_node(*node); }
  };

  struct SameNode {
    bool operator()(Expr a, Expr b) const {
      return a->dtype == b->dtype && a->shape == b->shape && a->op == b->op;
    }
  };

  int32_t next_id() const { return first_id + static_cast<int32_t>(all.size()); }

  int32_t first_id = 0;
  std::deque<Node> all;
  std::unordered_set<Expr, HashNode, SameNode> index;
};

Graph::Graph() : nodes_(std::make_unique<Nodes>()) {}
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

Graph Graph::on_top_of(const Graph& below) {
  Graph graph;
  graph.nodes_->first_id = below.nodes_->next_id();
  return graph;
}

Expr Graph::intern(Op op, Shape shape, DType dtype) {
  const int32_t id = nodes_->next_id();
  Node& node = nodes_->all.emplace_back(Node{std::move(op), std::move(shape), dtype, id});
  for (const Expr input : inputs(&node)) node.depth = std::max(node.depth, input->depth + 1);
  const auto [found, added] = nodes_->index.insert(&node);
  if (!added) nodes_->all.pop_back();
  return *found;
}

Expr Graph::read(SourceId source, TensorId tensor, Shape shape, DType dtype) {
  return intern(op::Read{source, tensor}, std::move(shape), dtype);
}

Expr Graph::read(SourceId source, TensorId tensor, const TensorInfo& info) {
  return intern(op::Read{source, tensor, info.content}, info.shape, info.dtype);
}

Expr Graph::fill(op::Fill fill, Shape shape, DType dtype) {
  return intern(fill, std::move(shape), dtype);
}

Expr Graph::constant(std::variant<int64_t, double> value, const Shape& shape, DType dtype) {
  return fill({op::Fill::Constant{value}}, shape, dtype);
}

Expr Graph::cast(Expr input, DType dtype, bool saturate) {
  return input->dtype == dtype ? input : intern(op::Cast{input, saturate}, input->shape, dtype);
}

Expr Graph::repack(const op::Repack& repack, Shape shape, DType dtype) {
  const auto* inner = std::get_if<op::Repack>(&repack.input->op);
  if (inner && !inner->table && !inner->block_type && !repack.block_type) {
    if (!repack.packs && !inner->packs && repack.fields == op::Repack::Fields())
      return intern(op::Repack{inner->input, false, inner->fields, repack.table}, shape, dtype);
    // Packing anew would clear the padding of a row.
    const bool is_lossless = inner->packs || repack.input->shape.back() * repack.fields.bits ==
                                                 8 * size_bytes(dtype, shape.back());
    if (inner->packs != repack.packs && inner->fields == repack.fields && !repack.table &&
        is_lossless && inner->input->shape == shape && inner->input->dtype == dtype)
      return inner->input;
  }
  return intern(repack, std::move(shape), dtype);
}

Expr Graph::unpack(Expr packed, op::Repack::Fields fields, int64_t count) {
  Shape shape = packed->shape;
  shape.back() = count;
  return repack({packed, false, fields}, std::move(shape), DType::uint8);
}

Expr Graph::pack(Expr codes, op::Repack::Fields fields, DType dtype) {
  Shape shape = codes->shape;
  shape.back() = divide_up(shape.back() * fields.bits, 8 * size_bytes(dtype));
  return repack({codes, true, fields}, std::move(shape), dtype);
}

Expr Graph::look_up(Expr table, Expr codes) {
  return repack({.input = codes, .table = table}, codes->shape, DType::float32);
}

Expr Graph::nearest(Expr table, Expr values) {
  return repack({.input = values, .packs = true, .table = table}, values->shape, DType::uint8);
}

Expr Graph::elementwise(op::Elementwise::Kind kind, std::vector<Expr> inputs) {
  const Expr last = inputs.back();
  if (kind == op::Elementwise::Kind::add && inputs.size() == 1) return last;
  return intern(op::Elementwise{kind, std::move(inputs)}, last->shape, last->dtype);
}

Expr Graph::top_k(Expr input, int64_t k, bool gives_indices) {
  return intern(op::TopK{input, k, gives_indices}, gives_indices ? Shape{k} : Shape(),
                gives_indices ? DType::int64 : input->dtype);
}

Expr Graph::reduce(op::Reduce::Kind kind, Expr input, std::vector<int> axes) {
  std::erase_if(axes, [&](int axis) { return input->shape[axis] == 1; });
  if (axes.empty()) return input;
  std::ranges::sort(axes);
  Shape shape = input->shape;
  for (const int axis : axes) shape[axis] = 1;
  if (element_count(input->shape) == 0) return constant(int64_t{0}, shape, input->dtype);
  return intern(op::Reduce{kind, input, std::move(axes)}, std::move(shape), input->dtype);
}

Expr Graph::matmul(Expr left, Expr right) {
  Shape shape = left->shape;
  shape.back() = right->shape.back();
  if (left->shape.back() == 0) return constant(int64_t{0}, shape, left->dtype);
  return intern(op::Matmul{left, right}, std::move(shape), left->dtype);
}

Expr Graph::interpolate(op::Interpolate interpolate, Shape shape) {
  return intern(interpolate, std::move(shape), interpolate.input->dtype);
}

Expr Graph::assert_equal(const std::vector<Expr>& inputs) {
  std::unordered_set<Expr> seen;
  std::vector<Expr> distinct;
  for (const Expr input : inputs) {
    if (seen.insert(input).second) distinct.push_back(input);
  }
  const Expr first = distinct.front();
  if (distinct.size() == 1) return first;
  return intern(op::AssertEqual{std::move(distinct)}, first->shape, first->dtype);
}

Expr Graph::with_inputs(Expr expr, const std::vector<Expr>& inputs) {
  const Shape& shape = expr->shape;
  return std::visit(
      Overloaded{
          [&](const op::Read&) { return expr; },
          [&](const op::Fill&) { return expr; },
          [&](const op::View& op) { return view(inputs[0], op.axes, shape); },
          [&](const op::Reshape&) { return reshape(inputs[0], shape); },
          [&](const op::Gather& op) { return gather(inputs[0], op.axis, op.indices); },
          [&](const op::Lookup& op) { return lookup(inputs[0], op.axis, inputs[1]); },
          [&](const op::Concat& op) { return concat(inputs, op.axis); },
          [&](const op::Cast& op) { return cast(inputs[0], expr->dtype, op.saturate); },
          [&](op::Repack op) {
            op.input = inputs[0];
            if (op.table) op.table = inputs[1];
            return repack(op, shape, expr->dtype);
          },
          [&](const op::Elementwise& op) { return elementwise(op.kind, inputs); },
          [&](const op::TopK& op) { return top_k(inputs[0], op.k, op.gives_indices); },
          [&](const op::Reduce& op) { return reduce(op.kind, inputs[0], op.axes); },
          [&](const op::Matmul&) { return matmul(inputs[0], inputs[1]); },
          [&](op::Interpolate op) {
            op.input = inputs[0];
            return interpolate(op, shape);
          },
          [&](const op::AssertEqual&) { return assert_equal(inputs); },
      },
      expr->op);
}

}  // namespace regraft
