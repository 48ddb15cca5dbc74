#pragma once

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/errors.h"
#include "engine/report/render.h"
#include "rules/history/history.h"
#include "rules/syntax/reject.h"

namespace regraft {

using NamedShapes = std::vector<std::pair<std::string, Shape>>;

// Holds float32 checkpoints that are only names and shapes.
class ShapeLoader : public CheckpointLoader {
 public:
  void put(const std::string& path, const NamedShapes& shapes) {
    Checkpoint& checkpoint = checkpoints_.emplace_back(Checkpoint{.path = path, .format = "torch"});
    Items items;
    for (const auto& [name, shape] : shapes) {
      const auto id = static_cast<TensorId>(checkpoint.tensors.size());
      checkpoint.tensors.push_back({DType::float32, shape});
      items.emplace_back(checkpoint.tree.add(name), checkpoint.tree.add(value::Tensor{id}));
    }
    checkpoint.root = checkpoint.tree.add(value::Dict{std::move(items)});
  }

  OpenedCheckpoint open(const CheckpointRef& checkpoint) override {
    const auto& path = std::get<Location>(checkpoint);
    for (size_t i = 0; i < checkpoints_.size(); ++i) {
      if (checkpoints_[i].path == path) return {&checkpoints_[i], {static_cast<int>(i)}};
    }
    throw BadInput("there is no " + path.string());
  }
  bool holds(const Location& /*path*/) const override { return false; }
  bool may_hold_tensors(const std::string& /*file_name*/) const override { return false; }
  OpenedCheckpoint describe_model(const Json& /*config*/) override {
    throw BadInput("there is no Python");
  }
  SideFile side_file(const std::string& name, const Location& path) override {
    return {name, path};
  }
  OutputFormat output_format(const std::optional<std::string>& /*named*/,
                             const std::optional<Location>& /*path*/,
                             const Checkpoint& /*source*/) const override {
    return {.name = "torch", .holds_entries = true};
  }
  std::vector<std::string> output_formats() const override { return {"torch"}; }
  std::shared_ptr<const TextFile> text(const Location& path) override {
    return std::make_shared<TextFile>(TextFile{path.string(), read_text(path.string())});
  }

  std::function<std::string(const std::string& path)> read_text;

 private:
  std::deque<Checkpoint> checkpoints_;
};

// The dry run of a recipe whose `body` starts on line 2.
inline Report compile_text(const std::string& body, const NamedShapes& source,
                           const NamedShapes& target = {}) {
  Report report;
  ShapeLoader loader;
  Job job{.sources = {"old.pt"}, .dry_run = true};
  loader.put("old.pt", source);
  loader.put("new.pt", target);
  if (!target.empty()) job.target = "new.pt";
  loader.read_text = [&](const std::string&) { return "version: 1\n" + body; };
  attempt<Error>(report.diagnostics, [&] {
    const auto recipe = parse_recipe("migrate.yaml", loader, report.diagnostics);
    if (recipe) compile_program({{recipe}}, job, loader, report);
  });
  return report;
}

// "a [2, 3]; b [3]", or the diagnostics as "code: message" if there are any.
inline std::string outcome_of(const std::string& rules, const NamedShapes& source,
                              const NamedShapes& target = {}) {
  const Report report = compile_text("rules: [" + rules + "]", source, target);
  std::string text;
  for (const Diagnostic& each : report.diagnostics) {
    text += (text.empty() ? "" : "\n") + std::string(code_name(each.code)) + ": " + each.message;
  }
  if (!text.empty()) return text;
  for (const TensorRow& row : report.tensors) {
    text += (text.empty() ? "" : "; ") + row.name + " " + shape_text(row.shape);
  }
  return text;
}

}  // namespace regraft
