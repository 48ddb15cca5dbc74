// Reads what an adapter does to each tensor of its base.

#include "rules/actions/adapter.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

constexpr const char* kOtherModelHelp = "give the model that the adapter was trained on";

[[noreturn]] void refuse_missing(std::string message, const std::string& name) {
  refuse_adapter(std::move(message),
                 is_output_head(name) || is_token_embedding(name)
                     ? "if the base ties it to its embedding, first `copy` that to this name"
                     : kOtherModelHelp);
}

// The tensors of one adapted module or parameter, by their index in the adapter.
using Layer = std::map<LoraPart, size_t>;

class AdapterReader {
 public:
  AdapterReader(Graph& graph, const std::vector<Item>& tensors, const std::vector<LoraName>& names,
                const AdapterSettings& settings, Adapter& adapter, Diagnostics& diagnostics)
      : graph_(graph),
        tensors_(tensors),
        names_(names),
        settings_(settings),
        adapter_(adapter),
        base_(adapter.base),
        diagnostics_(diagnostics) {}

  void read() {
    adapter_.first_new = base_.items.size();
    std::map<std::pair<std::string, int>, Layer> layers;
    for (size_t i = 0; i < names_.size(); ++i) {
      if (names_[i].network != adapter_.network) {
        adapter_.unused[i] = "it is for another network";
        continue;
      }
      about(i, [&] {
        if (names_[i].part == LoraPart::whole) return read_whole(i);
        if (names_[i].part == LoraPart::tokens) return read_tokens(i);
        if (names_[i].part == LoraPart::spare) return;
        if (!layers[{adapter_.paths[i], names_[i].wrappers}].emplace(names_[i].part, i).second)
          refuse_adapter("the adapter has it under two names", "drop one of them");
      });
    }
    for (size_t i = 0; i < names_.size(); ++i) {
      if (names_[i].part == LoraPart::spare && !adapter_.unused.contains(i))
        about(i, [&] { read_spare(i); });
    }
    for (const auto& each : layers)
      about(each.second.begin()->second, [&] { read_layer(each.second); });
    orient_squares();
    for (const auto& each : std::map(adapter_.adaptations))
      about(each.second.parts.front(), [&] { share_with_tied_names(each.first, each.second); });
  }

 private:
  void about(size_t tensor, const std::function<void()>& body) {
    if (attempt(diagnostics_, body)) return;
    const std::string& name = tensors_[tensor].tensor.name;
    diagnostics_.back().message = name + ": " + diagnostics_.back().message;
    diagnostics_.back().tensor = name;
  }

  Expr value(size_t tensor) const { return tensors_[tensor].tensor.value; }
  const Tensor& base_tensor(size_t index) const { return base_.items[index].tensor; }

  // With the rows of a grown vocabulary.
  const Shape& shape_of(size_t index) const {
    for (const size_t twin : base_.tied_with(index)) {
      const auto found = adapter_.adaptations.find(twin);
      if (found != adapter_.adaptations.end() && found->second.whole)
        return found->second.whole->shape;
    }
    return base_tensor(index).value->shape;
  }

  size_t index_of(const std::string& name) const {
    const std::optional<size_t> index = base_.find(name);
    if (!index) refuse_missing("the base has no " + name, name);
    return *index;
  }

  Adaptation& adapt(size_t index, size_t tensor) {
    Adaptation& adaptation = adapter_.adaptations[index];
    adaptation.parts.push_back(tensor);
    return adaptation;
  }

  void read_whole(size_t i) {
    const std::string& name = adapter_.paths[i];
    const bool is_saved = settings_.saves(names_[i].path);
    if (!base_.find(name) && (!is_saved || name.find(".lora_") != std::string::npos))
      refuse_missing("it is no part of a LoRA, and the base has no " + name, name);
    Item added = tensors_[i];
    added.tensor.name = name;
    const size_t index = base_.find(name) ? index_of(name) : base_.add(added);
    const Shape& old = base_tensor(index).value->shape;
    const Shape& shape = value(i)->shape;
    // A vocabulary or a list of classes may have another length.
    if (shape.size() != old.size() ||
        (!old.empty() && !std::equal(old.begin() + 1, old.end(), shape.begin() + 1)))
      refuse_adapter(
          fmt::format("it is {}, and the base's is {}", shape_text(shape), shape_text(old)),
          kOtherModelHelp);
    Adaptation& adaptation = adapt(index, i);
    adaptation.whole = value(i);
    adaptation.is_own_copy = is_saved;
  }

