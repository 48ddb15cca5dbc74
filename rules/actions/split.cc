#include <fmt/format.h>

#include <algorithm>

#include "engine/core/checked.h"
#include "rules/actions/context.h"
#include "rules/actions/shapes.h"

namespace regraft {
namespace {

void emit_part(ActionContext& context, const Item& item, int64_t index, int64_t count,
               std::string name, Expr value) {
  Item part = item;
  part.tensor.name = std::move(name);
  part.tensor.value = value;
  part.tensor.identity = derive_identity(item.tensor.identity, index);
  // A target puts the parts in its own order, so the diff needs this note to show theirs.
  context.emit(std::move(part), fmt::format("{} of {}", index + 1, count));
}

std::vector<int64_t> part_sizes(const Args& args, int64_t parts, int64_t length) {
  if (!args.has("sizes")) {
    if (length % parts != 0) {
      reject(fmt::format("{} does not split into {} equal parts", length, parts), "give `sizes`");
    }
    return std::vector<int64_t>(parts, length / parts);
  }
  std::vector<int64_t> sizes = args.integers("sizes");
  const std::string asked = shape_text(sizes);
  if (std::ssize(sizes) != parts) {
    reject(fmt::format("there are {} names for the sizes {}", parts, asked), "",
           args.span("sizes"));
  }
  const auto free = std::ranges::find(sizes, -1);
  if (free != sizes.end()) *free = 0;
  int64_t total = 0;
  for (const int64_t size : sizes) {
    total = size < 0 ? INT64_MAX : checked_add(total, size).value_or(INT64_MAX);
  }
  if (free == sizes.end() ? total != length : total > length) {
    reject(fmt::format("the sizes {} do not add up to {}", asked, length),
           "one size may be -1, for the rest", args.span("sizes"));
  }
  if (free != sizes.end()) *free = length - total;
  return sizes;
}

void lower_split(ActionContext& context, const Item& item, const Args& args) {
  const Expr value = item.tensor.value;
  const int axis = axis_of(args, "dim", value->shape.size());
  std::vector<std::string> names;
  for (size_t i = 0; i < context.arguments().find("into")->templates.size(); ++i) {
    std::ranges::move(context.names(item, "into", i), std::back_inserter(names));
    context.check_tensor_limit(std::ssize(names));
  }
  const int64_t parts = std::ssize(names);
  int64_t start = 0;
  int64_t index = 0;
  for (const int64_t size : part_sizes(args, parts, value->shape[axis])) {
    emit_part(context, item, index, parts, std::move(names[index]),
              context.graph().slice(value, axis, start, size));
    start += size;
    ++index;
  }
}

// A template that holds a list gives more, and lower_split counts those.
int64_t count_split(const ActionContext& context, const Item& /*item*/, const Args& /*args*/) {
  return std::ssize(context.arguments().find("into")->templates);
}

int64_t count_unstack(const ActionContext& /*context*/, const Item& item, const Args& args) {
  const Shape& shape = item.tensor.value->shape;
  return shape[axis_of(args, "dim", shape.size())];
}

void lower_unstack(ActionContext& context, const Item& item, const Args& args) {
  const Expr value = item.tensor.value;
  const int axis = axis_of(args, "dim", value->shape.size());
  if (value->shape[axis] == 0) context.drop(item, "it has no parts");
  for (int64_t index = 0; index < value->shape[axis]; ++index) {
    context.scope().define("index", Operand(index));
    const Expr part = context.graph().slice(value, axis, index, 1);
    emit_part(context, item, index, value->shape[axis], context.name(item, "into"),
              context.graph().reshape(part, without_axis(value->shape, axis)));
  }
}

}  // namespace

std::vector<Action> split_actions() {
  const Key dim{"dim", Kind::integer, "0", "The axis to cut along."};
  return {
      {.name = "split",
       .help = "Cuts a tensor into parts.",
       .keys = {dim,
                {"into", Kind::names, kRequired,
                 "A name template for each part, or one that holds a list."},
                {"sizes", Kind::integers, kUnset, "One may be -1. Default: equal parts."}},
       .each = lower_split,
       .result_count = count_split},
      {.name = "unstack",
       .help = "Gives one tensor for each index of an axis.",
       .keys = {dim, {"into", Kind::name, kRequired, "A name template that holds ${index}."}},
       .each = lower_unstack,
       .variables = {"index"},
       .result_count = count_unstack},
  };
}

}  // namespace regraft
