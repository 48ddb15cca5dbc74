
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "engine/conventions/pytorch.h"
#include "rules/apply/select.h"

namespace regraft {
namespace {

std::string shape_help(const Shape& have, const Shape& want) {
  if (have.size() == 2 && Shape{have[1], have[0]} == want) return "`transpose: true` would fix it";
  if (std::ranges::is_permutation(have, want) && have.size() == want.size()) {
    Shape order;
    for (const int64_t size : want) {
      int64_t axis = 0;
      while (have[axis] != size || std::ranges::count(order, axis) > 0) ++axis;
      order.push_back(axis);
    }
    return fmt::format("a transpose would fix it, such as `transpose: {}`", shape_text(order));
  }
  if (element_count(have) == element_count(want)) {
    return "the number of elements is the same, so `reshape: target` would fix it";
  }
  return "`resize` crops or pads it, and `copy-if-shape-equal` starts it afresh";
}

class TargetMatcher {
 public:
  TargetMatcher(Workspace& workspace, const Args& policies, MigratedWeights& result)
      : workspace_(workspace),
        target_(*workspace.target),
        policies_(policies),
        result_(result),
        slots_(target_.tensors.size()) {}

  void run() {
    for (Tensor& tensor : workspace_.tensors) {
      const auto wanted = target_.by_name.find(tensor.name);
      if (wanted == target_.by_name.end()) {
        strays_.push_back(&tensor);
        continue;
      }
      check_fit(tensor, target_.tensors[wanted->second]);
      slots_[wanted->second] = tensor;
    }
    fill_tied_names();
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (!slots_[i]) unfilled_.push_back(target_.tensors[i].name);
    }
    fill_result();
  }

 private:
  void complain(Code code, Severity severity, const std::string& name, Span span,
                std::string message, std::string help) {
    workspace_.diagnostics.push_back(
        {severity, code, std::move(message), std::move(span), name, std::move(help)});
  }

  void check_fit(Tensor& tensor, const TargetTensor& wanted) {
    tensor.buffer = tensor.buffer || wanted.buffer;
    // A module may hand back any value as its extra state.
    if (tensor.failed || is_extra_state(tensor.name)) return;
    const auto differ = [&](Code code, std::string_view have, std::string_view want,
                            std::string help) {
      complain(code, Severity::error, tensor.name, tensor.last_span(),
               fmt::format("{} is {}, but the target has {}", tensor.name, have, want),
               std::move(help));
    };
    if (!tensor.value != !wanted.value) {
      differ(Code::dtype, tensor.value ? "a tensor" : "no tensor", wanted.value ? "one" : "none",
             "");
    }
    if (!tensor.value || !wanted.value) return;
    if (tensor.value->shape != wanted.value->shape) {
      differ(Code::shape, shape_text(tensor.value->shape), shape_text(wanted.value->shape),
             shape_help(tensor.value->shape, wanted.value->shape));
    }
    if (!dtypes_agree(tensor.value->dtype, wanted.value->dtype)) {
      differ(Code::dtype, dtype_name(tensor.value->dtype), dtype_name(wanted.value->dtype),
             "a last rule `cast: target` would fix it");
    }
  }

  void fill_tied_names() {
    std::map<size_t, std::vector<size_t>> groups;
    for (size_t i = 0; i < slots_.size(); ++i) {
      const size_t first = target_.tensors[i].first_tied;
      if (first != i) groups.try_emplace(first, 1, first).first->second.push_back(i);
    }
    for (const auto& [first, tied] : groups) share_among(tied);
  }

  void share_among(const std::vector<size_t>& tied) {
    std::vector<const Tensor*> givers;
    for (const size_t tied_index : tied) {
      if (const std::optional<Tensor>& slot = slots_[tied_index]; slot && slot->value)
        givers.push_back(&*slot);
    }
    if (givers.empty()) return;
    if (!std::ranges::all_of(givers, &Tensor::is_fallback)) {
      std::erase_if(givers, [](const Tensor* giver) { return giver->is_fallback; });
    } else {
      givers.resize(1);
    }
    Tensor shared = *givers.front();
    std::vector<Expr> values;
    std::vector<const Lineage*> lineages;
    for (const Tensor* giver : givers) {
      if (giver->failed || giver->value->shape != shared.value->shape)
        return fill_gaps(tied, shared);
      if (giver->value->dtype != shared.value->dtype) {
        return complain(Code::dtype, Severity::error, giver->name, giver->last_span(),
                        fmt::format("the target ties {} to {}, but their dtypes differ",
                                    giver->name, shared.name),
                        "cast both to one dtype");
      }
      values.push_back(giver->value);
      lineages.push_back(&giver->lineage);
    }
    shared.value = workspace_.arena.graph.assert_equal(values);
    shared.identity = workspace_.arena.fresh_identity();
    if (shared.value != values.front()) shared.lineage = join_lineages(lineages);
    for (const size_t tied_index : tied) {
      std::optional<Tensor>& slot = slots_[tied_index];
      if (!slot || slot->value != shared.value) slot.reset();
      if (slot) slot->identity = shared.identity;
    }
    fill_gaps(tied, shared);
  }

  void fill_gaps(const std::vector<size_t>& tied, const Tensor& shared) {
    for (const size_t tied_index : tied) {
      std::optional<Tensor>& slot = slots_[tied_index];
      if (!slot) slot.emplace(shared).name = target_.tensors[tied_index].name;
    }
  }

