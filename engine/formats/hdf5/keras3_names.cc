// Keras 3 stores a layer's variables as PATH/vars/0, 1 and so on. A step of the path is the name of
// an attribute, or for a member of a list, its class in snake case and a counter.
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "engine/core/text.h"
#include "engine/formats/hdf5/names.h"

namespace regraft::hdf5 {
namespace {

struct Layer {
  std::string layer_class;            // In snake case. Empty unless it is one of Keras's own.
  std::optional<std::string> prefix;  // The names that lead to it, unless one is not known.
  const Json* entry = nullptr;        // In config.json.
};

// A layer that one of Keras's own keeps in an attribute.
struct InnerLayer {
  RE2 outer_class;
  RE2 attribute;
  const char* layer_class;
  const char* name;
};

const InnerLayer* find_inner_layer(const std::string& outer_class, const std::string& attribute) {
  constexpr const char* kAttention = "(multi_head|grouped_query)_attention";
  static const InnerLayer kInnerLayers[] = {
      {"lstm", "cell", "lstm_cell", "lstm_cell"},
      {"gru", "cell", "gru_cell", "gru_cell"},
      {"simple_rnn", "cell", "simple_rnn_cell", "simple_rnn_cell"},
      {"conv_lstm[123]d", "cell", "conv_lstm_cell", "conv_lstm_cell"},
      {kAttention, "_?query_dense", "einsum_dense", "query"},
      {kAttention, "_?key_dense", "einsum_dense", "key"},
      {kAttention, "_?value_dense", "einsum_dense", "value"},
      {kAttention, "_?gate_dense", "einsum_dense", "gate"},
      {kAttention, "_?output_dense", "einsum_dense", "attention_output"},
  };
  const auto* found = std::ranges::find_if(kInnerLayers, [&](const InnerLayer& each) {
    return RE2::FullMatch(outer_class, each.outer_class) &&
           RE2::FullMatch(attribute, each.attribute);
  });
  return found == std::end(kInnerLayers) ? nullptr : found;
}

const Json& member_of(const Json* object, std::string_view key) {
  static const Json kNull;
  return object && object->is_object() && object->contains(key) ? (*object)[key] : kNull;
}

const Json& option_of(const Json* entry, std::string_view key) {
  return member_of(&member_of(entry, "config"), key);
}

std::string snake_case_class(const Json* entry) {
  static const RE2 kWord("(.)([A-Z][a-z]+)");
  static const RE2 kCapital("([a-z])([A-Z])");
  std::string name = text_or_empty(member_of(entry, "class_name"));
  for (const RE2* pattern : {&kWord, &kCapital}) RE2::GlobalReplace(&name, *pattern, "\\1_\\2");
  return lower_case(name);
}

std::string without_counter(std::string name) {
  static const RE2 kCounter("_\\d+$");
  RE2::Replace(&name, kCounter, "");
  return name;
}

class LayerWalk {
 public:
  explicit LayerWalk(const Listing& listing) : listing_(listing) {
    for (const auto& [path, attributes] : listing.groups) {
      const size_t slash = path.rfind('/');
      if (path.empty()) continue;
      steps_[slash == std::string::npos ? "" : path.substr(0, slash)].push_back(
          path.substr(slash + 1));
    }
  }

  Naming walk(const Json& config) && {
    visit_layer("", {.prefix = "", .entry = &config});
    return std::move(naming_);
  }

 private:
  bool is_layer(const std::string& path) const {
    return listing_.groups.contains(path_in(path, "vars"));
  }

  // Older versions of Keras do not store it.
  std::string stored_name(const std::string& path) const {
    const Attributes& attributes = listing_.groups.at(path_in(path, "vars"));
    const auto found = attributes.find("name");
    return found != attributes.end() && found->second.size() == 1 ? found->second[0] : "";
  }

  // `layer_class` and `name` are what the layer's place suggests.
  Layer layer_at(const std::string& path, const Layer& outer, const Json* entry,
                 std::string layer_class, std::string name) const {
    const std::string stored = stored_name(path);
    const std::string configured = text_or_empty(option_of(entry, "name"));
    if (!member_of(entry, "class_name").is_string()) entry = nullptr;
    if (entry) {
      const bool is_built_in = text_or_empty(member_of(entry, "module")).starts_with("keras.");
      layer_class = is_built_in ? snake_case_class(entry) : "";
      name = configured;
    }
    if (!stored.empty()) name = stored;
    Layer layer{.layer_class = std::move(layer_class), .entry = entry};
    if (outer.prefix && !name.empty()) layer.prefix = path_in(*outer.prefix, name);
    return layer;
  }

