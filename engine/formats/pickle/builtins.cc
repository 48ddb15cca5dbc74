#include "engine/core/unicode.h"
#include "engine/formats/pickle/values.h"

namespace regraft {
namespace {

std::optional<Value> latin1_bytes(std::string_view text) {
  value::Bytes result;
  result.bytes.reserve(text.size());
  while (!text.empty()) {
    const std::optional<char32_t> character = take_character(text);
    if (!character || *character > 0xff) return std::nullopt;
    result.bytes += static_cast<char>(*character);
  }
  return result;
}

// Python 2 passes the items as a list of pairs.
std::optional<Value> map_of_pairs(Tree& tree, value::Object map,
                                  const std::vector<ValueId>& pairs) {
  for (const ValueId pair : pairs) {
    const auto* both = tree.elements(pair);
    if (!both || both->size() != 2) return std::nullopt;
    map.items.emplace_back((*both)[0], (*both)[1]);
  }
  map.arguments = tree.add_tuple({});
  map.is_map = true;
  return map;
}

}  // namespace

std::optional<Value> builtin_value(Tree& tree, const value::Object& call, int64_t& budget) {
  using Sequence = value::Sequence;
  const auto* function = tree.get<value::Global>(call.callable);
  const auto* arguments = tree.elements(call.arguments);
  if (!function || !arguments) return std::nullopt;
  const auto charge_budget = [&](size_t size) {
    return (budget -= static_cast<int64_t>(size)) >= 0;
  };
  const auto* list = arguments->size() == 1 ? tree.elements(arguments->front()) : nullptr;
  const std::string& name = function->name;

  if (function->module == "collections" && (name == "OrderedDict" || name == "defaultdict")) {
    if (list) return charge_budget(list->size()) ? map_of_pairs(tree, call, *list) : std::nullopt;
    value::Object map = call;
    map.is_map = name == "defaultdict" || arguments->empty();
    return map;
  }
  if (function->module == "_codecs" && name == "encode" && arguments->size() == 2) {
    const auto* text = tree.get<std::string>(arguments->front());
    if (!text || tree.text(arguments->back()) != "latin1" || !charge_budget(text->size())) {
      return std::nullopt;
    }
    return latin1_bytes(*text);
  }
  if (function->module != "builtins" && function->module != "__builtin__") return std::nullopt;
  if ((name == "set" || name == "frozenset") && list && charge_budget(list->size())) {
    return Sequence{*list, name == "set" ? Sequence::Kind::set : Sequence::Kind::frozenset};
  }
  if (name == "bytes" && arguments->empty()) return value::Bytes{};
  return std::nullopt;
}

}  // namespace regraft
