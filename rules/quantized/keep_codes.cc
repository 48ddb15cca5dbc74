// Does to codes and scales what a plan does to the weight that they stand for.

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "engine/checkpoint/boxes.h"
#include "engine/core/overloaded.h"
#include "engine/plan/blocks.h"
#include "engine/plan/reshape_groups.h"
#include "rules/quantized/form.h"

namespace regraft {
namespace {

// Moves one field. A result with no value means that a block is taken apart.
class FieldMover {
 public:
  FieldMover(Graph& graph, Field Form::* field, const std::function<const Form*(Expr)>& decoded)
      : graph_(graph), field_(field), decoded_(decoded) {}

  Field operator()(Expr node) {
    if (const Form* form = decoded_(node)) return form->*field_;
    if (const auto known = done_.find(node); known != done_.end()) return known->second;
    std::vector<Field> operands;
    for (const Expr input : inputs(node)) {
      if (!only_moves_data(node) && !is<op::Lookup>(node) && !is<op::Cast>(node) &&
          !is<op::AssertEqual>(node))
        return {};
      if (!operands.emplace_back((*this)(input)).value) return {};
      if (is<op::Lookup>(node)) break;
    }
    return done_[node] = std::visit(
               Overloaded{
                   [&](const op::View& op) { return view(operands[0], op, node->shape); },
                   [&](const op::Reshape& op) {
                     return reshape(operands[0], op.input->shape, node->shape);
                   },
                   [&](const op::Gather& op) {
                     return pick(operands[0], op.axis, node->shape[op.axis],
                                 operands[0].block[op.axis],
                                 [&](int64_t i) { return op.indices[i]; });
                   },
                   [&](const op::Lookup& op) { return lookup(operands[0], op); },
                   [&](const op::Concat& op) { return concat(operands, op); },
                   [&](const op::AssertEqual&) { return assert_equal(operands); },
                   [&](const op::Cast& op) {
                     const bool is_wide = is_floating(node->dtype) && !is_float8(node->dtype);
                     return is_wide && !op.saturate ? operands[0] : Field();
                   },
                   [](const auto&) { return Field(); },
               },
               node->op);
  }

  // The same values in blocks of another size.
  Field with_block(const Field& field, int axis, int64_t size, int64_t block) const {
    if (!field.value || field.block[axis] == block) return field;
    return pick(field, axis, size, block, std::identity());
  }

 private:
  // Element i of the axis becomes what `old_index(i)` was. Each new block must lie in one old one.
  Field pick(Field field, int axis, int64_t size, int64_t block,
             const std::function<int64_t(int64_t)>& old_index) const {
    const int64_t old_block = std::exchange(field.block[axis], block);
    if (field.value->shape[axis] == 1) {
      field.value = graph_.slice(field.value, axis, 0, divide_up(size, block), 0);
      return field;
    }
    std::vector<int64_t> blocks;
    for (int64_t i = 0; i < size; ++i) {
      if (i % block == 0) blocks.push_back(old_index(i) / old_block);
      if (old_index(i) / old_block != blocks.back()) return {};
    }
    field.value = graph_.gather(field.value, axis, std::move(blocks));
    return field;
  }

  Field view(Field field, const op::View& op, const Shape& shape) const {
    std::vector<int> order;
    Shape block;
    for (size_t i = 0; i < shape.size(); ++i) {
      const op::ViewAxis& each = op.axes[i];
      order.push_back(each.axis);
      block.push_back(field.block[each.axis]);
      if (each.step == 1 && shape[i] == op.input->shape[each.axis]) continue;
      field = pick(field, each.axis, shape[i], block.back(),
                   [&](int64_t index) { return each.start + (index * each.step); });
      if (!field.value) return {};
    }
    return {graph_.permute(field.value, order), block};
  }

  Field lookup(Field field, const op::Lookup& op) const {
    if (field.block[op.axis] == 1)
      return {graph_.lookup(field.value, op.axis, op.indices), field.block};
    if (field.value->shape[op.axis] > 1) return {};
    field.block[op.axis] = kWholeAxis;
    return field;
  }

