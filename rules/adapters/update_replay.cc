// Takes an update of low rank through the primitives of a plan.

#include <algorithm>

#include "engine/plan/reshape_groups.h"
#include "engine/plan/trace.h"
#include "rules/actions/arithmetic.h"
#include "rules/actions/shapes.h"
#include "rules/actions/tensor_algebra.h"
#include "rules/adapters/low_rank.h"

namespace regraft {
namespace {

using Update = UpdateReplay::Update;
using Arithmetic = op::Elementwise::Kind;

void check_no_dora(const LowRank& update) {
  if (update.magnitude) refuse_adapter("this changes the norms of its rows, by which DoRA divides");
}

[[noreturn]] void refuse_as_nonlinear() {
  refuse_adapter(
      "this is not linear in the adapted weight, so the update has no low rank after it");
}

Shape with_size(Shape shape, size_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

// Broadcasts them on every other axis.
Expr joined_factors(Graph& graph, std::vector<Expr> factors, size_t axis) {
  Shape shape = with_size(factors[0]->shape, axis, 1);
  DType dtype = factors[0]->dtype;
  for (const Expr factor : factors) {
    shape = broadcast_shape(shape, with_size(factor->shape, axis, 1));
    if (factor->dtype != dtype) dtype = working_dtype(factors);
  }
  for (Expr& factor : factors)
    factor =
        graph.broadcast(graph.cast(factor, dtype), with_size(shape, axis, factor->shape[axis]));
  return graph.concat(factors, static_cast<int>(axis));
}

Expr in_own_dtype(Graph& graph, const char* text, Expr factor,
                  const Variables::mapped_type& other) {
  return round_to_dtype(graph, formula(graph, text, {{"x", factor}, {"y", other}}), factor->dtype);
}

// One layer has one scale, so the others go into B. Returns an update with that scale.
LowRank with_common_scale(Graph& graph, std::vector<Update>& updates) {
  const auto size = [](const Update& update) { return update ? std::abs(update->scale) : -1; };
  const LowRank largest = std::ranges::max(updates, {}, size).value();
  for (Update& update : updates) {
    if (update && update->scale != largest.scale)
      update->b = in_own_dtype(graph, "x * y", update->b, update->scale / largest.scale);
  }
  return largest;
}

// What a formula has broadcast, with size 1 on those axes again, and an axis for the rank.
Expr without_broadcast(Graph& graph, Expr value) {
  Shape shape = without_repeats(value, value->shape);
  if (const auto* view = std::get_if<op::View>(&value->op)) {
    value = graph.view(view->input, view->axes, shape);
  } else if (const op::Fill* constant = as_constant(value)) {
    value = graph.fill(*constant, shape, value->dtype);
  }
  shape.push_back(1);
  return graph.reshape(value, shape);
}

Expr reshaped_factor(Graph& graph, Expr factor, Expr node) {
  const Shape& old = inputs(node)[0]->shape;
  Shape full = factor->shape;
  Shape shape(node->shape.size(), 1);
  for (const ReshapeGroup& group : reshape_groups(node->shape, old)) {
    if (std::ranges::all_of(group.input_axes, [&](size_t axis) { return full[axis] == 1; }))
      continue;
    for (const size_t axis : group.input_axes) full[axis] = old[axis];
    for (const size_t axis : group.output_axes) shape[axis] = node->shape[axis];
  }
  shape.push_back(full.back());
  return graph.reshape(graph.broadcast(factor, full), shape);
}

Expr moved_factor(Graph& graph, Expr factor, Expr node) {
  if (const auto* gather = std::get_if<op::Gather>(&node->op))
    return factor->shape[gather->axis] == 1 ? factor
                                            : graph.gather(factor, gather->axis, gather->indices);
  if (const auto* lookup = std::get_if<op::Lookup>(&node->op))
    return factor->shape[lookup->axis] == 1 ? factor
                                            : graph.lookup(factor, lookup->axis, lookup->indices);
  if (is<op::Reshape>(node)) return reshaped_factor(graph, factor, node);
  std::vector<op::ViewAxis> axes = std::get<op::View>(node->op).axes;
  Shape shape = node->shape;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (factor->shape[axes[i].axis] == 1) std::tie(axes[i].start, shape[i]) = std::pair(0, 1);
  }
  axes.push_back({static_cast<int>(axes.size())});
  shape.push_back(factor->shape.back());
  return graph.view(factor, axes, shape);
}

// Of an axis of size 1: the nearest axis before it, or else after it, along which just one factor
// varies.
bool belongs_to_inputs(const LowRank& update, int axis) {
  const Shape& a = update.a->shape;
  const Shape& b = update.b->shape;
  for (int other = axis; other >= 0; --other) {
    if (a[other] != b[other]) return a[other] > 1;
  }
  for (size_t other = axis; other + 1 < a.size(); ++other) {
    if (a[other] != b[other]) return a[other] > 1;
  }
  return false;
}

}  // namespace

Update UpdateReplay::operator()(Expr expr) {
  if (const auto found = done_.find(expr); found != done_.end()) return found->second;
  const Update update = element_count(expr->shape) > 0 ? replay(expr) : Update();
  return done_[expr] = update;
}

Update UpdateReplay::replay(Expr node) {
  if (is<op::Read>(node)) return update_of_read_(node);
  std::vector<Expr> operands = inputs(node);
  if (is<op::Lookup>(node)) operands.resize(1);  // It keeps the indices that the base gets.
  std::vector<Update> updates;
  updates.reserve(operands.size());
  for (const Expr operand : operands) updates.push_back((*this)(operand));
  if (std::ranges::none_of(updates, &Update::has_value)) return {};
  if (is<op::Concat>(node)) return concatenated(node, std::move(updates));
  if (is<op::Elementwise>(node)) return computed(node, std::move(updates));
  const Update& first = updates.front();
  const Update& last = updates.back();
  if (is<op::Matmul>(node) && node->shape.size() == 2 && first && !last)
    return projected(*first, operands[1], 1);
  if (is<op::Matmul>(node) && node->shape.size() == 2 && last && !first)
    return projected(*last, operands[0], 0);
  if (is<op::AssertEqual>(node)) {
    const auto is_as_first = [&](const Update& each) {
      return first && each && each->a == first->a && each->b == first->b &&
             each->scale == first->scale;
    };
    if (!std::ranges::all_of(updates, is_as_first))
      refuse_adapter("this joins equal weights whose updates differ");
    return first;
  }
  if (is<op::Cast>(node)) return first;
  if (first && (only_moves_data(node) || is<op::Lookup>(node))) return moved(node, *first);
  const auto* reduce = std::get_if<op::Reduce>(&node->op);
  if (!first || !reduce || reduce->kind != op::Reduce::Kind::sum) refuse_as_nonlinear();
  return summed(node, *first);
}

LowRank UpdateReplay::moved(Expr node, LowRank update) {
  const Expr old = update.a;
  for (Expr* factor : {&update.a, &update.b, &update.magnitude}) {
    if (*factor) *factor = moved_factor(graph_, *factor, node);
  }
  // A move that only reorders the inputs leaves the norms of the rows alone.
  const auto* gather = std::get_if<op::Gather>(&node->op);
  const bool repeats = gather && std::set(gather->indices.begin(), gather->indices.end()).size() <
                                     gather->indices.size();
  if (update.a != old && (repeats || is<op::Lookup>(node) ||
                          element_count(update.a->shape) != element_count(old->shape)))
    update.dora_inputs = 0;
  return update;
}

// Members that differ in the other factor get columns of their own, which are zero for the rest.
LowRank UpdateReplay::concatenated(Expr node, std::vector<Update> members) {
  const auto& [values, axis] = std::get<op::Concat>(node->op);
  LowRank result = with_common_scale(graph_, members);
  const size_t last = node->shape.size();
  const auto along_axis = [&, &values = values, axis = axis](Expr LowRank::* factor, int64_t rank,
                                                             const auto& is_taken) {
    std::vector<Expr> parts;
    for (size_t i = 0; i < members.size(); ++i) {
      const Update& member = members[i];
      const int64_t size = values[i]->shape[axis];
      std::vector<Expr> columns;
      if (member && is_taken(*member))
        columns = {
            graph_.broadcast((*member).*factor, with_size(((*member).*factor)->shape, axis, size))};
      const Shape rest = with_size(with_size(Shape(last + 1, 1), axis, size), last,
                                   rank - (columns.empty() ? 0 : columns[0]->shape.back()));
      columns.push_back(graph_.constant(0.0, rest, (result.*factor)->dtype));
      parts.push_back(joined_factors(graph_, columns, last));
    }
    return joined_factors(graph_, parts, axis);
  };
  const auto all = [](const LowRank&) { return true; };
  Expr LowRank::* placed = belongs_to_inputs(result, axis) ? &LowRank::a : &LowRank::b;
  Expr LowRank::* other = placed == &LowRank::a ? &LowRank::b : &LowRank::a;
  std::vector<Expr> others;
  int64_t rank = 0;
  bool is_by_member = is_stacked_ && last == 3 && axis == 0;
  for (const Update& member : members) {
    if (result.magnitude && !(member && member->magnitude))
      refuse_adapter(
          "this pads a layer that has DoRA, or joins it to one that has none, and the new rows "
          "have no magnitudes");
    if (!member) continue;
    if (member->dora_inputs != result.dora_inputs || placed == &LowRank::a) result.dora_inputs = 0;
    if (std::ranges::count(others, (*member).*other) == 0) others.push_back((*member).*other);
    is_by_member |= ((*member).*other)->shape[axis] > 1;
    rank = std::max(rank, member->a->shape.back());
  }
  if (result.magnitude) result.magnitude = along_axis(&LowRank::magnitude, 1, all);
  if (is_by_member) {
    std::tie(result.a, result.b) =
        std::pair(along_axis(&LowRank::a, rank, all), along_axis(&LowRank::b, rank, all));
    return result;
  }
  std::vector<Expr> blocks;
  blocks.reserve(others.size());
  for (const Expr shared : others)
    blocks.push_back(along_axis(placed, shared->shape.back(),
                                [&](const LowRank& member) { return member.*other == shared; }));
  result.*placed = joined_factors(graph_, blocks, last);
  result.*other = joined_factors(graph_, others, last);
  return result;
}

Update UpdateReplay::computed(Expr node, std::vector<Update> operands) {
  const auto& [kind, values] = std::get<op::Elementwise>(node->op);
  const Update first = operands.front();
  Update& last = operands.back();
  if (kind == Arithmetic::multiply && last && !first) return multiplied(*last, values[0], "x * y");
  if (kind == Arithmetic::multiply && first && !last) return multiplied(*first, values[1], "x * y");
  if (kind == Arithmetic::divide && first && !last) return multiplied(*first, values[1], "x / y");
  if (kind != Arithmetic::add && kind != Arithmetic::subtract && kind != Arithmetic::negate)
    refuse_as_nonlinear();
  if (last && kind != Arithmetic::add) last->b = in_own_dtype(graph_, "x * y", last->b, -1.0);
  LowRank sum = with_common_scale(graph_, operands);
  if (kind != Arithmetic::negate) check_no_dora(sum);
  std::vector<Expr> a;
  std::vector<Expr> b;
  for (const Update& term : operands) {
    if (term) a.push_back(term->a);
    if (term) b.push_back(term->b);
  }
  sum.a = joined_factors(graph_, a, node->shape.size());
  sum.b = joined_factors(graph_, b, node->shape.size());
  return sum;
}

// The factor may vary along the outputs or along the inputs, but not along both.
Update UpdateReplay::multiplied(LowRank update, Expr factor, const char* text) {
  factor = without_broadcast(graph_, updated_(factor));
  if (without_casts(factor) == graph_.constant(0.0, factor->shape, without_casts(factor)->dtype))
    return {};
  const auto goes_into = [&](Expr own, Expr other) {
    for (size_t axis = 0; axis < factor->shape.size(); ++axis) {
      if (factor->shape[axis] > own->shape[axis] && other->shape[axis] > 1) return false;
    }
    return true;
  };
  if (goes_into(update.b, update.a)) {
    update.b = in_own_dtype(graph_, text, update.b, factor);
    if (update.magnitude)
      update.magnitude =
          in_own_dtype(graph_, text, update.magnitude, formula(graph_, "abs(x)", {{"x", factor}}));
    return update;
  }
  if (!goes_into(update.a, update.b))
    refuse_adapter(
        "this scales each element in its own way, so the update has no low rank after it");
  check_no_dora(update);
  update.a = in_own_dtype(graph_, text, update.a, factor);
  return update;
}

LowRank UpdateReplay::summed(Expr node, LowRank update) {
  check_no_dora(update);
  const auto& reduce = std::get<op::Reduce>(node->op);
  for (const int axis : reduce.axes) {
    if (update.a->shape[axis] > 1 && update.b->shape[axis] > 1)
      refuse_adapter("this adds up several updates, each with factors of its own");
    Expr& factor = update.a->shape[axis] > 1 ? update.a : update.b;
    const Expr full =
        graph_.broadcast(factor, with_size(factor->shape, axis, reduce.input->shape[axis]));
    factor = in_own_dtype(graph_, "sum(x, y)", full, int64_t{axis});
  }
  return update;
}

// The product with a matrix that takes up this axis of the weight.
LowRank UpdateReplay::projected(LowRank update, Expr matrix, int axis) {
  check_no_dora(update);
  matrix = updated_(matrix);
  if (axis == 1) matrix = formula(graph_, "transpose(x)", {{"x", matrix}});
  const bool is_in_a = belongs_to_inputs(update, axis);
  Expr& factor = is_in_a ? update.a : update.b;
  if ((is_in_a ? update.b : update.a)->shape[axis] > 1 || factor->shape[1 - axis] > 1)
    refuse_as_nonlinear();
  const Shape shape = factor->shape;
  const Expr full = graph_.broadcast(graph_.reshape(factor, {shape[axis], shape.back()}),
                                     {matrix->shape[1], shape.back()});
  factor = graph_.reshape(in_own_dtype(graph_, "y @ x", full, matrix),
                          with_size(shape, axis, matrix->shape[0]));
  return update;
}

}  // namespace regraft
