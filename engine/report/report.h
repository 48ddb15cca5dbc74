#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/diagnostic.h"
#include "engine/core/dtype.h"
#include "engine/core/shape.h"

namespace regraft {

// One action of a rule on a tensor, and the tensor's state after it.
struct StepRow {
  Span span;           // Of the action. Within a library set, of the `use` that called it.
  std::string action;  // "rename", "transpose", "initialize"
  std::string note;    // "normal(std=0.02), since the source has [10, 768]", or empty.
  std::string name;
  DType dtype{};
  Shape shape;
};

// A source tensor, under its source name.
struct OriginRow {
  std::string name;
  DType dtype{};
  Shape shape;
  bool partial = false;  // Some of its elements reach no output.
};

enum class Status : uint8_t { kept, renamed, changed, initialized };

struct TensorRow {
  std::string name;
  DType dtype{};
  Shape shape;
  Status status = Status::kept;
  std::vector<OriginRow> from;
  std::vector<StepRow> steps;  // In order.
  std::optional<std::string> tied_to{};
};

struct DroppedRow {
  OriginRow tensor;
  Span span;
  std::string action;  // "drop", "only", "copy-if-shape-equal", "unexpected"
  std::string note;    // "the target has [3, 6]", or empty.
};

// A change to something other than a weight. Unchanged entries have no row.
struct EntryRow {
  enum class Change : uint8_t { dropped, set, followed, carried_stale, carried, moved };
  std::string kind;  // "entry", "file", "config", "metadata" or "class"
  std::string name;
  Change change{};
  std::string note{};
  bool loses_value = false;  // Although it is not dropped, what it was is lost.
};

struct CheckpointRow {
  std::string role;  // "source", "input lora", "target", "output"
  std::string path;
  std::string format;
  std::string entry;  // Empty at the top level.
  int64_t tensors = 0;
  int64_t elements = 0;
  int64_t size_bytes = 0;
  std::string revision{};  // The commit, for a model on the hub.
};

struct Reversibility {
  bool reversible = false;
  std::string reason{};  // "drop loses critic.weight"
  Span span{};
};

// Where a checkpoint stands in a chain. Steps are named without their extension.
struct PositionRow {
  std::string path;
  std::optional<std::string> at{};                    // The last step that it had.
  std::optional<std::vector<std::string>> pending{};  // Empty if its place is not known.
};

// All that a run has to say. Renderers see nothing else.
struct Report {
  std::string recipe;  // Its path.
  std::string description;
  std::vector<std::string> notes;  // "already up to date", "runs 2-turn.yaml, 10-flip.yaml"
  bool planned = false;            // False if the run failed before any rule was tried.
  std::vector<CheckpointRow> checkpoints;
  std::vector<TensorRow> tensors;  // In the output's order.
  std::vector<DroppedRow> dropped;
  std::vector<EntryRow> entries;
  Diagnostics diagnostics;

  double copied_share = 0;  // The share of output elements that come from the source or the inputs.
  int64_t output_bytes = 0;
  int64_t memory_bytes = 0;
  std::string device;  // Where arithmetic runs. Empty if bytes only move.
  std::optional<Reversibility> reversibility;
  bool written = false;
  std::optional<PositionRow> position;
  bool is_behind = false;  // For `status`, where that is a failure.
  // For `check --base`: the lines of the diff that an edit has removed ("- ") or added ("+ ").
  std::optional<std::vector<std::string>> plan_changes;

  bool ok() const { return !has_errors(diagnostics) && !is_behind; }
};

}  // namespace regraft