  // Axes that are merged or split must hold their blocks as runs of one length.
  Field reshape(Field field, const Shape& from, const Shape& to) const {
    Shape block(to.size(), 1);
    for (const auto& [outputs, own] : reshape_groups(to, from)) {
      if (outputs.size() == 1 && own.size() == 1) {
        block[outputs[0]] = field.block[own[0]];
        continue;
      }
      int64_t run = 1;
      bool is_whole = true;
      for (auto axis = own.rbegin(); axis != own.rend(); ++axis) {
        const int64_t size = from[*axis];
        const bool is_one = field.value->shape[*axis] == 1;
        const int64_t length = !is_whole ? 1 : is_one ? size : std::gcd(field.block[*axis], size);
        field = with_block(field, static_cast<int>(*axis), size, length);
        is_whole = is_whole && is_one;
        run *= length;
      }
      for (auto axis = outputs.rbegin(); axis != outputs.rend(); ++axis) {
        const int64_t length = std::min(run, to[*axis]);
        if (run % length != 0 || to[*axis] % length != 0) return {};
        block[*axis] = length == to[*axis] ? kWholeAxis : length;
        run /= length;
      }
    }
    return {graph_.reshape(field.value, block_counts(to, block)), block};
  }

  Field concat(std::vector<Field> members, const op::Concat& op) const {
    const Field first = members.front();
    const auto is_shared = [&](const Field& each) {
      return each.value->shape[op.axis] == 1 &&
             (each.value == first.value ||
              (field_ == &Form::group_index && each.block[op.axis] == kWholeAxis));
    };
    if (std::ranges::all_of(members, is_shared)) {
      for (Field& each : members) each.block[op.axis] = kWholeAxis;
      return assert_equal(members);
    }
    // The largest blocks that all members can be cut into.
    Shape block(first.block.size());
    for (size_t i = 0; i < members.size(); ++i) {
      for (size_t axis = 0; axis < block.size(); ++axis) {
        if (members[i].value->shape[axis] > 1)
          block[axis] = std::gcd(block[axis], members[i].block[axis]);
      }
      if (i + 1 < members.size())
        block[op.axis] = std::gcd(block[op.axis], op.inputs[i]->shape[op.axis]);
    }
    std::ranges::replace(block, 0, kWholeAxis);
    std::vector<Expr> values;
    for (size_t i = 0; i < members.size(); ++i) {
      for (int axis = 0; axis < std::ssize(block); ++axis)
        members[i] = with_block(members[i], axis, op.inputs[i]->shape[axis], block[axis]);
      if (members[i].value->dtype != first.value->dtype) return {};
      values.push_back(members[i].value);
    }
    return {graph_.concat(values, op.axis), block};
  }

  Field assert_equal(const std::vector<Field>& members) const {
    std::vector<Expr> values;
    for (const Field& each : members) {
      if (each.block != members[0].block || each.value->dtype != members[0].value->dtype) return {};
      values.push_back(each.value);
    }
    return {graph_.assert_equal(values), members[0].block};
  }

  Graph& graph_;
  Field Form::* field_;
  const std::function<const Form*(Expr)>& decoded_;
  std::unordered_map<Expr, Field> done_;
};

// Where rows have moved, their groups are numbered anew. That is right only if g_idx had them in
// order, as the config says, so applying checks that.
bool renumber_groups(Graph& graph, Form& form) {
  using Kind = op::Elementwise::Kind;
  const Shape& shape = form.group_index.value->shape;
  const size_t rows = shape.size() - 2;
  const Field fresh = usual_group_index(graph, shape.size(), shape[rows], form.scale.block[rows]);
  if (form.usual_index.value == fresh.value) return true;
  const auto wide = [&](Expr index) {
    return graph.cast(graph.broadcast(index, shape), DType::int64);
  };
  const Expr usual = wide(form.usual_index.value);
  const Expr none = graph.elementwise(
      Kind::subtract, {graph.assert_equal({wide(form.group_index.value), usual}), usual});
  form.group_index.value =
      graph.cast(graph.elementwise(Kind::add, {wide(fresh.value), none}), DType::int32);
  form.usual_index = fresh;
  return !form.has_scattered_groups;
}

}  // namespace

std::optional<Form> keep_codes(Graph& graph, Expr plain, const Form& like,
                               const std::function<const Form*(Expr)>& decoded) {
  const Expr stored = to_stored_axes(graph, plain, like.axes);
  const Shape& shape = stored->shape;
  Form form = like;
  form.shape = plain->shape;
  for (const auto member : kFields) {
    Field& field = form.*member;
    if (!field.value) continue;
    Shape block = blocks_like(field, shape.size());
    if (member == &Form::usual_index) std::fill(block.begin(), block.end() - 2, kWholeAxis);
    FieldMover mover(graph, member, decoded);
    field = mover(stored);
    for (int axis = 0; axis < std::ssize(shape); ++axis)
      field = mover.with_block(field, axis, shape[axis], block[axis]);
    if (!field.value) return std::nullopt;
  }
  if (form.group_index.value && !renumber_groups(graph, form)) return std::nullopt;
  if (!without_block_types(graph, form.codes.value)) return std::nullopt;
  return form;
}

}  // namespace regraft