  void report_missing(const TargetTensor& wanted, const std::vector<std::string>& spare) {
    const bool is_error = policies_.text("missing") == "error" && wanted.value;
    std::string help = "`initialize` gives it a value, and `missing: omit` leaves it out";
    if (const auto near = workspace_.nearest_among(wanted.name, spare)) {
      help = "the nearest name that the target lacks is " + *near;
    }
    const std::string shape = wanted.value ? " " + shape_text(wanted.value->shape) : "";
    complain(Code::missing, is_error ? Severity::error : Severity::warning, wanted.name,
             {policies_.span("missing").file},
             fmt::format("the target's {}{} {}", wanted.name, shape,
                         is_error ? "has no value" : "is left out"),
             is_error || !spare.empty() ? help : "");
  }

  // Returns whether the tensor is kept.
  bool report_unexpected(const Tensor& tensor) {
    const std::string policy = policies_.text("unexpected");
    if (policy == "drop") {
      workspace_.record_drop(tensor, policies_.span("unexpected"), "unexpected",
                             "the target lacks it");
    }
    if (tensor.failed) return policy != "drop";
    std::string help = policy == "error" ? "rename or drop it, or set `unexpected: drop`" : "";
    if (const auto near = workspace_.nearest_among(tensor.name, unfilled_)) {
      help = "the nearest target name without a value is " + *near;
    }
    const std::string fate = policy == "drop" ? ", so it is dropped" : ", but it is kept";
    complain(Code::unexpected, policy == "error" ? Severity::error : Severity::warning, tensor.name,
             tensor.last_span(),
             "the target has no " + tensor.name + (policy == "error" ? "" : fate), help);
    return policy != "drop";
  }

  void fill_result() {
    std::vector<std::string> spare;
    spare.reserve(strays_.size());
    for (const Tensor* stray : strays_) spare.push_back(stray->name);
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (std::optional<Tensor>& slot = slots_[i]) {
        result_.tensors.push_back(std::move(*slot));
        result_.tensors.back().name = target_.tensors[i].stored_name;
      } else {
        report_missing(target_.tensors[i], spare);
      }
    }
    result_.order =
        target_.has_order ? MigratedWeights::Order::known : MigratedWeights::Order::lost;
    for (const Tensor* stray : strays_) {
      if (!report_unexpected(*stray)) continue;
      const TargetTensor* wrapped = target_.find(unwrapped(stray->name));
      if (wrapped && wrapped->stored_name == stray->name) {
        complain(Code::collision, Severity::error, stray->name, stray->last_span(),
                 stray->name + " is kept, but `unwrap` gives another tensor that name",
                 "rename or drop it");
      }
      result_.tensors.push_back(*stray);
    }
  }

  Workspace& workspace_;
  const Target& target_;
  const Args& policies_;
  MigratedWeights& result_;
  std::vector<std::optional<Tensor>> slots_;  // One for each of the target's names.
  std::vector<const Tensor*> strays_;
  std::vector<std::string> unfilled_;
};

// Whatever the policy: an input's tensor that no rule took is a part of it that would be ignored.
void report_leftovers(Workspace& workspace, const Input& input) {
  const std::string prefix = input.name + ":";
  for (Tensor& tensor : workspace.tensors) {
    if (!tensor.name.starts_with(prefix) || std::exchange(tensor.failed, true)) continue;
    workspace.diagnostics.push_back(
        {.code = Code::unexpected,
         .message = fmt::format("no rule takes {} from the input", tensor.name),
         .span = tensor.last_span(),
         .tensor = tensor.name,
         .help = "merge, rename or drop it"});
  }
}

}  // namespace

void match_target(Workspace& workspace, const Args& policies, const std::vector<Input>& inputs,
                  MigratedWeights& result) {
  ++workspace.arena.action_index;
  for (const Input& input : inputs) report_leftovers(workspace, input);
  if (workspace.target) {
    TargetMatcher(workspace, policies, result).run();
  } else {
    result.tensors.reserve(workspace.tensors.size());
    for (Tensor& tensor : workspace.tensors) {
      result.tensors.push_back(std::move(tensor));
    }
  }
  result.drops = std::move(workspace.drops);
  result.config_edits = std::move(workspace.config_edits);
}

MigratedWeights initialize_from_target(Compilation& compilation, const OpenedRecipe& recipe) {
  const Span& span = recipe.source_keys().span("absent");
  Workspace workspace{compilation.arena, compilation.report.diagnostics, recipe.target()};
  workspace.diagnostics.push_back({Severity::warning, Code::absent,
                                   "no source was found, so every tensor is the target's own",
                                   span});
  for (size_t i = 0; i < recipe.target()->tensors.size(); ++i) {
    const TargetTensor& wanted = recipe.target()->tensors[i];
    Tensor tensor{wanted.name, wanted.value, {}, wanted.first_tied, wanted.buffer};
    if (!wanted.value) tensor.extra = wanted.node;
    workspace.record(tensor, span, "initialize", "the target's value");
    workspace.tensors.insert(workspace.tensors.end(), std::move(tensor));
  }
  MigratedWeights result;
  match_target(workspace, recipe.keys(), {}, result);
  return result;
}

}  // namespace regraft
