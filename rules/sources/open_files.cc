
#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "engine/conventions/pytorch.h"
#include "engine/core/text.h"
#include "rules/actions/arithmetic.h"
#include "rules/sources/sources.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// A description may hold the weights under another entry than the checkpoints do.
LoadedCheckpoint load_like(Compilation& compilation, const Location& folder,
                           const std::string& path, const Args& keys) {
  return at(keys.span("like"), [&] {
    const OpenedCheckpoint opened = compilation.loader.open(folder.resolve(path));
    std::vector<std::string> entries = keys.texts("weights");
    if (compilation.job.weights) entries.insert(entries.begin(), *compilation.job.weights);
    if (opened.checkpoint->weights_entry) entries.push_back(*opened.checkpoint->weights_entry);
    return load_weights(opened, entries);
  });
}

// A folder stores one name of a tie, and the rules are written for the model's names.
void add_absent_ties(const LoadedCheckpoint& like, LoadedCheckpoint& file) {
  std::unordered_map<std::string, Weight> present;
  for (const Weight& weight : file.weights.items) present.emplace(unwrapped(weight.name), weight);
  std::unordered_map<TensorId, const Weight*> stored;
  for (const Weight& weight : like.weights.items) {
    const auto found = present.find(unwrapped(weight.name));
    if (weight.tensor && found != present.end()) stored.emplace(*weight.tensor, &found->second);
  }
  for (const Weight& weight : like.weights.items) {
    if (!weight.tensor || !stored.contains(*weight.tensor) ||
        present.contains(unwrapped(weight.name)))
      continue;
    file.weights.items.emplace_back(*stored[*weight.tensor]).name = weight.name;
  }
}

// A model that is saved as nested maps looks like several entries, of which one may be taken alone.
void warn_of_rival_entries(const LoadedCheckpoint& file, Diagnostics& diagnostics) {
  const std::vector<std::string> rivals = rival_entries(*file.checkpoint, file.weights);
  if (rivals.empty()) return;
  diagnostics.push_back(
      {.severity = Severity::warning,
       .code = Code::ambiguous_weights,
       .message =
           fmt::format("only {} of {} is taken as the weights, and no rule sees the tensors in {}",
                       file.weights.entry, file.checkpoint->path.string(), list_text(rivals)),
       .help = fmt::format("if that is the whole model, set source.weights or --weights to {}; if "
                           "not, save the model as one map of tensors",
                           file.weights.entry)});
}

SourcePart average_files(Compilation& compilation, const std::vector<LoadedCheckpoint>& files,
                         const Args& keys) {
  const Span& span = keys.span("combine");
  Graph& graph = compilation.arena.graph;
  const LoadedCheckpoint& first = files.front();
  Diagnostics& diagnostics = compilation.report.diagnostics;
  const size_t known = diagnostics.size();
  std::unordered_map<std::string_view, std::vector<Expr>> members;
  for (const LoadedCheckpoint& file : files) {
    const SignatureCheck how{file.checkpoint->path.string(),
                             first.checkpoint->path.string(),
                             span,
                             Code::source_mismatch,
                             Severity::error,
                             false};
    std::vector<Signature> wanted = signatures_of(first);
    for (Signature& each : wanted) each.tie.reset();  // Every file must have every name.
    std::ranges::move(compare_signatures(signatures_of(file), wanted, how),
                      std::back_inserter(diagnostics));
    for (const Weight& weight : file.weights.items) {
      if (weight.tensor) members[weight.name].push_back(file.read(graph, *weight.tensor));
    }
  }
  if (diagnostics.size() != known) return {first};
  warn_of_blending(compilation, files, keys, span);

  SourcePart part{.loaded = first, .is_average = true};
  std::vector<Expr> values(first.checkpoint->tensors.size());
  for (const Weight& weight : first.weights.items) {
    if (!weight.tensor) continue;
    Expr average = members[weight.name].front();
    Diagnostics refusal;
    if (!attempt(refusal, [&] {
          average = at(span, [&] { return average_of(graph, members[weight.name]); });
        })) {
      refusal[0].message = weight.name + ": " + refusal[0].message;
      refusal[0].tensor = weight.name;
      part.unaveraged.emplace(weight.name, refusal[0]);
    }
    // Names that the first file ties stay tied, so the other files must agree.
    Expr& value = values[*weight.tensor];
    value = value ? graph.assert_equal({value, average}) : average;
  }
  for (TensorId id = 0; id < std::ssize(values); ++id) {
    if (!values[id]) values[id] = first.read(graph, id);
  }
  part.loaded.source = compilation.add_intermediate(std::move(values));
  return part;
}

}  // namespace

void learn_from(const LoadedCheckpoint& like, LoadedCheckpoint& file) {
  std::unordered_map<std::string, size_t> positions;
  // A folder may store either name of a tie, and the model lists the tensor under the first.
  std::unordered_map<TensorId, size_t> first_names;
  for (size_t i = 0; i < like.weights.items.size(); ++i) {
    const Weight& weight = like.weights.items[i];
    positions.emplace(unwrapped(weight.name),
                      weight.tensor ? first_names.try_emplace(*weight.tensor, i).first->second : i);
  }
  std::vector<std::pair<size_t, Weight>> placed;
  for (Weight& weight : file.weights.items) {
    const auto found = positions.find(unwrapped(weight.name));
    if (found != positions.end()) weight.buffer |= like.weights.items[found->second].buffer;
    placed.emplace_back(found == positions.end() ? SIZE_MAX : found->second, weight);
  }
  if (file.has_order || !like.has_order) return;
  std::ranges::stable_sort(placed, {}, &std::pair<size_t, Weight>::first);
  for (size_t i = 0; i < placed.size(); ++i) file.weights.items[i] = std::move(placed[i].second);
  file.has_order = true;
}