  void visit_layer(const std::string& path, const Layer& layer) {
    add_variables(path, layer);
    for (const std::string& step : steps_[path]) {
      const std::string inner = path_in(path, step);
      if (step == "optimizer") {
        naming_.optimizers.push_back(inner);
      } else if (is_layer(inner)) {
        visit_layer(inner, attribute_at(inner, step, layer));
      } else if (step != "vars") {
        const bool is_model_list = step == "layers" || step == "_layer_checkpoint_dependencies";
        visit_list(inner, layer, option_of(layer.entry, is_model_list ? "layers" : step));
      }
    }
  }

  Layer attribute_at(const std::string& path, const std::string& step, const Layer& outer) const {
    if (const InnerLayer* known = find_inner_layer(outer.layer_class, step))
      return layer_at(path, outer, nullptr, known->layer_class, known->name);
    const bool is_direction = outer.layer_class == "bidirectional";
    const Json* entry =
        &option_of(outer.entry, is_direction && step == "forward_layer" ? "layer" : step);
    // In a class of the user's, an option need not be the attribute of the same name.
    if (outer.layer_class.empty() && option_of(entry, "name") != stored_name(path)) entry = nullptr;
    // Without a config, a recurrent layer's cell is known by the name that its class gives it.
    const bool is_cell = outer.layer_class == "rnn" && step == "cell";
    const std::string cell_class = is_cell ? without_counter(stored_name(path)) : "";
    return layer_at(path, outer, entry,
                    is_direction                    ? "rnn"
                    : cell_class.ends_with("_cell") ? cell_class
                                                    : "",
                    "");
  }

  void visit_list(const std::string& path, const Layer& outer, const Json& entries) {
    std::vector<std::string>& steps = steps_[path];
    std::ranges::sort(steps, natural_less);
    std::map<std::string, const Json*> entry_of;
    std::map<std::string, int> counts;
    std::vector<std::string> ordered;
    for (size_t i = 0; entries.is_array() && i < entries.size(); ++i) {
      const Json* entry = &entries[i];
      std::string step = snake_case_class(entry);
      if (const int count = counts[step]++; count > 0) step += fmt::format("_{}", count);
      if (!std::ranges::binary_search(steps, step, natural_less) || !is_layer(path_in(path, step)))
        continue;
      const std::string stored = stored_name(path_in(path, step));
      const bool agrees = stored.empty() || option_of(entry, "name") == stored;
      if (agrees && entry_of.emplace(step, entry).second) ordered.push_back(step);
    }
    std::ranges::copy_if(steps, std::back_inserter(ordered),
                         [&](const std::string& step) { return !entry_of.contains(step); });
    if (path == "layers") naming_.has_order = entry_of.size() == steps.size();
    for (const std::string& step : ordered) {
      const std::string inner = path_in(path, step);
      if (is_layer(inner)) {
        visit_layer(inner, layer_at(inner, outer, entry_of[step], without_counter(step), ""));
      } else {
        visit_list(inner, outer, {});
      }
    }
  }

  void add_variables(const std::string& path, const Layer& layer) {
    const std::string group = path_in(path, "vars/");
    std::vector<TensorInfo> variables;
    for (auto next = listing_.datasets.lower_bound(group);
         next != listing_.datasets.end() && next->first.starts_with(group); ++next) {
      const auto found = listing_.datasets.find(group + std::to_string(variables.size()));
      if (found == listing_.datasets.end()) return;
      variables.push_back(found->second.info);
    }
    const std::vector<std::string> names =
        keras3_variable_names(layer.layer_class, member_of(layer.entry, "config"), variables);
    for (size_t i = 0; i < variables.size(); ++i) {
      const std::string dataset = group + std::to_string(i);
      naming_.variables.push_back(
          {dataset, layer.prefix && !names.empty() ? path_in(*layer.prefix, names[i]) : dataset});
    }
  }

  const Listing& listing_;
  std::map<std::string, std::vector<std::string>> steps_;  // The groups in each group.
  Naming naming_;
};

}  // namespace

std::optional<Naming> keras3_names(const Listing& listing, const Json& config) {
  const auto top = listing.groups.find("vars");
  if (top == listing.groups.end()) return std::nullopt;
  if (config.is_null() && !top->second.contains("name") && !listing.groups.contains("layers"))
    return std::nullopt;
  return LayerWalk(listing).walk(config);
}

}  // namespace regraft::hdf5
