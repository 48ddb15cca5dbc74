// The action that adds an adapter to its base model.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "engine/conventions/transformers.h"
#include "rules/actions/adapter.h"
#include "rules/actions/arithmetic.h"
#include "rules/actions/context.h"
#include "rules/actions/tensor_algebra.h"

namespace regraft {
namespace {

Expr with_tokens(Graph& graph, Expr table, const Adaptation& adaptation) {
  std::vector<int64_t> rows(table->shape[0]);
  std::iota(rows.begin(), rows.end(), 0);
  for (int64_t i = 0; i < std::ssize(adaptation.tokens); ++i)
    rows[adaptation.tokens[i]] = table->shape[0] + i;
  return graph.gather(
      graph.concat({table, checked_cast(graph, adaptation.token_rows, table->dtype)}, 0), 0,
      std::move(rows));
}

Expr with_lora(Graph& graph, Expr weight, const Lora& lora, double strength) {
  if (!is_floating(weight->dtype) || is_float8(weight->dtype)) {
    refuse_quantized(
        fmt::format("it is {}, so an update cannot be added", dtype_name(weight->dtype)),
        "put `dequantize: true` first");
  }
  const auto as_weight = [&](Expr matrix) {
    return lora.has_inputs_first ? formula(graph, "transpose(x)", {{"x", matrix}}) : matrix;
  };
  Expr update = formula(graph, "(b @ a) * scale",
                        {{"a", lora.a}, {"b", lora.b}, {"scale", strength * lora.scale}});
  if (lora.alpha) update = formula(graph, "x * alpha", {{"x", update}, {"alpha", lora.alpha}});
  update = as_weight(update);
  Expr sum = formula(graph, "w + x", {{"w", weight}, {"x", graph.reshape(update, weight->shape)}});
  if (lora.magnitude) {
    sum = formula(graph, "w * (m / norm(w, m))",
                  {{"w", graph.reshape(sum, update->shape)}, {"m", as_weight(lora.magnitude)}});
  }
  return round_to_dtype(graph, graph.reshape(sum, weight->shape), weight->dtype);
}

bool is_token_table(const Tensor& tensor) {
  return tensor.value->shape.size() == 2 && is_token_embedding(tensor.name) &&
         is_embedding_table(tensor.name);
}

class LoraMerge {
 public:
  LoraMerge(ActionContext& context, const Adapter& adapter, const std::vector<Item>& tensors)
      : context_(context), adapter_(adapter), base_(adapter.base), tensors_(tensors) {
    for (const Item& item : base_.items) values_.push_back(item.tensor.value);
  }

  void run(double strength) {
    Graph& graph = context_.graph();
    for (const auto& each : adapter_.adaptations) {
      const Adaptation& adaptation = each.second;
      Expr& value = values_[each.first];
      context_.try_item(base_.items[each.first], [&](const Args&) {
        if (adaptation.whole) value = adaptation.whole;
        if (adaptation.token_rows) value = with_tokens(graph, value, adaptation);
        if (adaptation.lora) value = with_lora(graph, value, *adaptation.lora, strength);
        check_ties_are_known(each.first);
        update_vocabulary(each.first);
      });
    }
    for (const auto& [tensor, reason] : adapter_.unused) context_.drop(tensors_[tensor], reason);
    emit_stored();
    emit_added();
  }

 private:
  void warn(Code code, const Item& item, std::string message, std::string help) {
    context_.report(item, {.severity = Severity::warning,
                           .code = code,
                           .message = std::move(message),
                           .help = std::move(help)});
  }

  // Whether a model that the adapter may have been trained in has a head.
  bool may_have_head() const {
    const std::string kind = dump_json(base_.config.value("architectures", Json())) +
                             dump_json(adapter_.settings.value("task_type", Json()));
    return !base_.names || !base_.config.contains("architectures") ||
           !adapter_.own_prefix.empty() ||
           Pattern("LM|Generation|DecoderModel", {}).occurs_in(kind);
  }

  void check_ties_are_known(size_t index) {
    const Adaptation& adaptation = adapter_.adaptations.at(index);
    const Item& item = base_.items[index];
    const bool is_tied = base_.tied_with(index).size() > 1;
    if ((!adaptation.lora && !adaptation.is_own_copy) || (!is_tied && !is_token_table(item.tensor)))
      return;
    const auto has = [&](std::string_view ending) {
      return std::ranges::any_of(base_.items, [&](const Item& each) {
        return ('.' + each.tensor.name).ends_with(ending);
      });
    };
    // No key of the config unties the encoder's and the decoder's tables.
    if (base_.names && has(".shared.weight"))
      refuse_adapter(
          "the model shares it between encoder, decoder and head, which cannot be untied",
          "use the adapter with PEFT");
    const std::string keys = dump_json(base_.config);
    const auto says = [&](bool value) {
      return Pattern(fmt::format(R"("{}": ?{})", kTieConfigKey, value), {}).occurs_in(keys);
    };
    const bool may_be_tied = says(true) || (base_.config.contains("model_type") && !says(false));
    if (is_tied || !may_be_tied || has(kLmHeadName) || !may_have_head()) return;
    warn(Code::adapter, item,
         fmt::format("the adapter changes {} alone, but a head that is tied to it will change too",
                     item.tensor.name),
         "first `copy` it to the head's name, and set tie_word_embeddings to false");
  }