  void read_spare(size_t i) {
    const auto found = adapter_.adaptations.find(index_of(adapter_.paths[i]));
    if (found == adapter_.adaptations.end())
      refuse_adapter("the adapter lacks " + adapter_.paths[i] + " itself");
    adapter_.unused[i] = "PEFT loads the saved module from its plain name";
  }

  void read_tokens(size_t i) {
    Adaptation& adaptation = adapt(index_of(adapter_.paths[i] + ".weight"), i);
    adaptation.tokens = settings_.tokens_of(names_[i].path);
    adaptation.token_rows = value(i);
  }

  // The module's weight, or the one of its parameters that `target_parameters` picks for this
  // layer.
  size_t weight_of(size_t i) const {
    const std::string& module = adapter_.paths[i];
    std::vector<size_t> picked;
    for (const size_t index : base_.tensors_of(module)) {
      if (settings_.targets_parameter(names_[i].path +
                                      base_tensor(index).name.substr(module.size())))
        picked.push_back(index);
    }
    if (picked.empty() && names_[i].wrappers == 0)
      return index_of(module +
                      (base_.find(module + ".in_proj_weight") ? ".in_proj_weight" : ".weight"));
    const auto is_last = [&](size_t index) { return is_last_parameter(base_tensor(index).name); };
    std::ranges::stable_partition(picked, is_last);
    if (names_[i].wrappers >= std::ssize(picked) || picked.size() > 2 ||
        (picked.size() == 2 && !is_last(picked[0]))) {
      refuse_adapter(
          fmt::format(
              "`target_parameters` picks {} of {}, and which one this is for cannot be told",
              counted(std::ssize(picked), "parameter"), module),
          "merge it with PEFT");
    }
    return picked[names_[i].wrappers];
  }

  // The factors of stacked experts lie side by side: in A one after another, and in B interleaved.
  void arrange_factors(Lora& lora, size_t index) {
    const Shape& shape = shape_of(index);
    const Shape a = lora.a->shape;
    const Shape b = lora.b->shape;
    const bool is_stacked = lora.kind == Lora::Kind::parameter && shape.size() == 3;
    const int64_t experts = is_stacked ? shape[0] : 1;
    const auto misfit = [&] {
      refuse_adapter(fmt::format("A is {} and B is {}, which is no update for {} {}", shape_text(a),
                                 shape_text(b), base_tensor(index).name, shape_text(shape)),
                     kOtherModelHelp);
    };
    if (a.size() < 2 || b.size() < 2 || shape.size() < 2 || element_count(a) == 0 ||
        element_count(shape) == 0 || element_count(b) != b[0] * a[0] || b[1] != a[0] ||
        a[0] % experts != 0)
      misfit();
    const int64_t rank = a[0] / experts;
    const int64_t rows = shape[is_stacked ? 1 : 0];
    const std::pair sizes(rows, element_count(shape) / experts / rows);
    const int64_t inputs = element_count(a) / a[0];
    const bool may_be_plain =
        lora.kind != Lora::Kind::embedding && sizes == std::pair(b[0], inputs);
    const bool may_be_turned =
        (is_stacked || shape.size() == 2) && sizes == std::pair(inputs, b[0]);
    if (!may_be_plain && !may_be_turned) misfit();
    lora.has_inputs_first = !may_be_plain;
    if (may_be_plain && may_be_turned) {
      squares_.push_back(index);
    } else if (is_stacked || (lora.kind == Lora::Kind::layer && shape.size() == 2)) {
      orientations_[is_stacked].insert(may_be_turned);
    }
    lora.a =
        graph_.reshape(lora.a, is_stacked ? Shape{experts, rank, inputs} : Shape{rank, inputs});
    lora.b = is_stacked ? graph_.permute(graph_.reshape(lora.b, {b[0], rank, experts}),
                                         std::array{2, 0, 1})
                        : graph_.reshape(lora.b, {b[0], rank});
  }