std::vector<LoadedCheckpoint> open_files(Compilation& compilation,
                                         const std::vector<CheckpointRef>& paths, const Args& keys,
                                         const Location& recipe_folder,
                                         const std::vector<std::string>& entries) {
  std::vector<LoadedCheckpoint> files;
  for (const CheckpointRef& each : paths) {
    const auto* given = std::get_if<Location>(&each);
    if (!given) {
      files.push_back(load_weights(compilation.loader.open(each), entries));
      continue;
    }
    const std::vector<Location> found = find_checkpoints(*given, keys, compilation.loader);
    const bool has_searched = !found.empty() && found[0] != *given;
    const Location top = has_searched ? compilation.loader.as_folder(*given) : *given;
    for (const Location& path : found)
      files.push_back(load_weights(compilation.loader.open(path), entries, &top));
    const bool is_only_find = paths.size() == 1 && found.size() == 1 && has_searched;
    if (is_only_find) files.back().found_at = files.back().checkpoint->path;
    if (keys.has("last") && has_searched && std::ssize(found) < keys.integer("last")) {
      compilation.report.diagnostics.push_back(
          {Severity::warning,
           Code::source_mismatch,
           fmt::format("`last` asks for {} files, and {} has {}", keys.integer("last"),
                       given->string(), found.size()),
           keys.span("last"),
           {},
           "lower it, or add `allow: [source-mismatch]`"});
    }
  }
  if (entries.empty() && !files.empty())
    warn_of_rival_entries(files.front(), compilation.report.diagnostics);
  if (!paths.empty()) return files;
  for (const std::string& like : keys.texts("like")) {
    files.push_back(load_like(compilation, recipe_folder, like, keys));
  }
  if (files.size() == 1) files.resize(expected_file_count(keys), LoadedCheckpoint(files.front()));
  return files;
}

Diagnostics check_against_like(Compilation& compilation, std::vector<LoadedCheckpoint>& files,
                               const Args& keys, const Location& recipe_folder) {
  const std::vector<std::string> likes = keys.texts("like");
  if (likes.size() > 1 && likes.size() != files.size()) {
    return {{.code = Code::source_mismatch,
             .message = fmt::format("the source has {}, but `like` lists {}",
                                    counted(std::ssize(files), "file"), likes.size()),
             .span = keys.span("like")}};
  }
  Diagnostics differences;
  for (size_t i = 0; !likes.empty() && i < files.size(); ++i) {
    const LoadedCheckpoint like =
        load_like(compilation, recipe_folder, likes[i % likes.size()], keys);
    if (like.checkpoint == files[i].checkpoint) continue;
    const SignatureCheck how{files[i].checkpoint->path.string(), like.checkpoint->path.string(),
                             keys.span("like")};
    std::ranges::move(compare_signatures(signatures_of(files[i]), signatures_of(like), how),
                      std::back_inserter(differences));
    add_absent_ties(like, files[i]);
    learn_from(like, files[i]);
  }
  return differences;
}

std::vector<SourcePart> combine_files(Compilation& compilation, std::vector<LoadedCheckpoint> files,
                                      const Args& keys) {
  if (files.size() > 1 && !keys.has("combine")) {
    std::vector<std::string> paths;
    paths.reserve(files.size());
    for (const LoadedCheckpoint& file : files) paths.push_back(file.checkpoint->path.string());
    throw FatalError(
        Code::usage,
        fmt::format("there are {} files where one is expected: {}", files.size(),
                    list_text(paths, 4)),
        "give just one, or set `source.combine` to average or separate; the output goes after -o",
        keys.arguments().has("find") ? keys.span("find") : Span());
  }
  if (files.size() > 1 && keys.text("combine") == "average") {
    return {average_files(compilation, files, keys)};
  }
  std::vector<SourcePart> parts;
  parts.reserve(files.size());
  const bool is_separate = keys.value("combine") == "separate";
  for (LoadedCheckpoint& file : files) {
    parts.push_back({std::move(file), is_separate ? fmt::format("{}:", parts.size()) : ""});
  }
  return parts;
}

SourcePart open_input(Compilation& compilation, const Input& input, const Scope& params) {
  const Args keys(input.keys, params);
  std::vector<CheckpointRef> paths;
  if (compilation.job.inputs.contains(input.name)) paths = {compilation.job.inputs.at(input.name)};
  if (paths.empty() && !(compilation.job.dry_run && keys.has("like"))) {
    throw FatalError(Code::usage, fmt::format("the recipe needs the input {}", input.name),
                     fmt::format("give it with --input {}=PATH", input.name), keys.span("like"));
  }
  std::vector<LoadedCheckpoint> files =
      open_files(compilation, paths, keys, input.folder, keys.texts("weights"));
  std::ranges::move(check_against_like(compilation, files, keys, input.folder),
                    std::back_inserter(compilation.report.diagnostics));
  SourcePart part = std::move(combine_files(compilation, std::move(files), keys).front());
  part.prefix = input.name + ":";
  part.is_input = true;
  return part;
}

}  // namespace regraft
