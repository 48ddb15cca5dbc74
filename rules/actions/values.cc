#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "rules/actions/arithmetic.h"
#include "rules/actions/context.h"

namespace regraft {
namespace {

void lower_cast(ActionContext& context, const Item& item, const Args& args) {
  const Expr value = item.tensor.value;
  DType dtype = value->dtype;
  if (args.value("to") != "target") {
    const bool is_skipped = item.tensor.part_of && context.is_for_everything();
    if (kind_of(args.dtype("to")) == kind_of(dtype) || is_block_type(dtype))
      dtype = args.dtype("to");
    if (is_skipped) {
      Item skipped = item;
      if (dtype != value->dtype) skipped.tensor.skipped_cast = dtype;
      return context.pass(std::move(skipped));
    }
  } else if (!context.workspace().target || context.workspace().target->find(item.tensor.name)) {
    const DType wanted = context.target_of(item)->dtype;
    if (wanted != DType::any_float || !is_floating(dtype))
      dtype = context.workspace().concrete(wanted);
  }
  context.emit(item, checked_cast(context.graph(), value, dtype, args.boolean("saturate")));
}

void check_cast(const Arguments& arguments) {
  const Json* to = arguments.constant("to");
  const std::optional<DType> dtype = to ? parse_dtype(text_of(*to)) : std::nullopt;
  if (dtype && kind_of(*dtype) == DTypeKind::packed) {
    reject(fmt::format("nothing can be cast to {}", text_of(*to)),
           is_block_type(*dtype) ? "`quantize` makes q8_0 and q4_0"
                                 : "packed dtypes can only be moved");
  }
}

struct InterpolationMode {
  std::string_view name;
  op::Interpolate::Mode mode;
  size_t axes;  // 0 for any number.
};

constexpr std::array kInterpolationModes = {
    InterpolationMode{"nearest", op::Interpolate::Mode::nearest, 0},
    InterpolationMode{"nearest-exact", op::Interpolate::Mode::nearest_exact, 0},
    InterpolationMode{"area", op::Interpolate::Mode::area, 0},
    InterpolationMode{"linear", op::Interpolate::Mode::linear, 1},
    InterpolationMode{"bilinear", op::Interpolate::Mode::linear, 2},
    InterpolationMode{"trilinear", op::Interpolate::Mode::linear, 3},
    InterpolationMode{"bicubic", op::Interpolate::Mode::cubic, 2},
};

void lower_interpolate(ActionContext& context, const Item& item, const Args& args) {
  const Expr value = item.tensor.value;
  const Shape size = args.integers("size");
  const InterpolationMode& mode =
      *std::ranges::find(kInterpolationModes, args.text("mode"), &InterpolationMode::name);
  if (size.empty() || size.size() > 3 || (mode.axes != 0 && mode.axes != size.size())) {
    reject_recipe(fmt::format("mode {} cannot give the size {}", mode.name, shape_text(size)),
                  "linear takes one size, bilinear and bicubic two, trilinear three",
                  args.span("size"));
  }
  if (args.boolean("align-corners") && mode.axes == 0) {
    reject_recipe("align-corners needs a linear or cubic mode", "", args.span("align-corners"));
  }
  if (args.boolean("antialias") && mode.axes != 2) {
    reject_recipe("antialias needs the mode bilinear or bicubic", "", args.span("antialias"));
  }
  if (value->shape.size() < size.size() || element_count(value->shape) == 0 ||
      std::ranges::min(size) < 1) {
    reject(fmt::format("it cannot be interpolated to {}", shape_text(size)));
  }
  if (!is_floating(value->dtype))
    reject(fmt::format("{} cannot be interpolated", dtype_name(value->dtype)));
  Shape shape = value->shape;
  std::ranges::copy_backward(size, shape.end());
  Graph& graph = context.graph();
  const Expr result =
      graph.interpolate({to_working_dtype(graph, value), static_cast<int>(size.size()), mode.mode,
                         args.boolean("align-corners"), args.boolean("antialias")},
                        checked_shape(shape));
  context.emit(item, graph.cast(result, value->dtype), std::string(mode.name));
}

}  // namespace

std::vector<Action> value_actions() {
  const std::vector<std::string> modes = row_names(kInterpolationModes);
  return {
      {.name = "cast",
       .help = "Changes the dtype. A floating dtype applies to floating tensors only.",
       .keys = {{"to", Kind::dtype, kRequired, "A dtype, or the target's.", {"target"}},
                {"saturate", Kind::boolean, "false",
                 "Clamps what does not fit, instead of failing."}},
       .shorthand = "to",
       .each = lower_cast,
       .check = check_cast},
      {.name = "interpolate",
       .help = "As F.interpolate, over the last axes.",
       .keys = {{"size", Kind::integers, kRequired, "The new sizes of the last one to three axes."},
                {"mode", Kind::choice, R"("nearest")", "As in F.interpolate.", modes},
                {"align-corners", Kind::boolean, "false", "As in F.interpolate."},
                {"antialias", Kind::boolean, "false", "As in F.interpolate."}},
       .each = lower_interpolate},
  };
}

}  // namespace regraft
