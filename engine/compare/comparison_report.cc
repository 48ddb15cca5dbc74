
#include <fmt/format.h>

#include <cmath>
#include <map>

#include "engine/compare/compare.h"
#include "engine/core/text.h"
#include "engine/report/fold.h"
#include "engine/report/json_report.h"
#include "engine/report/render.h"
#include "engine/report/terminal.h"

namespace regraft {
namespace {

std::string info_text(const TensorInfo& info) {
  return fmt::format("{} {}", dtype_name(info.dtype), shape_text(info.shape));
}

std::string difference_text(const Difference& difference) {
  const auto& [name, a, b, values] = difference;
  if (!a || !b) return fmt::format("only in {}: {}", a ? "a" : "b", info_text(a ? *a : *b));
  std::string text;
  if (a->shape != b->shape || !dtypes_agree(a->dtype, b->dtype)) {
    text = fmt::format("{} -> {}{}", info_text(*a), info_text(*b), values ? "; " : "");
  }
  if (!values) return text;
  text +=
      fmt::format("{} of {} differ", values->elements, counted(element_count(a->shape), "value"));
  if (!values->max_absolute || *values->max_absolute == 0) return text;
  return text + fmt::format(", by at most {:.3g} (relative {:.3g})", *values->max_absolute,
                            *values->max_relative);
}

std::vector<TableRow> difference_rows(const Comparison& comparison, bool verbose) {
  std::vector<TableRow> kinds;
  std::map<std::string, size_t> numbers;
  std::vector<NamePair> pairs;
  for (const Difference& difference : comparison.differences) {
    std::string text = difference_text(difference);
    const auto [entry, is_new] = numbers.try_emplace(text, kinds.size());
    if (is_new) {
      Cell marker = {"~ ", Color::yellow};
      if (!difference.a) marker = {"+ ", Color::green};
      if (!difference.b) marker = {"- ", Color::red};
      kinds.push_back({marker, {std::move(text)}});
    }
    pairs.push_back({.kind = entry->second, .left = name_pattern(difference.name)});
  }
  if (!verbose) pairs = fold_pairs(std::move(pairs), Folding::numbers);
  std::vector<TableRow> rows;
  rows.reserve(pairs.size());
  for (const NamePair& pair : pairs) rows.emplace_back(kinds[pair.kind])[0].text += pair.left;
  return rows;
}

std::string verdict_text(const Comparison& comparison) {
  const auto differing = std::ssize(comparison.differences);
  const char* scope = comparison.compared_values ? "" : " in name, shape or dtype";
  if (differing == 0) {
    return fmt::format("No difference{} in {}", scope, counted(comparison.same, "tensor"));
  }
  return fmt::format("{} of {} {}{}", differing, counted(differing + comparison.same, "tensor"),
                     differing == 1 ? "differs" : "differ", scope);
}

std::string info_json(const std::optional<TensorInfo>& info) {
  if (!info) return "null";
  return fmt::format(R"({{"dtype": "{}", "shape": {}}})", dtype_name(info->dtype),
                     shape_text(info->shape));
}

std::string difference_json(const Difference& difference) {
  const auto number = [](std::optional<double> value) {
    return value && std::isfinite(*value) ? fmt::format("{}", *value) : "null";
  };
  const ValueDifference values = difference.values.value_or(ValueDifference{});
  return fmt::format(
      R"({{"name": {}, "a": {}, "b": {}, "elements": {}, "max_absolute": {}, "max_relative": {}}})",
      json_string(difference.name), info_json(difference.a), info_json(difference.b),
      values.elements, number(values.max_absolute), number(values.max_relative));
}

}  // namespace

std::string render_comparison(const Comparison& comparison, const TextStyle& style) {
  const std::string rows = render_table(difference_rows(comparison, style.verbose), style.color);
  return fmt::format("{}\n{}{}{}.\n", render_checkpoints(comparison.checkpoints, style), rows,
                     rows.empty() ? "" : "\n", verdict_text(comparison));
}

void write_json(std::ostream& out, const Comparison& comparison) {
  begin_json_report(out, {.checkpoints = comparison.checkpoints}, comparison.differences.empty(),
                    false);
  write_json_list(out, "differences", comparison.differences, difference_json);
  out << fmt::format(" \"compared_values\": {}, \"same\": {}}}\n", comparison.compared_values,
                     comparison.same);
}

std::string render_markdown(const Comparison& comparison) {
  const std::string heading = fmt::format(
      "### {} {}\n\n", comparison.differences.empty() ? "✅" : "❌", verdict_text(comparison));
  return heading +
         markdown_block(render_comparison(comparison), "diff", kMaxCommentBytes - heading.size());
}

std::string render_annotations(const Comparison& comparison) {
  return annotation(comparison.differences.empty() ? "notice" : "error", verdict_text(comparison),
                    {}, {}, render_comparison(comparison));
}

}  // namespace regraft
