// The action that merges one tensor of several models.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "engine/core/text.h"
#include "rules/actions/arithmetic.h"
#include "rules/actions/groups.h"
#include "rules/actions/merge_methods.h"

namespace regraft {
namespace {

// A setting that the method would ignore most likely shows that another method was meant.
void check_all_read(const MergeMethod& method, const Merge& merge, const Args& args) {
  const auto reads = [&](std::string_view key) {
    return std::ranges::count(method.settings, key) > 0;
  };
  const auto check = [&](std::string_view key, bool is_set) {
    if (!is_set || reads(key)) return;
    reject(fmt::format("{} has no use for `{}`", method.name, key),
           "leave it out, or choose another `method`", args.span(key));
  };
  const bool has_base = args.arguments().has("base");
  if (!has_base && reads("base")) {
    reject(fmt::format("{} needs the model that the others were tuned from", method.name),
           "give it with --input base=PATH; a `merge` rule names its tensor under `base`");
  }
  check("base", has_base);
  check("weights", std::ranges::count(merge.weights, 1) != std::ssize(merge.weights));
  check("t", merge.t != 0.5);
  check("density", merge.density != 1);
  check("lambda", merge.lambda != 1);
  check("normalize", merge.normalize);
  check("rescale", merge.rescale);
}

double finite_number(const Json& value, const Args& args, std::string_view key) {
  const auto number = value.get<double>();
  if (!std::isfinite(number)) reject(fmt::format("`{}` must be finite", key), "", args.span(key));
  return number;
}

Merge read_settings(const Args& args, size_t model_count) {
  const MergeMethod& method =
      *std::ranges::find(merge_methods(), args.text("method"), &MergeMethod::name);
  const auto number = [&](const char* key) { return finite_number(args.value(key), args, key); };
  Merge merge{.method = &method,
              .t = number("t"),
              .density = number("density"),
              .lambda = number("lambda"),
              .normalize = args.has("normalize") ? args.boolean("normalize") : method.normalizes,
              .rescale = args.has("rescale") ? args.boolean("rescale") : method.rescales};
  for (const Json& weight : args.value("weights"))
    merge.weights.push_back(finite_number(weight, args, "weights"));
  if (merge.weights.empty()) merge.weights.resize(model_count, 1);
  check_all_read(method, merge, args);
  if (merge.weights.size() != model_count) {
    reject(fmt::format("`weights` has {} for {}", counted(std::ssize(merge.weights), "number"),
                       counted(static_cast<int64_t>(model_count), "model")),
           "give one for each model, and none for the base", args.span("weights"));
  }
  if (merge.t < 0 || merge.t > 1) reject("`t` runs from 0 to 1", "", args.span("t"));
  if (merge.density <= 0 || merge.density > 1)
    reject("`density` is a share above 0, and at most 1", "write 0.2 for 20%",
           args.span("density"));
  return merge;
}

// Adds the base to the result's history.
const Tensor& take_base(ActionContext& context, const Item& item, Tensor& result) {
  const std::string name = context.name(item, "base");
  WorkingSet& tensors = context.workspace().tensors;
  const auto base = tensors.find(name);
  if (base == tensors.end() || !base->value) {
    reject(fmt::format("there is no tensor {} for the base", name),
           context.workspace().nearest_help(name), context.arguments().span("base"));
  }
  result.lineage = join_lineages({&result.lineage, &base->lineage});
  result.identity = derive_identity(result.identity, base->identity);
  result.failed |= base->failed;
  return *base;
}

// Fine-tunes of one model are often saved in different floating dtypes.
void check_mergeable(const Tensor& tensor, Expr first) {
  const Expr value = tensor.value;
  if (tensor.holds_codes()) reject_mixed_codes();
  if (value->shape != first->shape) {
    reject(fmt::format("it does not fit {} {}", tensor.name, shape_text(value->shape)),
           "if a vocabulary has grown, `resize` the tensors to one shape in a rule before");
  }
  if (kind_of(value->dtype) != kind_of(first->dtype)) {
    reject(fmt::format("it is {}, but {} is {}", dtype_name(first->dtype), tensor.name,
                       dtype_name(value->dtype)),
           "cast them to one dtype first");
  }
}

void lower_merge(ActionContext& context) {
  Graph& graph = context.graph();
  std::unordered_map<uint64_t, std::string> first_names;  // Tied names get the same random masks.
  join_groups(context, true, [&](const Group& group, const Args& args, Tensor& result) {
    Merge merge = read_settings(args, group.members.size());
    std::vector<const Tensor*> tensors;
    tensors.reserve(group.members.size() + 1);
    for (const Item* member : group.members) tensors.push_back(&member->tensor);
    const bool has_base = context.arguments().has("base");
    if (has_base) tensors.push_back(&take_base(context, *group.first, result));
    const Expr first = result.value = tensors.front()->value;
    if (result.failed) return;
    for (const Tensor* tensor : tensors) {
      check_mergeable(*tensor, first);
      merge.models.push_back(tensor->value);
    }
    if (is_integer(first->dtype) || first->dtype == DType::boolean ||
        element_count(first->shape) == 0)
      return;

    const DType working = working_dtype(merge.models);
    for (Expr& model : merge.models) model = graph.cast(model, working);
    if (has_base) {
      merge.base = merge.models.back();
      merge.models.pop_back();
    }
    merge.random_key =
        hash_number(first_names.try_emplace(result.identity, group.name).first->second,
                    context.workspace().seed);
    result.value = graph.cast(merge.method->formula(graph, merge), first->dtype);
  });
}

}  // namespace

Action merge_action(const Key& into, const Key& order) {
  return {
      .name = "merge",
      .help = "Merges a group, which has a tensor of each model. Integers come from the first.",
      .keys = {into,
               order,
               {"base", Kind::name, kUnset,
                "The base model's tensor. It stays until it is dropped."},
               {"method", Kind::choice, R"("linear")", "The formula.", row_names(merge_methods())},
               {"weights", Kind::numbers, "[]", "One for each model. Default: 1 for each."},
               {"t", Kind::number, "0.5", "For slerp: 0 gives the first model, and 1 the second."},
               {"density", Kind::number, "1", "The share of each model's changes that is kept."},
               {"lambda", Kind::number, "1", "Scales the merged change."},
               {"normalize", Kind::boolean, kUnset,
                "Divides by the weights' sum. Default: for linear and ties."},
               {"rescale", Kind::boolean, kUnset,
                "Restores each change's L1 norm. Default: for DARE."}},
      .all = lower_merge};
}

}  // namespace regraft
