#include "rules/actions/adapter_names.h"

#include <fmt/format.h>

#include <algorithm>

#include "rules/syntax/reject.h"

namespace regraft {
namespace {

struct Naming {
  const LoadedModel* base = nullptr;
  std::string own_prefix{};
  std::string base_prefix{};
  std::vector<std::string> paths{};
};

bool names_a_tensor(const LoraName& name) { return name.part <= LoraPart::spare; }

std::string first_part(const std::string& name) { return name.substr(0, name.find('.') + 1); }

// Two modules may have the same name in kohya's way, and then it names neither.
std::vector<std::string> with_dots(const LoadedModel& base, const std::vector<LoraName>& names) {
  std::multimap<std::string, std::string> modules;
  for (const std::string& module : base.modules) {
    std::string flat = module;
    std::ranges::replace(flat, '.', '_');
    modules.emplace(flat, module);
    // transformers 5 saves CLIP's text encoder without this first part.
    if (module.starts_with("encoder.")) modules.emplace("text_model_" + flat, module);
  }
  std::vector<std::string> paths;
  for (const LoraName& name : names) {
    const bool is_found = name.has_underscores && modules.count(name.path) == 1;
    paths.push_back(is_found ? modules.find(name.path)->second : name.path);
  }
  return paths;
}

// An adapter from an older release of transformers has older names.
std::vector<std::string> as_loaded(const ModelNames& model, const std::vector<LoraName>& names) {
  constexpr std::string_view kWeight = ".weight";
  std::vector<std::string> paths;
  paths.reserve(names.size());
  for (const LoraName& name : names)
    paths.push_back(name.path + std::string(names_a_tensor(name) ? "" : kWeight));
  const std::vector<NameRoute> routes = model.routes(paths, NameSet::loaded);
  for (size_t i = 0; i < paths.size(); ++i) {
    const std::string& loaded = routes[i].names[0];
    if (!routes[i].step && (names_a_tensor(names[i]) || loaded.ends_with(kWeight)))
      paths[i] = loaded;
    if (!names_a_tensor(names[i])) paths[i].resize(paths[i].size() - kWeight.size());
  }
  return paths;
}

void add_namings(const LoadedModel& base, const std::vector<LoraName>& names,
                 std::vector<Naming>& namings) {
  constexpr size_t kMostPrefixes = 16;
  const Naming plain{&base, "", "", with_dots(base, names)};
  namings.push_back(plain);
  std::set<std::pair<std::string, std::string>> prefixes;
  for (const std::string& path : plain.paths) prefixes.emplace(first_part(path), "");
  if (prefixes.size() > kMostPrefixes) prefixes.clear();
  std::set<std::string> tops;
  for (const Item& item : base.items) tops.insert(first_part(item.tensor.name));
  // Only a model of transformers is known to hold its body under one name.
  for (const std::string& top :
       base.names&& tops.size() <= kMostPrefixes ? tops : std::set<std::string>())
    prefixes.emplace("", top);
  for (const auto& [own, others] : prefixes) {
    if (tops.contains(own) && !own.empty()) continue;
    Naming& naming = namings.emplace_back(Naming{&base, own, others, plain.paths});
    for (std::string& path : naming.paths) {
      if (path.starts_with(own) && !tops.contains(first_part(path)))
        path.replace(0, own.size(), others);
    }
  }
  if (base.names) namings.push_back({&base, "", "", as_loaded(*base.names, names)});
}

// A factor's shape counts too, since two text encoders have the same names.
bool fits(const LoadedModel& base, const std::string& path, const LoraName& name, Expr value) {
  if (names_a_tensor(name)) return base.find(path).has_value();
  const std::optional<size_t> weight = base.find(path + ".weight");
  if (name.network.empty() || !weight) return base.modules.contains(path);
  const Shape& shape = base.items[*weight].tensor.value->shape;
  return name.part == LoraPart::b && !value->shape.empty() &&
         std::ranges::count(shape, value->shape[0]) > 0;
}

}  // namespace

AdapterNames match_names(Graph& graph, const Json& config, const std::vector<Item>& base,
                         const std::vector<Item>& tensors, const std::vector<LoraName>& names) {
  const LoadedModel loaded(graph, config, base, true);
  const LoadedModel stored(graph, config, base, false);
  std::vector<Naming> namings;
  for (const LoadedModel* model : {&loaded, &stored}) add_namings(*model, names, namings);
  const Naming* best = namings.data();
  std::string network = names.front().network;
  std::string rival;
  int64_t most = 0;
  for (const Naming& naming : namings) {
    std::map<std::string, int64_t> counts;
    for (size_t i = 0; i < names.size(); ++i)
      counts[names[i].network] +=
          fits(*naming.base, naming.paths[i], names[i], tensors[i].tensor.value) ? 1 : 0;
    for (const auto& [each, count] : counts) {
      if (count > most) std::tie(best, network, most, rival) = std::tuple(&naming, each, count, "");
      if (count == most && most > 0 && &naming == best && each != network) rival = each;
      // An encoder and a decoder have the same names inside.
      if (count == most && most > 0 && !best->base_prefix.empty() && !naming.base_prefix.empty() &&
          naming.base_prefix != best->base_prefix)
        rival = naming.base_prefix;
    }
  }
  if (!rival.empty()) {
    reject(fmt::format("the adapter fits this model both as {} and as {}",
                       network + best->base_prefix, rival),
           "keep only the tensors for this model in the adapter's file, under its names", {},
           Code::adapter);
  }
  return {*best->base, network, best->own_prefix, best->base_prefix, best->paths};
}

}  // namespace regraft
