// Moves tensors as the table of transformers' names says.

#include "rules/actions/name_sets.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_set>

#include "engine/conventions/pytorch.h"
#include "engine/conventions/quantization.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "rules/actions/context.h"
#include "rules/actions/shapes.h"

namespace regraft {
namespace {

// For each pattern of a step, its tensor, or one for each index.
using StepValues = std::vector<std::vector<Expr>>;

int64_t size_in_config(const Json& op, const Json& config) {
  for (const Json& place : op.at("size")) {
    const Json::json_pointer key(place.get<std::string>());
    if (config.contains(key) && config.at(key).is_number_integer() && config.at(key) > 0)
      return config.at(key).get<int64_t>();
  }
  reject("the config has no " + text_of(op.at("size").front()).substr(1), "add it to config.json");
}

int step_axis(const Json& axis, Expr value) {
  return checked_axis(axis.get<int64_t>(), value->shape.size());
}

Expr joined_parts(Graph& graph, const std::vector<Expr>& values, const Json& dim) {
  const Expr first = values.front();
  const int axis = step_axis(dim, first);
  Shape shape = without_axis(first->shape, axis);
  for (const Expr value : values) {
    if (value->dtype != first->dtype || value->shape.size() != first->shape.size() ||
        without_axis(value->shape, axis) != shape)
      reject(fmt::format("its parts differ: {} {} and {} {}", dtype_name(first->dtype),
                         shape_text(first->shape), dtype_name(value->dtype),
                         shape_text(value->shape)));
  }
  return graph.concat(values, axis);
}

// As torch.chunk, so the last may be shorter.
std::vector<Expr> chunks_of(Graph& graph, Expr value, int axis, int64_t count) {
  const int64_t length = value->shape[axis];
  const int64_t size = count > 0 ? (length + count - 1) / count : 0;
  if (count > kMaxTensors || size * (count - 1) >= length)
    reject(fmt::format("{} cannot be cut into {} parts", shape_text(value->shape), count));
  std::vector<Expr> chunks;
  for (int64_t start = 0; start < length; start += size)
    chunks.push_back(graph.slice(value, axis, start, std::min(size, length - start)));
  return chunks;
}

// Within each head, pairs become halves, or halves pairs.
Expr interleaved(Graph& graph, Expr value, int axis, int64_t heads, bool makes_pairs) {
  const int64_t half = value->shape[axis] / heads / 2;
  Shape shape = without_axis(value->shape, axis);
  shape.insert(shape.begin() + axis, {heads, makes_pairs ? 2 : half, makes_pairs ? half : 2});
  const Expr parted = checked_reshape(graph, value, shape);
  return graph.reshape(graph.swap_axes(parted, axis + 1, axis + 2), value->shape);
}

// For the operations that treat each pattern's tensors by themselves.
std::vector<Expr> run_on_part(Graph& graph, const Json& op, const Json& config, size_t part,
                              std::vector<Expr> values) {
  const std::string kind = text_of(op.at("op"));
  const Expr value = values.front();
  if (kind == "MergeModulelist") {
    for (Expr& each : values) {
      Shape shape = each->shape;
      shape.insert(shape.begin() + step_axis(op.at("dim"), each), 1);
      each = checked_reshape(graph, each, shape);
    }
    return {joined_parts(graph, values, op.at("dim"))};
  }
  if (kind == "SplitModulelist") {
    const int axis = step_axis(op.at("dim"), value);
    values = chunks_of(graph, value, axis, value->shape[axis]);
    for (Expr& each : values) each = graph.reshape(each, without_axis(each->shape, axis));
    return values;
  }
  if (kind == "Transpose") {
    if (op.contains("unless") &&
        value->shape[step_axis(op.at("unless"), value)] == size_in_config(op, config))
      return values;
    return {graph.swap_axes(value, step_axis(op.at("dims").at(0), value),
                            step_axis(op.at("dims").at(1), value))};
  }
  if (kind == "Interleave")
    return {interleaved(graph, value, step_axis(op.at("dim"), value), 1, op.at("inverse") == true)};
  if (kind != "PermuteForRope")
    reject(fmt::format("it needs the operation {}, which Regraft lacks", kind), "write rules");
  if (op.at("parts").at(part) == false) return values;
  return {interleaved(graph, value, step_axis(0, value), size_in_config(op, config),
                      op.at("inverse") == true)};
}

StepValues run_step(Graph& graph, const Json& way, const Json& config, StepValues parts) {
  for (const Json& op : way.at("ops")) {
    if (op.at("op") == "Concatenate") {
      auto all = parts | std::views::join;
      std::vector<Expr> values;
      std::ranges::copy(all, std::back_inserter(values));
      parts = {{joined_parts(graph, values, op.at("dim"))}};
    } else if (op.at("op") == "Chunk") {
      const Expr whole = parts[0][0];
      const int axis = step_axis(op.at("dim"), whole);
      if (op.contains("size")) {
        parts = {chunks_of(graph, whole, axis, size_in_config(op, config))};
        continue;
      }
      parts.clear();
      for (const Expr chunk : chunks_of(graph, whole, axis, std::ssize(way.at("to"))))
        parts.push_back({chunk});
    } else {
      for (size_t i = 0; i < parts.size(); ++i)
        parts[i] = run_on_part(graph, op, config, i, std::move(parts[i]));
    }
  }
  return parts;
}

// A conversion whose sources are being found.
struct PendingConversion {
  const NameRoute* route = nullptr;
  std::map<size_t, std::multimap<int64_t, const Item*>> members{};  // By pattern, then by index.
};

std::vector<std::vector<Item>> sources_in_order(const PendingConversion& pending, size_t count) {
  if (pending.members.size() != count) reject("a part is missing", "", {}, Code::incomplete_group);
  std::vector<std::vector<Item>> sources;
  for (const auto& [part, members] : pending.members) {
    std::vector<Item>& items = sources.emplace_back();
    for (const auto& [index, item] : members) {
      if (pending.route->step && index != std::ssize(items)) {
        reject(fmt::format("{} comes where number {} should", item->tensor.name, items.size()), "",
               {}, Code::incomplete_group);
      }
      if (!item->tensor.value && (pending.route->step || members.size() > 1))
        reject(item->tensor.name + " is no tensor");
      items.push_back(*item);
    }
  }
  return sources;
}

Conversion convert_group(Graph& graph, const Json& config, const char* way,
                         const PendingConversion& pending) {
  const NameRoute& route = *pending.route;
  Conversion made{route.step, sources_in_order(
                                  pending, route.step ? route.step->at(way).at("from").size() : 1)};
  Item joined = made.sources[0][0];
  StepValues parts;
  std::vector<const Lineage*> lineages;
  for (const std::vector<Item>& items : made.sources) {
    parts.emplace_back();
    for (const Item& item : items) {
      parts.back().push_back(item.tensor.value);
      if (!lineages.empty())
        joined.tensor.identity = derive_identity(joined.tensor.identity, item.tensor.identity);
      lineages.push_back(&item.tensor.lineage);
      joined.tensor.failed |= item.tensor.failed;
    }
  }
  if (lineages.size() > 1) joined.tensor.lineage = join_lineages(lineages);
  if (route.step) {
    parts = run_step(graph, route.step->at(way), config, std::move(parts));
  } else if (parts[0].size() > 1) {
    // Older releases saved a copy in each layer of what the model now has once.
    const auto differs = [&](Expr value) {
      return value->shape != parts[0][0]->shape || value->dtype != parts[0][0]->dtype;
    };
    if (std::ranges::any_of(parts[0], differs))
      reject("several tensors would have this name", "drop all but one", {}, Code::collision);
    parts = {{graph.assert_equal(parts[0])}};
  }
  for (size_t part = 0; part < parts.size(); ++part) {
    for (size_t index = 0; index < parts[part].size(); ++index) {
      Tensor& result = made.results.emplace_back(joined).tensor;
      result.name = route.names.at(part);
      result.value = parts[part][index];
      if (const size_t star = result.name.find('*'); route.step && star != std::string::npos)
        result.name.replace(star, 1, std::to_string(index));
    }
  }
  return made;
}

// Of a tensor that transformers transposes only if its shape asks for it.
enum class Layout : uint8_t { plain, transposed, square };

Layout layout_of(const Conversion& conversion, const char* way) {
  if (!conversion.step || !conversion.step->at(way).at("ops").front().contains("unless"))
    return Layout::plain;
  const Expr value = conversion.results[0].tensor.value;
  if (value != conversion.sources[0][0].tensor.value) return Layout::transposed;
  return value->shape.back() == value->shape.end()[-2] ? Layout::square : Layout::plain;
}

// Each loader names codes and scales in its own way, and the config names layers too.
void check_is_plain(const ModelNames& model, const std::vector<Item>& items) {
  const bool is_said_to_be = !quantization_places(model.config()).empty();
  for (const Item& item : items) {
    const Tensor& tensor = item.tensor;
    const bool is_suspect =
        is_name_of_a_part(tensor.name) || (tensor.value && is_float8(tensor.value->dtype));
    if (!tensor.part_of && !(is_said_to_be && is_suspect)) continue;
    refuse_quantized(fmt::format("transformers' names for {} are not known while {} is quantized",
                                 model.title(), tensor.name),
                     "put `dequantize: true` first");
  }
}

}  // namespace

std::vector<Conversion> convert_names(Graph& graph, const ModelNames& model, NameSet to,
                                      const std::vector<Item>& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const Item& item : items) names.push_back(item.tensor.name);
  const std::vector<NameRoute> routes = model.routes(names, to);
  std::vector<PendingConversion> groups;
  std::map<std::pair<std::string_view, const Json*>, size_t> places;
  bool changes = model.changes_values();
  for (size_t i = 0; i < items.size(); ++i) {
    const NameRoute& route = routes[i];
    const auto [place, is_new] = places.try_emplace({route.names[0], route.step}, groups.size());
    if (is_new) groups.push_back({&route});
    groups[place->second].members[route.part].emplace(route.index.value_or(0), &items[i]);
    changes |= route.names[0] != names[i];
  }
  if (changes) check_is_plain(model, items);
  std::vector<Conversion> conversions;
  // By the name of the module that holds them, without the layer's number.
  std::map<std::string, size_t> expert_counts;
  std::map<std::string, std::set<Layout>> layouts;
  for (const PendingConversion& group : groups) {
    const std::string& name = group.route->names[0];
    try {
      const char* way = to == NameSet::loaded ? "load" : "save";
      const Conversion& made =
          conversions.emplace_back(convert_group(graph, model.config(), way, group));
      // LongCat's experts that compute nothing have a gate, but no down_proj.
      std::string kind(model.config().contains("zero_expert_num") ? name : module_of(name));
      std::erase_if(kind, is_digit);
      const size_t count = made.sources[0].size();
      if (group.route->index && expert_counts.try_emplace(kind, count).first->second != count) {
        reject(fmt::format("it has {}, and one before it has {}",
                           counted(static_cast<int64_t>(count), "part"), expert_counts[kind]),
               "", {}, Code::incomplete_group);
      }
      layouts[kind].insert(layout_of(made, way));
      if (layouts[kind].contains(Layout::transposed) && layouts[kind].contains(Layout::square)) {
        reject(
            "one of its experts' tensors is stored transposed and one is square, which "
            "transformers takes as not transposed",
            "change their sizes between `use: transformers-loaded` and `use: transformers-saved`");
      }
    } catch (RecipeError& error) {
      error.diagnostic.message =
          fmt::format("{} of {} cannot be made: {}", name, model.title(), error.diagnostic.message);
      throw;
    }
  }
  return conversions;
}