  void read_layer(const Layer& layer) {
    const auto part = [&](LoraPart which) {
      return layer.contains(which) ? value(layer.at(which)) : nullptr;
    };
    const size_t first = layer.begin()->second;
    const size_t index = weight_of(first);
    Lora lora{.a = part(LoraPart::a),
              .b = part(LoraPart::b),
              .alpha = part(LoraPart::alpha),
              .magnitude = part(LoraPart::magnitude)};
    if (!lora.a || !lora.b)
      refuse_adapter(fmt::format("its layer has no {}", lora.a ? "B" : "A"),
                     "save the adapter again");
    const std::string parameter =
        names_[first].path + base_tensor(index).name.substr(adapter_.paths[first].size());
    if (names_[first].is_embedding) lora.kind = Lora::Kind::embedding;
    if (settings_.targets_parameter(parameter)) lora.kind = Lora::Kind::parameter;
    arrange_factors(lora, index);
    const int64_t rank = lora.b->shape.back();
    const int64_t outputs = lora.b->shape.end()[-2];
    lora.scale =
        lora.alpha ? 1.0 / static_cast<double>(rank)
                   : settings_.scale_of(
                         lora.kind == Lora::Kind::parameter ? parameter : names_[first].path, rank);
    const auto vector_of = [&](Expr tensor, int64_t size, const char* what) {
      if (element_count(tensor->shape) != size)
        refuse_adapter(fmt::format("its {} is {}, where {} fit", what, shape_text(tensor->shape),
                                   counted(size, "value")));
      return graph_.reshape(tensor, {size, 1});
    };
    if (lora.alpha) lora.alpha = graph_.reshape(vector_of(lora.alpha, 1, "alpha"), {});
    if (settings_.uses_dora().value_or(lora.magnitude != nullptr) != (lora.magnitude != nullptr))
      refuse_adapter(lora.magnitude ? "its layer has magnitudes, but use_dora is not set"
                                    : "use_dora is set, but its layer has no magnitudes",
                     "give the adapter its own config");
    if (lora.magnitude) lora.magnitude = vector_of(lora.magnitude, outputs, "magnitude");
    Adaptation& adaptation = adapter_.adaptations[index];
    adaptation.lora = lora;
    for (const auto& [which, tensor] : layer) {
      if (which != LoraPart::bias) adaptation.parts.push_back(tensor);
    }
    if (!part(LoraPart::bias)) return;
    const std::optional<size_t> bias = base_.find(adapter_.paths[first] + ".bias");
    if (!bias || shape_of(*bias) != Shape{outputs})
      refuse_adapter("its layer has a lora_B.bias, and the base has no bias to add that to",
                     "give the base's layer a bias of zeros first");
    const Expr column = vector_of(part(LoraPart::bias), outputs, "bias");
    adapt(*bias, layer.at(LoraPart::bias)).lora = {.a = graph_.constant(1.0, {1, 1}, column->dtype),
                                                   .b = column,
                                                   .scale = lora.scale,
                                                   .alpha = lora.alpha};
  }

  // The shapes of a square weight's factors do not tell which way it lies.
  void orient_squares() {
    for (const size_t index : squares_) {
      Lora& lora = adapter_.adaptations.at(index).lora.value();
      const std::string& name = base_tensor(index).name;
      const bool is_stacked = lora.a->shape.size() == 3;
      if (lora.kind == Lora::Kind::parameter && !is_stacked) continue;
      const std::set<bool>& others = orientations_[is_stacked];
      std::optional<bool> known = base_.has_inputs_first(name, is_stacked);
      if (is_stacked && !settings_.is_recent()) known.reset();
      if (is_stacked && others.size() == 1) known = *others.begin();
      // PEFT sets this key anew for each layer, so it is that of the last.
      lora.has_inputs_first = known.value_or(!is_stacked && settings_.has_inputs_first());
      if (known || (!is_stacked && !others.contains(!lora.has_inputs_first))) continue;
      diagnostics_.push_back(
          {Severity::warning,
           Code::adapter,
           fmt::format("{} is square, and the adapter does not tell which way it lies; it is taken "
                       "to have its {} first",
                       name, lora.has_inputs_first ? "inputs" : "outputs"),
           {},
           name,
           "compare the result with the adapted model, and then add `allow: [adapter]`"});
    }
  }

