// The action that turns codes and scales into plain weights.

#include <fmt/format.h>

#include <unordered_set>

#include "engine/conventions/transformers.h"
#include "rules/actions/context.h"

namespace regraft {
namespace {

DType dequantized_dtype(const Args& args, const StoredWeight& weight, const Json& config) {
  if (args.value("to") != "auto") {
    if (!is_floating(args.dtype("to")))
      reject_recipe("a dequantized weight is floating", "", args.span("to"));
    return args.dtype("to");
  }
  if (is_block_type(weight.codes()->dtype)) return DType::float32;
  return config_dtype(config).value_or(DType::bfloat16);
}

void dequantize_weight(ActionContext& context, const Item& item, const Args& args,
                       const HeldWeight& held) {
  if (item.tensor.role == Role::mixed_codes) reject_mixed_codes();
  if (!held.weight->form)
    refuse_quantized(held.weight->problem,
                     "dequantize it with its own library, or leave it out with `except`");
  if (!held.misfit.empty()) context.report(item, misfit_warning(held));
  Item result = item;
  Tensor& plain = result.tensor;
  std::vector<const Lineage*> lineages;
  for (const auto& [role, part] : held.parts) {
    lineages.push_back(&part->lineage);
    plain.failed |= part->failed;
  }
  plain.lineage = join_lineages(lineages);
  QuantizedWeights& known = context.workspace().quantized;
  plain.value = known.dequantize(held, dequantized_dtype(args, *held.weight, known.config()));
  plain.role = Role::plain;
  plain.part_of = nullptr;
  plain.skipped_cast.reset();
  context.emit_as(std::move(result), held.name, fmt::format("from {}", held.weight->scheme->name));
}

// Without this, codes whose scales have an unknown name would pass for a plain weight.
void refuse_if_quantized(ActionContext& context, const Tensor& tensor, bool knows_others) {
  const DType dtype = tensor.value->dtype;
  const bool is_narrow_matrix =
      tensor.value->shape.size() >= 2 && (is_float8(dtype) || is_integer(dtype));
  const bool is_named_so = is_name_of_a_part(tensor.name);
  if (!is_narrow_matrix && !is_named_so && !tensor.part_of) return;
  const LayerSettings settings = context.workspace().quantized.settings_of(tensor.name);
  const std::string method = quantization_method(*settings);
  // A plain model may have a table of indices, or a parameter that only sounds like a scale.
  const bool is_suspect = method.empty() ? is_named_so && !context.is_optional()
                                         : is_named_so || is_float8(dtype) ||
                                               tensor.name.ends_with("weight") || !knows_others;
  if (!is_suspect && !tensor.part_of) return;
  const Json format = settings->value("checkpoint_format", settings->value("format", Json()));
  refuse_quantized(fmt::format("it is part of no quantized weight that can be read{}{}",
                               method.empty() ? "" : ", and the quant_method is " + method,
                               format.is_string() ? ", in the format " + text_of(format) : ""),
                   "its other tensors are absent, or have unknown names; drop it, or leave it out "
                   "with `except`");
}

void lower_dequantize(ActionContext& context) {
  Workspace& workspace = context.workspace();
  std::vector<const Tensor*> tensors;
  std::unordered_set<const Tensor*> selected;
  for (const Item& item : context.items()) {
    tensors.push_back(&item.tensor);
    selected.insert(&item.tensor);
    if (item.place != workspace.tensors.end()) selected.insert(&*item.place);
  }
  for (const Tensor& tensor : workspace.tensors) {
    if (!selected.contains(&tensor)) tensors.push_back(&tensor);
  }
  const Args own = context.rule_args();
  const std::vector<HeldWeight> weights =
      workspace.quantized.find(tensors, own.has("block") ? own.integers("block") : Shape());
  std::unordered_map<const Tensor*, const HeldWeight*> owners;
  for (const HeldWeight& held : weights) {
    for (const auto& [role, part] : held.parts) owners[part] = &held;
  }
  const size_t known = workspace.diagnostics.size();
  bool has_any = false;
  for (const Item& item : context.items()) {
    const HeldWeight* held = owners.contains(&item.tensor) ? owners[&item.tensor] : nullptr;
    if (!held || !selected.contains(&held->codes())) {
      context.with_item(item, [&](const Args&) {
        if (!held && item.tensor.value && !item.tensor.failed)
          refuse_if_quantized(context, item.tensor, workspace.quantized.any());
        context.pass(item);
      });
    } else if (&held->codes() == &item.tensor) {
      has_any = true;
      workspace.quantized.last_dequantize = &context.span();
      if (!context.try_item(
              item, [&](const Args& args) { dequantize_weight(context, item, args, *held); })) {
        Item failed = item;
        failed.tensor.name = held->name;
        failed.tensor.failed = true;
        context.pass(std::move(failed));
      }
      // A part that only describes the others leaves no trace in the result.
      for (const auto& [role, part] : held->parts) {
        workspace.record_drop(*part, context.span(), "dequantize");
        if (!selected.contains(part)) context.consume(part->name);
      }
    }
  }
  if (!has_any && workspace.diagnostics.size() == known) context.report_dead("quantized weight");
}

}  // namespace

Action dequantize_action() {
  return {.name = "dequantize",
          .help = "Replaces the codes and scales of each quantized weight by one plain tensor.",
          .keys = {{"dequantize", Kind::yes, kUnset, "To the model's dtype."},
                   {"to",
                    Kind::dtype,
                    R"("auto")",
                    "Default: the config's, else bfloat16; for GGUF, float32.",
                    {"auto"}},
                   {"block", Kind::shape, kUnset,
                    "The rows and columns of an FP8 block. Default: the config's."}},
          .shorthand = "dequantize",
          .all = lower_dequantize};
}

}  // namespace regraft
