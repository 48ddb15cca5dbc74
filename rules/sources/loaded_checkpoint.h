#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/weights.h"
#include "engine/plan/graph.h"
#include "engine/report/report.h"
#include "rules/sources/job.h"
#include "rules/syntax/arguments.h"

namespace regraft {

// A side file such as optimizer.pt, whose content is in the output's tree.
struct RewrittenFile {
  ValueId root = 0;
  const Checkpoint* original = nullptr;  // For its format and its metadata.
};

// A checkpoint whose weights have been found.
struct LoadedCheckpoint {
  const Checkpoint* checkpoint = nullptr;
  SourceId source;
  Weights weights;
  std::optional<Location> folder{};    // Where its side files are. A description has none.
  std::optional<Location> found_at{};  // If it is the one file that `find` found in that folder.
  bool has_order = true;
  std::string why_no_order{};  // To end a message with, if an attempt to learn it failed.

  // For the result of a chain's earlier step: what those steps did beside the weights.
  bool is_step_result = false;
  std::map<std::string, RewrittenFile> rewritten_files{};
  std::vector<std::string> dropped_files{};
  std::vector<std::string> not_stored{};
  std::optional<std::string> live_optimizer{};

  Expr read(Graph& graph, TensorId tensor) const;
  // A side file, or a file in the folder.
  std::optional<SideFile> file(const std::string& name) const;
  // The config that `keys` names, as a side file.
  std::optional<SideFile> config_file(const Args& keys) const;
  Json config(const Args& keys) const;
  CheckpointRow row(std::string role) const;
};

// Throws the FatalError `ambiguous-weights`. `given` is the file or folder that the user gave.
LoadedCheckpoint load_weights(const OpenedCheckpoint& opened,
                              const std::vector<std::string>& entries,
                              const Location* given = nullptr);

// A tensor's name, dtype and shape, to compare lists by.
struct Signature {
  std::string name;
  TensorInfo info;
  std::optional<uint64_t> tie{};  // Shared by tied names.
};
std::vector<Signature> signatures_of(const LoadedCheckpoint& loaded);

struct SignatureCheck {
  std::string actual;    // "in.pt"
  std::string expected;  // "old.yaml"
  Span span{};
  // Empty for the codes of a target: missing, unexpected, shape and dtype.
  std::optional<Code> code = Code::source_mismatch;
  Severity for_dtypes = Severity::warning;
  bool ignores_wrappers = true;
};
// One diagnostic for each tensor that differs. A folder stores one name of a tie, so the others may
// be absent.
Diagnostics compare_signatures(const std::vector<Signature>& actual,
                               const std::vector<Signature>& expected, const SignatureCheck& how);

}  // namespace regraft