std::vector<Item> results_of(std::vector<Conversion> conversions) {
  std::vector<Item> items;
  for (Conversion& each : conversions) std::ranges::move(each.results, std::back_inserter(items));
  return items;
}

std::vector<Item> as_saved(Graph& graph, const ModelNames& model, std::vector<Item> items) {
  // Some may have their saved names already.
  items = results_of(convert_names(graph, model, NameSet::loaded, items));
  std::vector<Item> saved = results_of(convert_names(graph, model, NameSet::saved, items));
  std::unordered_set<std::string> loadable;
  for (const Item& item : results_of(convert_names(graph, model, NameSet::loaded, saved)))
    loadable.insert(item.tensor.name);
  for (const Item& item : items) {
    if (loadable.contains(item.tensor.name)) continue;
    reject(fmt::format("transformers saves {} of {} under a name that it does not load",
                       item.tensor.name, model.title()),
           "keep the loaded names, which from_pretrained takes too");
  }
  return saved;
}

bool is_of_an_input(const Item& item) {
  const size_t colon = item.tensor.name.find(':');
  return colon != std::string::npos && !parse_digits(item.tensor.name.substr(0, colon));
}

std::vector<Tensor> convert_back(Graph& graph, const Json& config, const Conversion& conversion,
                                 const std::vector<Expr>& values) {
  StepValues parts;
  for (const Expr value : values) parts.push_back({value});
  if (conversion.step) parts = run_step(graph, conversion.step->at("save"), config, parts);
  std::vector<Tensor> sources;
  for (size_t part = 0; part < parts.size(); ++part) {
    for (size_t index = 0; index < conversion.sources[part].size(); ++index) {
      Tensor& source = sources.emplace_back(conversion.sources[part][index].tensor);
      const Expr value = parts[part][std::min(index, parts[part].size() - 1)];
      if (conversion.step && value->shape != source.value->shape)
        reject(fmt::format("{} cannot be made again from its loaded form", source.name));
      source.value = value;
    }
  }
  return sources;
}

}  // namespace regraft