  // Does what resize_token_embeddings does beside the tables, which the adapter holds.
  void update_vocabulary(size_t index) {
    const Shape& old = base_.items[index].tensor.value->shape;
    if (old == values_[index]->shape || !is_token_table(base_.items[index].tensor)) return;
    const int64_t size = values_[index]->shape[0];
    for (const char* key : {"vocab_size", "decoder_vocab_size"}) {
      for (const std::string& place : places_of_key(base_.config, key)) {
        if (base_.config.at(Json::json_pointer("/" + place)) == old[0])
          context_.workspace().config_edits[place] = size;
      }
    }
    const std::optional<size_t> bias = base_.find("final_logits_bias");
    if (!bias || values_[*bias]->shape != Shape{1, old[0]}) return;
    Graph& graph = context_.graph();
    const Expr zeros = graph.constant(0.0, {1, size}, values_[*bias]->dtype);
    values_[*bias] = graph.slice(graph.concat({values_[*bias], zeros}, 1), 1, 0, size);
  }

  // `first` and `count` are the loaded tensors that this one is made of.
  void emit(Item item, Expr value, size_t first, size_t count) {
    std::vector<const Lineage*> lineages = {&item.tensor.lineage};
    for (auto each = adapter_.adaptations.lower_bound(first);
         each != adapter_.adaptations.lower_bound(first + count); ++each) {
      for (const size_t part : each->second.parts)
        lineages.push_back(&tensors_[part].tensor.lineage);
    }
    item.tensor.lineage = join_lineages(lineages);
    item.tensor.value = value;
    context_.emit(std::move(item));
  }

  // Under the checkpoint's own names.
  void emit_stored() {
    size_t first = 0;
    for (const Conversion& conversion : base_.conversions) {
      const size_t count = conversion.results.size();
      const std::vector<Expr> values(&values_[first], &values_[first] + count);
      const bool is_same = std::ranges::equal(values, conversion.results, {}, {},
                                              [](const Item& item) { return item.tensor.value; });
      const std::vector<Tensor> stored =
          is_same ? std::vector<Tensor>()
                  : convert_back(context_.graph(), base_.config, conversion, values);
      size_t next = 0;
      for (const Item& item : conversion.sources | std::views::join) {
        if (is_same) context_.pass(item);
        if (!is_same) emit(item, stored[next++].value, first, count);
      }
      first += count;
    }
  }

  // One key governs all ties, so if one ends, every tied name must be stored.
  void emit_added() {
    Json& edits = context_.workspace().config_edits;
    const auto ends = [&](const std::vector<size_t>& tie) {
      return std::ranges::any_of(tie, [&](size_t index) {
        const bool is_adapted =
            adapter_.adaptations.contains(index) || adapter_.adaptations.contains(tie[0]);
        return is_adapted && values_[index] != values_[tie[0]];
      });
    };
    const bool unties = std::ranges::any_of(base_.config_ties, ends);
    if (unties) {
      edits[kTieConfigKey] = false;
      for (const std::string& place : places_of_key(base_.config, kTieConfigKey))
        edits[place] = false;
    }
    for (size_t index = unties ? base_.stored_count : adapter_.first_new; index < values_.size();
         ++index) {
      const Item& item = base_.items[index];
      if (index >= adapter_.first_new && !edits.empty()) {
        warn(Code::stale_config, item,
             fmt::format("the adapter adds {}, which the config's model lacks", item.tensor.name),
             "set `architectures` under `output.config`, and add `allow: [stale-config]`");
      }
      const bool is_converted = std::ranges::any_of(base_.conversions, [](const Conversion& each) {
        return each.sources[0][0].tensor.name != each.results[0].tensor.name;
      });
      Item added = is_converted ? as_saved(context_.graph(), *base_.names, {item}).front() : item;
      added.tensor.identity = context_.workspace().arena.fresh_identity();
      emit(std::move(added), values_[index], index, 1);
    }
  }

  ActionContext& context_;
  const Adapter& adapter_;
  const LoadedModel& base_;
  const std::vector<Item>& tensors_;
  std::vector<Expr> values_;  // For each of the base's items.
};

void lower_merge_lora(ActionContext& context) {
  const Args args = context.rule_args();
  const std::string input = args.text("input");
  const std::optional<Operand> file = args.scope().value_of("inputs").member(input);
  if (!file)
    reject_recipe("the recipe has no input " + input, "add it under `inputs`", args.span("input"));
  std::vector<Item> base;
  std::vector<Item> tensors;
  for (const Item& item : context.items()) {
    if (item.tensor.name.starts_with(input + ':')) {
      tensors.emplace_back(item).tensor.name.erase(0, input.size() + 1);
    } else if (is_of_an_input(item)) {
      context.pass(item);
    } else {
      base.push_back(item);
    }
  }
  const Operand config = args.scope().value_of("config");
  // A saved plan holds to what is read.
  for (const char* key : {"architectures", kTieConfigKey}) config.member(key);
  Diagnostics found;
  std::optional<Adapter> adapter;
  if (std::ranges::none_of(context.items(), [](const Item& item) { return item.tensor.failed; }))
    adapter = read_adapter(context.graph(), config.data(), base, tensors,
                           file->member("config").value(), found);
  for (Diagnostic& each : found) {
    each.span = context.span();
    context.workspace().diagnostics.push_back(std::move(each));
  }
  if (adapter)
    return LoraMerge(context, *adapter, tensors).run(args.value("strength").get<double>());
  for (const Item& item : base) context.pass(item);
}

}  // namespace

Action merge_lora_action() {
  return {.name = "merge-lora",
          .help = "Adds a LoRA, which is one of the recipe's inputs, to the source's weights.",
          .keys = {{"input", Kind::text, kRequired, "The input that is the adapter."},
                   {"strength", Kind::number, "1.0", "Scales the low-rank updates."}},
          .shorthand = "input",
          .all = lower_merge_lora};
}

}  // namespace regraft
