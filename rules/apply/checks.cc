
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "engine/plan/substitute.h"
#include "engine/plan/trace.h"
#include "rules/apply/apply.h"

namespace regraft {
namespace {

enum class RowOrder : uint8_t { kept, reordered, other };

// Follows the first element of each row back. Rows count as rows if they all come from one tensor,
// and differ there along one axis of the same length.
RowOrder row_order(Expr value) {
  constexpr int64_t kMaxRowsTraced = 4096;
  const int64_t rows = value->shape[0];
  Shape index(value->shape.size(), 0);
  const std::optional<Element> first = trace(value, index);
  if (!first) return RowOrder::other;
  if (first->read == value) return RowOrder::kept;
  std::optional<size_t> axis;
  for (index[0] = 1; index[0] < rows; index[0] += 1 + (rows / kMaxRowsTraced)) {
    std::optional<Element> element = trace(value, index);
    if (!element || element->read != first->read) return RowOrder::other;
    if (!axis)
      axis = std::ranges::mismatch(element->index, first->index).in1 - element->index.begin();
    if (*axis == first->index.size() || first->read->shape[*axis] != rows) return RowOrder::other;
    const int64_t source_row = std::exchange(element->index[*axis], first->index[*axis]);
    if (element->index != first->index) return RowOrder::other;
    if (source_row != index[0] || first->index[*axis] != 0) return RowOrder::reordered;
  }
  return RowOrder::kept;
}

// Only these can change the order of rows, so that a plain transpose needs no tracing.
bool may_reorder(Expr value) {
  if (const auto* cast = std::get_if<op::Cast>(&value->op)) return may_reorder(cast->input);
  const auto* view = std::get_if<op::View>(&value->op);
  return view ? view->axes[0].step < 0 || may_reorder(view->input) : value->depth > 0;
}

void check_ties(const MigratedWeights& result, Diagnostics& diagnostics) {
  std::unordered_map<Expr, int> first_names(result.origins.size());
  std::map<int, int> tied;  // From a later name to the first.
  std::unordered_map<int, std::vector<const Tensor*>> outputs;
  for (int i = 0; i < std::ssize(result.origins); ++i) {
    const Expr value = result.origins[i].value;
    const int first = value ? first_names.try_emplace(value, i).first->second : i;
    if (first == i) continue;
    tied[i] = first;
    outputs[i] = outputs[first] = {};
  }
  for (size_t i = 0; !tied.empty() && i < result.tensors.size(); ++i) {
    for (const int origin : result.tensors[i].lineage.origin_list()) {
      if (const auto found = outputs.find(origin); found != outputs.end()) {
        found->second.push_back(&result.tensors[i]);
      }
    }
  }
  for (const auto& [later, first] : tied) {
    const std::vector<const Tensor*>& mine = outputs[later];
    const std::vector<const Tensor*>& theirs = outputs[first];
    const auto alike = [](const Tensor* a, const Tensor* b) {
      return a->failed || b->failed || a->value == b->value;
    };
    if (mine.empty() || theirs.empty() ||
        std::ranges::find_first_of(mine, theirs, alike) != mine.end()) {
      continue;
    }
    const auto action_index = [](const Tensor* tensor) {
      return tensor->lineage.changes.empty() ? 0 : tensor->lineage.changes.back()->action_index;
    };
    const Tensor& changed = *std::ranges::max(theirs.front(), mine.front(), {}, action_index);
    diagnostics.push_back({Severity::warning, Code::untied,
                           fmt::format("{} and {} are tied in the source, but get different values",
                                       result.origins[first].name, result.origins[later].name),
                           changed.last_span(), changed.name,
                           "treat both alike, or say so with `allow: [untied]`"});
  }
}

void check_bias_order(const MigratedWeights& result, Diagnostics& diagnostics) {
  std::unordered_map<std::string_view, Expr> biases;
  for (const Tensor& tensor : result.tensors) {
    const std::string_view name = tensor.name;
    if (tensor.value && !tensor.failed && (name == "bias" || name.ends_with(".bias"))) {
      biases[name.substr(0, name.size() - std::string_view("bias").size())] = tensor.value;
    }
  }
  for (const Tensor& tensor : result.tensors) {
    const std::string_view name = tensor.name;
    if (!tensor.value || tensor.failed || !name.ends_with("weight")) continue;
    const auto bias = biases.find(name.substr(0, name.size() - std::string_view("weight").size()));
    const Shape& shape = tensor.value->shape;
    if (bias == biases.end() || shape.empty() || element_count(shape) == 0 ||
        bias->second->shape != Shape{shape[0]} || !may_reorder(tensor.value) ||
        row_order(bias->second) != RowOrder::kept ||
        row_order(tensor.value) != RowOrder::reordered) {
      continue;
    }
    diagnostics.push_back(
        {Severity::warning, Code::companion,
         fmt::format("the rows of {} are reordered, but {}bias keeps its order", name, bias->first),
         tensor.last_span(), tensor.name,
         "select the bias too; in a pattern of axes, ... fits both"});
  }
}

// A target with no data cannot give values. A dry run may still go on.
void check_target_values(const MigratedWeights& result, const Target& target, bool dry_run,
                         Diagnostics& diagnostics) {
  const auto is_targets = [&](Expr read) {
    return std::get<op::Read>(read->op).source == target.source;
  };
  for (const Tensor& tensor : result.tensors) {
    if (!tensor.value || tensor.lineage.changes.empty() ||
        std::ranges::none_of(reads_of(tensor.value), is_targets))
      continue;
    diagnostics.push_back({dry_run ? Severity::warning : Severity::error,
                           dry_run ? Code::needs_values : Code::bad_input,
                           fmt::format("{} takes the target's value, but {} holds no values",
                                       tensor.name, target.path),
                           tensor.last_span(), tensor.name,
                           "to apply this, give a checkpoint of the new model with --target, or "
                           "choose an initializer"});
  }
}

void check_copied(const MigratedWeights& result, const Args& keys, Diagnostics& diagnostics) {
  if (std::ranges::any_of(result.tensors, &Tensor::failed)) return;
  const Provenance provenance(result);
  const auto is_copied = [&](const Tensor& tensor) {
    return !provenance.origins_in(tensor).empty();
  };
  if (std::ranges::none_of(result.tensors, is_copied)) {
    const bool has_names = !result.origins.empty() && !result.tensors.empty();
    diagnostics.push_back(
        {.code = Code::nothing_copied,
         .message = "no output tensor comes from the source",
         .help = has_names
                     ? fmt::format(
                           "is a prefix wrong? The source starts with {}, and the output with {}",
                           result.origins[0].name, result.tensors[0].name)
                     : "the rules leave no tensor"});
    return;
  }
  const bool is_set = keys.has("min-copied");
  const double least = is_set ? keys.value("min-copied").get<double>() : 0.5;
  const double share = copied_share(result);
  if (share >= least) return;
  diagnostics.push_back(
      {.severity = is_set ? Severity::error : Severity::warning,
       .code = Code::little_copied,
       .message = fmt::format("only {:.1f}% of the output's elements come from the source",
                              std::floor(share * 1000) / 10),
       .span = is_set ? keys.span("min-copied") : Span(),
       .help = is_set ? "look for names that no longer match, or lower min-copied"
                      : "if that is intended, set `min-copied`"});
}

}  // namespace

double copied_share(const MigratedWeights& result) {
  std::set<SourceId> sources;
  for (const SourceTensor& origin : result.origins) {
    if (origin.value) sources.insert(std::get<op::Read>(origin.value->op).source);
  }
  const std::function is_origin = [&](const op::Read& read) {
    return sources.contains(read.source);
  };
  std::unordered_set<uint64_t> counted(result.tensors.size());
  double total = 0;
  double copied = 0;
  for (const Tensor& tensor : result.tensors) {
    if (!tensor.value || !counted.insert(tensor.tie()).second) {
      continue;
    }
    const auto elements = static_cast<double>(element_count(tensor.value->shape));
    total += elements;
    copied += elements * share_from(tensor.value, is_origin);
  }
  return total > 0 ? copied / total : 1;
}

void check_weights(Compilation& compilation, const OpenedRecipe& recipe,
                   const MigratedWeights& result) {
  Diagnostics& diagnostics = compilation.report.diagnostics;
  check_ties(result, diagnostics);
  check_bias_order(result, diagnostics);
  if (!recipe.is_source_absent()) check_copied(result, recipe.keys(), diagnostics);
  if (const Target* target = recipe.target(); target && !target->has_data) {
    check_target_values(result, *target, compilation.job.dry_run, diagnostics);
  }
}

}  // namespace regraft
