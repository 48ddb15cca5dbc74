#include "rules/quantized/fit.h"

#include <algorithm>

#include "engine/plan/inverse.h"
#include "engine/plan/substitute.h"
#include "engine/plan/trace.h"
#include "rules/quantized/recognize.h"

namespace regraft {
namespace {

constexpr std::array kTracedFields = {&Form::scale, &Form::zero, &Form::offset,
                                      &Form::tensor_scale};

// Each field, for each element of the plain weight. Null for one that the form lacks.
std::vector<Expr> spread_fields(Graph& graph, const Form& form) {
  std::vector<Expr> fields;
  for (const auto member : kTracedFields) {
    const Field& field = form.*member;
    fields.push_back(field.value
                         ? to_plain_axes(graph, spread(graph, field, form.codes.value->shape), form)
                         : nullptr);
  }
  return fields;
}

// A table, g_idx and the scales of activations can only be kept, or be one for several layers.
bool keeps_whole_parts(const StoredWeight& weight, const StoredWeight& source) {
  std::vector<std::string_view> roles = {"g_idx", "*.quant_map"};
  for (const LayerExtra& extra : layer_extras()) roles.push_back(extra.role);
  return std::ranges::all_of(roles, [&](std::string_view role) {
    const Expr now = weight.find(role);
    const Expr then = source.find(role);
    return now == then ||
           (now && then && is<op::AssertEqual>(now) && std::ranges::count(inputs(now), then) > 0);
  });
}

}  // namespace

std::vector<const StoredWeight*> FitJudge::sources_of(Expr codes) const {
  std::vector<const StoredWeight*> found;
  for (const Expr read : value_reads_of(codes)) {
    if (const auto source = sources_.find(read); source != sources_.end() && source->second->form)
      found.push_back(source->second);
  }
  return found;
}

Expr FitJudge::plain_value(const Form& form) {
  ReadMap stored;
  for (const StoredWeight* source : sources_of(form.codes.value)) {
    const Expr codes = source->form->codes.value;
    const Expr plain = graph_.cast(source->plain, codes->dtype);
    stored.merge(invert(graph_, {codes}, {to_stored_axes(graph_, plain, source->form->axes)}));
  }
  Substitution substitute(
      graph_, [&](Expr node) { return stored.contains(node) ? stored.at(node) : nullptr; });
  return to_plain_axes(graph_, substitute(form.codes.value), form);
}

// One walk along the diagonal meets every index of every axis.
bool FitJudge::traces_alike(const Form& form, const std::vector<const StoredWeight*>& sources) {
  const Expr plain = plain_value(form);
  const std::vector<Expr> fields = spread_fields(graph_, form);
  std::unordered_map<Expr, std::vector<Expr>> old_fields;
  std::vector<Expr> pattern = fields;
  pattern.push_back(plain);
  for (const StoredWeight* source : sources) {
    pattern.push_back(source->plain);
    std::ranges::copy(old_fields[source->plain] = spread_fields(graph_, *source->form),
                      std::back_inserter(pattern));
  }
  // Layers are treated alike, so with their reads numbered in order, few patterns need the walk.
  std::unordered_map<Expr, TensorId> numbers;
  Substitution renumber(graph_, [&](Expr node) {
    if (!is<op::Read>(node)) return Expr{};
    return graph_.read({-2}, numbers.emplace(node, numbers.size()).first->second, node->shape,
                       node->dtype);
  });
  for (Expr& each : pattern) each = each ? renumber(each) : nullptr;
  const auto [verdict, is_new] = verdicts_.emplace(pattern, false);
  if (!is_new) return verdict->second;

  constexpr int64_t kMostSteps = int64_t{1} << 20;
  const int64_t steps = form.shape.empty() ? 1 : std::ranges::max(form.shape);
  for (int64_t step = 0; step < steps; ++step) {
    Shape index = form.shape;
    for (int64_t& each : index) each = step % each;
    const std::optional<Element> code = trace(plain, index);
    if (!code || !old_fields.contains(code->read) || steps > kMostSteps) return false;
    if (form.group_index.value && code->index.back() != index.back()) return false;
    for (size_t i = 0; i < fields.size(); ++i) {
      const Expr old = old_fields[code->read][i];
      if (!old && !fields[i]) continue;
      std::optional<Element> then = old ? trace(old, code->index) : std::nullopt;
      if (!then || !fields[i]) return false;
      if (element_count(then->read->shape) > 1) then->lookups = code->lookups;
      if (trace(fields[i], index) != then) return false;
    }
  }
  return verdict->second = true;
}

std::string FitJudge::misfit(const StoredWeight& weight) {
  const Form& form = weight.form.value();
  if (!form.scale.value) return {};
  const std::vector<const StoredWeight*> sources = sources_of(form.codes.value);
  for (const auto& [role, part] : weight.parts) {
    const Expr old = sources.empty() ? nullptr : sources[0]->find(role);
    if (old && old->dtype != part->dtype)
      return name_of_part(weight.name, role).value() + " is cast";
  }
  for (const StoredWeight* source : sources) {
    if (source->form->bits != form.bits) return "it joins codes of different widths";
    if (!keeps_whole_parts(weight, *source))
      return "a tensor that is for the whole layer has changed";
  }
  return traces_alike(form, sources) ? "" : "its codes and their scales are not treated alike";
}

}  // namespace regraft