  // PEFT loads a tensor into the storage that tied names share, and gives them the same tokens.
  void share_with_tied_names(size_t index, const Adaptation& given) {
    const Shape& shape = shape_of(index);
    const auto is_outside = [&](int64_t token) { return token < 0 || token >= shape[0]; };
    if (given.token_rows && (shape.size() != 2 ||
                             given.token_rows->shape != Shape{std::ssize(given.tokens), shape[1]} ||
                             std::ranges::any_of(given.tokens, is_outside)))
      refuse_adapter("its rows do not fit trainable_token_indices and " + base_tensor(index).name,
                     kOtherModelHelp);
    for (const size_t twin : base_.tied_with(index)) {
      if (twin == index || (!given.token_rows && (!given.whole || given.is_own_copy))) continue;
      Adaptation& other = adapter_.adaptations[twin];
      other.parts.insert(other.parts.end(), given.parts.begin(), given.parts.end());
      if (given.token_rows && (other.lora || other.is_own_copy))
        refuse_adapter(fmt::format("its tokens are tied to {}, which is adapted in another way",
                                   base_tensor(twin).name),
                       "merge it with PEFT");
      if (!other.token_rows)
        std::tie(other.tokens, other.token_rows) = std::pair(given.tokens, given.token_rows);
      if (!given.whole || other.is_own_copy) continue;
      if (other.whole && (other.whole->shape != shape || other.whole->dtype != given.whole->dtype))
        refuse_adapter(
            fmt::format("it differs from {}, to which the base ties it", base_tensor(twin).name));
      // Both names get the same expression, so that they stay tied.
      if (other.whole && twin < index) continue;
      other.whole = other.whole ? graph_.assert_equal({given.whole, other.whole}) : given.whole;
      adapter_.adaptations[index].whole = other.whole;
    }
  }

  Graph& graph_;
  const std::vector<Item>& tensors_;
  const std::vector<LoraName>& names_;
  const AdapterSettings& settings_;
  Adapter& adapter_;
  LoadedModel& base_;
  Diagnostics& diagnostics_;
  std::vector<size_t> squares_;
  std::map<bool, std::set<bool>> orientations_;  // Of the other layers, and of stacked experts.
};

}  // namespace

std::optional<Adapter> read_adapter(Graph& graph, const Json& config, const std::vector<Item>& base,
                                    const std::vector<Item>& tensors, const Operand& settings,
                                    Diagnostics& diagnostics) {
  Diagnostics found;
  std::optional<Adapter> adapter;
  attempt(found, [&] {
    std::vector<LoraName> names;
    for (const Item& item : tensors) {
      if (!item.tensor.value) refuse_adapter(item.tensor.name + " is no tensor");
      names.push_back(parse_lora_name(item.tensor.name));
    }
    if (names.empty()) refuse_adapter("the adapter has no tensors", "save it again");
    adapter = {match_names(graph, config, base, tensors, names)};
    const AdapterSettings checked(settings, adapter->network,
                                  adapted_module(tensors[0].tensor.name).has_value(), found);
    if (std::ranges::count(names, LoraPart::a, &LoraName::part) == 0)
      refuse_adapter("this is no LoRA: it has no tensor with a name such as lora_A or lora_down");
    adapter->settings = checked.table();
    AdapterReader(graph, tensors, names, checked, *adapter, found).read();
  });
  const bool is_wrong = has_errors(found);
  if (is_wrong && adapter)
    std::ranges::move(adapter->base.refusals, std::back_inserter(diagnostics));
  std::ranges::move(found, std::back_inserter(diagnostics));
  return is_wrong ? std::nullopt : adapter;
}

}  // namespace regraft
