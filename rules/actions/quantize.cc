// The action that turns plain weights into codes and scales.

#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "engine/plan/trace.h"
#include "rules/actions/context.h"
#include "rules/quantized/presets.h"

namespace regraft {
namespace {

using Decoded = QuantizedWeights::Decoded;

// With no GPU, transformers takes the size of an FP8 block from the shapes.
bool has_partial_fp8_block(const StoredWeight& weight) {
  const Form& form = weight.form.value();
  const auto is_whole = [](int64_t size, int64_t block) {
    return size < block || size % block == 0;
  };
  return quantization_method(*weight.settings) == "fp8" &&
         !std::ranges::equal(form.shape, form.scale.block, is_whole);
}

// `lineages` are those of the parts, if they are the source's own.
void emit_parts(ActionContext& context, const Item& item, StoredWeight made,
                const std::string& note, const std::map<std::string, Lineage>& lineages = {}) {
  Graph& graph = context.graph();
  made.name = item.tensor.name;
  made.plain = graph.cast(item.tensor.value, kQuantizedDType);
  for (const auto& [role, value] : made.parts) {
    if (name_of_part(made.name, role)) continue;
    refuse_quantized(
        fmt::format("{} keeps its {} beside a module's `weight`", made.scheme->name, role),
        "give it a name that ends in .weight");
  }
  const bool was_partial = !made.is_new && has_partial_fp8_block(made);
  made.form = made.scheme->read(graph, made);
  if (!was_partial && has_partial_fp8_block(made)) {
    context.report(
        item, {.severity = Severity::warning,
               .code = Code::quantized,
               .message = made.name +
                          " ends in a partial block, which transformers misreads if it has no GPU",
               .help = "choose a multiple of the block's size, or add `allow: [quantized]`"});
  }
  const StoredWeight* weight = context.workspace().quantized.add(std::move(made));
  for (const auto& [role, value] : weight->parts) {
    Item result = item;
    result.tensor.value = value;
    result.tensor.identity = hash_number(role, item.tensor.identity);
    if (lineages.contains(role)) result.tensor.lineage.origins = lineages.at(role).origins;
    QuantizedWeights::set_role(result.tensor, weight, role);
    context.emit_as(std::move(result), name_of_part(weight->name, role).value(), note);
  }
}

// Layers that are joined get their inputs in one piece, so the widest range must serve them all.
void add_extras(Graph& graph, const std::vector<const Decoded*>& sources, Parts& parts) {
  for (const auto& [role, join] : layer_extras()) {
    std::vector<Expr> values;
    for (const Decoded* source : sources) values.push_back(source->weight->find(role));
    const Expr first = values.front();
    const auto is_alike = [&](Expr each) {
      return each == first ||
             (each && first && each->shape == first->shape && each->dtype == first->dtype);
    };
    if (!std::ranges::all_of(values, is_alike) ||
        (first && element_count(first->shape) > 1 && join))
      refuse_quantized(fmt::format("it is not known what its {} should become", role));
    if (!first) continue;
    Expr joined = join ? first : graph.assert_equal(values);
    for (size_t i = 1; join && i < values.size(); ++i) {
      const std::vector both = {graph.cast(joined, DType::float32),
                                graph.cast(values[i], DType::float32)};
      joined = graph.cast(graph.elementwise(*join, both), first->dtype);
    }
    parts.emplace(role, joined);
  }
}

bool is_stored_alike(const StoredWeight& one, const StoredWeight& other) {
  const auto kind = [](const StoredWeight& weight) {
    const Form& form = weight.form.value();
    return std::tuple(weight.scheme, weight.codes()->dtype, form.bits, !form.zero.value,
                      !form.group_index.value);
  };
  return kind(one) == kind(other) && *one.settings == *other.settings;
}

// Returns false if the tensor does not come from quantized weights.
bool quantize_as_source(ActionContext& context, const Item& item) {
  const QuantizedWeights& known = context.workspace().quantized;
  const Expr value = item.tensor.value;
  const std::vector<const Decoded*> sources = known.decoded_in(value);
  if (sources.empty() || item.tensor.part_of) return false;
  const StoredWeight& like = *sources.front()->weight;
  if (without_casts(value) == without_casts(sources.front()->plain)) {
    emit_parts(context, item, like, "as it was", sources.front()->lineages);
    return true;
  }
  if (value->shape.size() < std::min<size_t>(2, like.form->shape.size())) return false;
  if (element_count(value->shape) == 0) refuse_quantized("it is empty");
  Graph& graph = context.graph();
  Form pattern = like.form.value();
  std::vector<Expr> tables;
  for (const Decoded* source : sources) {
    tables.push_back(source->weight->form->table);
    if (is_stored_alike(like, *source->weight)) continue;
    refuse_quantized(fmt::format("it is made of {} and {}, which are quantized differently",
                                 like.name, source->weight->name),
                     "name a scheme for it, or leave it plain");
  }
  if (pattern.table) pattern.table = graph.assert_equal(tables);
  const std::optional<Form> kept = keep_codes(graph, value, pattern, [&](Expr node) {
    const Decoded* decoded = known.decoded(node);
    return decoded ? &decoded->weight->form.value() : nullptr;
  });
  StoredWeight made = like;
  made.parts = like.scheme->write(graph, kept ? *kept : round_anew(graph, value, pattern), like);
  add_extras(graph, sources, made.parts);
  emit_parts(context, item, std::move(made), kept ? "with its codes kept" : "rounded anew");
  if (kept) return true;
  context.report(
      item,
      {.severity = Severity::warning,
       .code = Code::requantized,
       .message = fmt::format("{} is rounded anew, since its values or its groups change",
                              item.tensor.name),
       .help = "move whole rows and groups only, or accept the loss with `allow: [requantized]`"});
  return true;
}

// Returns false for a tensor that the scheme's loader takes only as it is.
bool quantize_as_preset(ActionContext& context, const Item& item, const Args& args,
                        const Preset& preset) {
  const Tensor& tensor = item.tensor;
  const Expr value = tensor.value;
  if (tensor.holds_codes())
    refuse_quantized("it is quantized already", "put `dequantize: true` first");
  if (tensor.part_of || !is_floating(value->dtype) || value->shape.size() < 2 ||
      element_count(value->shape) == 0)
    return false;
  if (!preset.is_for_gguf()) {
    if (value->shape.size() > 2 || !may_be_quantized(tensor.name)) return false;
    const Json& config = context.workspace().quantized.config();
    if (tensor.name.ends_with(kLmHeadName) && config.is_object() &&
        config.value(kTieConfigKey, Json()) == true)
      return false;
    if (has_conv1d_layers(config))
      refuse_quantized(
          "this model's Conv1D layers hold their weights transposed, and loaders quantize only "
          "nn.Linear");
  }
  const int64_t group_size =
      args.has("group-size") ? args.integer("group-size") : preset.group_size;
  if (args.has("group-size") &&
      (preset.group_size == 0 || group_size < 1 || group_size > INT32_MAX))
    reject_recipe("group-size is a positive number, and is for int4 only", "",
                  args.span("group-size"));
  Graph& graph = context.graph();
  const Expr wide = is_float8(value->dtype) ? graph.cast(value, DType::bfloat16) : value;
  StoredWeight made = sketch_weight(graph, preset, tensor.name, wide, group_size);
  made.parts = made.scheme->write(graph, round_anew(graph, value, made.form.value()), made);
  emit_parts(context, item, std::move(made), fmt::format("to {}", preset.name));
  return true;
}

void lower_quantize(ActionContext& context) {
  bool has_any = false;
  for (const Item& item : context.items()) {
    bool is_taken = item.tensor.failed;
    if (!item.tensor.value || item.tensor.failed) {
      context.pass(item);
    } else {
      context.with_item(item, [&](const Args& args) {
        is_taken = true;
        const auto preset = std::ranges::find(all_presets(), args.text("to"), &Preset::name);
        is_taken = preset == all_presets().end() ? quantize_as_source(context, item)
                                                 : quantize_as_preset(context, item, args, *preset);
        if (!is_taken) context.pass(item);
      });
    }
    has_any |= is_taken;
  }
  if (!has_any) context.report_dead("weight to quantize");
}

}  // namespace

std::vector<Action> quantize_actions() {
  std::vector<std::string> schemes = row_names(all_presets());
  schemes.insert(schemes.begin(), "source");
  return {dequantize_action(),
          {.name = "quantize",
           .help = "Stores plain weights as codes and scales.",
           .keys = {{"to", Kind::choice, kRequired, "A scheme, or the one that each weight had.",
                     schemes},
                    {"group-size", Kind::integer, kUnset,
                     "For int4: how many inputs share a scale. Default: 128."}},
           .shorthand = "to",
           .all = lower_quantize}};
}

}  // namespace regraft
