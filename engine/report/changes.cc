#include "engine/report/changes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "engine/core/text.h"
#include "engine/report/fold.h"

namespace regraft {
namespace {

constexpr std::string_view kMarkers = "=>~+";  // Indexed by Status.
constexpr std::string_view kMarkerOrder = "~>+-";
constexpr size_t kMaxPatterns = 4;     // On one side of a line.
constexpr size_t kLinesUnfolded = 12;  // Up to this many lines, words are not folded.

void add_once(std::vector<std::string>& items, std::string item) {
  if (!item.empty() && std::ranges::find(items, item) == items.end()) {
    items.push_back(std::move(item));
  }
}

// "[4, 8]", "3 x [4, 8]" or "[4, 8] + 2 x [2, 8]".
std::string shapes_text(const std::vector<const Shape*>& shapes) {
  std::vector<std::string> runs;
  for (size_t start = 0, end = 0; start < shapes.size(); start = end) {
    if (runs.size() == kMaxPatterns) return counted(std::ssize(shapes), "tensor");
    while (end < shapes.size() && *shapes[end] == *shapes[start]) ++end;
    const std::string times = end - start > 1 ? fmt::format("{} x ", end - start) : "";
    runs.push_back(times + shape_text(*shapes[start]));
  }
  return fmt::format("{}", fmt::join(runs, " + "));
}

// The tensors of one line, before folding: one, or the results of a split.
using Siblings = std::vector<const TensorRow*>;

std::string shape_change(const Siblings& siblings) {
  const TensorRow& first = *siblings[0];
  if (first.status == Status::renamed) return {};
  std::vector<const Shape*> before;
  std::vector<const Shape*> after;
  for (const OriginRow& origin : first.from) before.push_back(&origin.shape);
  for (const TensorRow* tensor : siblings) after.push_back(&tensor->shape);
  const std::string old_shapes = shapes_text(before);
  std::string shapes = shapes_text(after);
  if (first.from.empty()) return shapes;

  const bool same_shapes = old_shapes == shapes;
  if (!same_shapes) shapes = old_shapes + " -> " + shapes;
  if (first.from[0].dtype == first.dtype) return shapes;
  // If only the dtype changes, leave the shape out so that more lines can fold together.
  return fmt::format("{}{} -> {}", same_shapes ? "" : shapes + ", ",
                     dtype_name(first.from[0].dtype), dtype_name(first.dtype));
}

bool is_split(const StepRow& step) { return step.action == "split" || step.action == "unstack"; }
bool is_join(const StepRow& step) { return step.action == "concat" || step.action == "stack"; }

// Which part of a split a tensor is.
struct Place {
  std::string text;   // "2 of 3", or after two splits "5 of 8 / 2 of 3".
  double places = 1;  // How many there are.
};

Place place_of(const TensorRow& tensor) {
  Place place;
  for (const StepRow& step : tensor.steps) {
    // A join of different parts lists them in its own note.
    if (is_join(step) && !step.note.empty()) place = {};
    if (!is_split(step) || step.note.empty()) continue;
    place.text += (place.text.empty() ? "" : " / ") + step.note;
    place.places *= std::strtod(step.note.c_str() + step.note.rfind(' ') + 1, nullptr);
  }
  return place;
}

// Puts the results of a split in the order of its parts. Says which they are, unless that is all.
void order_parts(ChangeLine& line, Siblings& siblings) {
  const double count = place_of(*siblings[0]).places;
  if (count == 1) return;
  std::multimap<std::string, const TensorRow*, decltype(&natural_less)> by_place(natural_less);
  for (const TensorRow* tensor : siblings) by_place.emplace(place_of(*tensor).text, tensor);
  siblings.clear();
  std::vector<std::string> places;
  for (const auto& [place, tensor] : by_place) {
    siblings.push_back(tensor);
    if (places.empty() || places.back() != place) places.push_back(place);
  }
  if (static_cast<double>(places.size()) < count)
    line.actions += ", part " + folded_names(places, kMaxPatterns, Folding::numbers);
}

// The line without names and shapes. A rename is listed only if it is the only action.
ChangeLine actions_line(const Report& report, const TensorRow& tensor) {
  const auto is_rename = [](const StepRow& step) { return step.action == "rename"; };
  const bool only_renamed = std::ranges::all_of(tensor.steps, is_rename);
  std::vector<std::string> actions;
  std::vector<std::string> locations;
  for (const StepRow& step : tensor.steps) {
    if (!only_renamed && is_rename(step)) continue;
    if (is_split(step)) {
      add_once(actions, step.action);
    } else if (step.note.empty() || tensor.status != Status::initialized) {
      add_once(actions, step.note.empty() ? step.action : step.action + " (" + step.note + ")");
    } else {
      add_once(actions, step.note);
    }
    add_once(locations, location_text(report, step.span));
  }
  if (tensor.tied_to) actions.push_back("tied to " + *tensor.tied_to);
  if (std::ranges::any_of(tensor.from, &OriginRow::partial)) {
    actions.emplace_back("leaves out part of the source");
  }
  return {.marker = kMarkers[static_cast<size_t>(tensor.status)],
          .actions = printable(fmt::format("{}", fmt::join(actions, ", "))),
          .locations = fmt::format("{}", fmt::join(locations, " "))};
}

void add_names_and_shapes(ChangeLine& line, Siblings& siblings) {
  order_parts(line, siblings);
  // After several splits or joins, each has its own braces, which show its order.
  const auto folding = [&](bool (*orders)(const StepRow&)) {
    return std::ranges::count_if(siblings[0]->steps, orders) == 1 ? Folding::exact
                                                                  : Folding::in_order;
  };
  std::vector<std::string> sources;
  std::vector<std::string> results;
  for (const OriginRow& origin : siblings[0]->from) sources.push_back(origin.name);
  for (const TensorRow* tensor : siblings) results.push_back(tensor->name);
  line.left = folded_names(results, kMaxPatterns, folding(is_split));
  if (!sources.empty() && sources != results) {
    line.right = std::exchange(line.left, folded_names(sources, kMaxPatterns, folding(is_join)));
  }
  line.shapes = shape_change(siblings);
}

// A line, and the number of tensors that it stands for.
using CountedLines = std::vector<std::pair<ChangeLine, int64_t>>;

CountedLines unfolded_lines(const Report& report) {
  CountedLines lines;
  std::vector<Siblings> siblings;
  siblings.reserve(report.tensors.size());
  std::unordered_map<std::string, size_t> by_origin(report.tensors.size());
  lines.reserve(report.tensors.size() + report.dropped.size());
  for (const TensorRow& tensor : report.tensors) {
    if (tensor.status == Status::kept) continue;
    ChangeLine line = actions_line(report, tensor);
    std::string key = line.marker + line.actions + line.locations;
    key += dtype_name(tensor.dtype);
    for (const OriginRow& origin : tensor.from) key.append(1, '\0').append(origin.name);
    const size_t index = tensor.from.empty()
                             ? lines.size()
                             : by_origin.try_emplace(std::move(key), lines.size()).first->second;
    if (index == lines.size()) {
      lines.emplace_back(std::move(line), 0);
      siblings.emplace_back();
    }
    ++lines[index].second;
    siblings[index].push_back(&tensor);
  }
  for (size_t i = 0; i < lines.size(); ++i) add_names_and_shapes(lines[i].first, siblings[i]);
  for (const DroppedRow& dropped : report.dropped) {
    lines.emplace_back(change_of(report, dropped), 1);
  }
  return lines;
}

std::vector<std::string> patterns_in(const std::string& list) {
  std::vector<std::string> patterns;
  for (size_t start = 0; start <= list.size();) {
    const size_t end = std::min(list.find(", ", start), list.size());
    patterns.push_back(list.substr(start, end - start));
    start = end + 2;
  }
  return patterns;
}

// If a result has several sources, each of their names holds the layer number. So fold each source
// with the result separately, and then rejoin the ones that have the same results.
CountedLines fold_lines(CountedLines lines, Folding folding) {
  std::vector<ChangeLine> kinds;
  std::unordered_map<std::string, size_t> numbers;
  std::vector<NamePair> pairs;
  pairs.reserve(lines.size());
  for (auto& [line, count] : lines) {
    std::vector<std::string> sources = patterns_in(line.left);
    // "and 7 more" is no part of a name, so such a line folds with no other.
    const bool is_cut = line.left.ends_with(" more") || line.right.ends_with(" more");
    if (is_cut || line.right.empty() || sources.size() > kMaxPatterns) sources = {line.left};
    const auto [entry, is_new] = numbers.try_emplace(
        fmt::format("{}{}\n{}\n{}\n{}\n{}", line.marker, line.right.empty(), line.shapes,
                    line.actions, line.locations, is_cut ? pairs.size() + 1 : 0),
        kinds.size());
    for (size_t i = 0; i < sources.size(); ++i) {
      pairs.push_back({(entry->second * kMaxPatterns) + i, std::move(sources[i]), line.right,
                       i == 0 ? count : 0});
    }
    if (is_new) kinds.push_back(std::move(line));
  }
  lines = CountedLines();  // Unlike clear(), this gives the memory back.
  for (NamePair& pair : fold_pairs(std::move(pairs), folding)) {
    if (pair.kind % kMaxPatterns > 0 && lines.back().first.right == pair.right) {
      lines.back().first.left += ", " + pair.left;
      continue;
    }
    ChangeLine& line = lines.emplace_back(kinds[pair.kind / kMaxPatterns], pair.count).first;
    line.left = std::move(pair.left);
    line.right = std::move(pair.right);
  }
  return lines;
}

// Keeps an equal share of each rule's lines, and counts the rest.
std::vector<ChangeLine> limit_lines(CountedLines lines, size_t max_lines) {
  std::vector<CountedLines> by_rule;
  std::map<std::pair<char, std::string>, size_t> numbers;
  for (auto& counted_line : lines) {
    const ChangeLine& line = counted_line.first;
    const auto [entry, is_new] = numbers.try_emplace({line.marker, line.locations}, by_rule.size());
    if (is_new) by_rule.emplace_back();
    by_rule[entry->second].push_back(std::move(counted_line));
  }
  const auto total_with = [&](size_t share) {
    size_t total = 0;
    for (const CountedLines& rule : by_rule) total += std::min(rule.size(), share);
    return total;
  };
  size_t share = std::min(max_lines, lines.size());
  while (share > 2 && total_with(share) > max_lines) --share;

  std::vector<ChangeLine> kept;
  for (CountedLines& rule : by_rule) {
    const size_t shown = rule.size() <= share ? rule.size() : share - 1;
    ChangeLine rest{.marker = rule[0].first.marker, .locations = rule[0].first.locations};
    for (size_t i = 0; i < rule.size(); ++i) {
      if (i < shown) {
        kept.push_back(std::move(rule[i].first));
      } else {
        rest.omitted += rule[i].second;
      }
    }
    if (rest.omitted > 0) kept.push_back(std::move(rest));
  }
  return kept;
}

// If a rule's lines differ in their shapes, hides the shapes so that more lines can fold.
void hide_shapes(CountedLines& lines) {
  std::map<std::tuple<char, std::string, std::string>, std::vector<ChangeLine*>> by_rule;
  for (auto& [line, count] : lines) {
    by_rule[{line.marker, line.actions, line.locations}].push_back(&line);
  }
  for (const auto& [rule, members] : by_rule) {
    const std::string first = members[0]->shapes;
    const auto same = [&](const ChangeLine* line) { return line->shapes == first; };
    if (std::ranges::all_of(members, same)) continue;
    for (ChangeLine* line : members) {
      if (const size_t end = line->shapes.rfind(']'); end != std::string::npos) {
        line->shapes.replace(0, end + 1, "[...]");
      }
    }
  }
}

}  // namespace

std::string location_text(const Report& report, const Span& span) {
  if (!span.file || span.line == 0) return {};
  const std::string& path = span.file->path;
  const std::string name = path == report.recipe ? "" : path.substr(path.rfind('/') + 1);
  return fmt::format("{}:{}", printable(name), span.line);
}

ChangeLine change_of(const Report& report, const DroppedRow& dropped) {
  const std::string note = dropped.note.empty() ? "" : " (" + dropped.note + ")";
  return {.marker = '-',
          .left = name_pattern(dropped.tensor.name),
          .actions = printable(dropped.action + note),
          .locations = location_text(report, dropped.span)};
}

std::vector<ChangeLine> folded_changes(const Report& report, size_t max_lines) {
  CountedLines lines = fold_lines(unfolded_lines(report), Folding::numbers);
  if (lines.size() > kLinesUnfolded) {
    lines = fold_lines(std::move(lines), Folding::numbers_and_words);
  }
  if (lines.size() > max_lines) {
    CountedLines without_shapes = unfolded_lines(report);
    hide_shapes(without_shapes);
    without_shapes = fold_lines(std::move(without_shapes), Folding::numbers_and_words);
    if (without_shapes.size() * 4 < lines.size() * 3) lines = std::move(without_shapes);
  }
  std::ranges::stable_sort(lines, {},
                           [](const auto& line) { return kMarkerOrder.find(line.first.marker); });
  return limit_lines(std::move(lines), max_lines);
}

}  // namespace regraft
