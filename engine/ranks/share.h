#pragma once

#include <span>

#include "engine/execute/execute.h"
#include "engine/ranks/markers.h"
#include "engine/ranks/process_group.h"

namespace regraft {

// What a rank writes, and how. All of it is borrowed.
struct Work {
  const Plan& plan;
  Sources sources;
  const OutputLayout& layout;
  const ExecuteOptions& options;
};

// Writes these shards one after another, each with its marker. The team gets a pulse only while
// bytes move, so a rank that is stuck in a read or a write falls silent. If the job fails and such
// a call does not return within the team's timeout, this ends the process.
void write_share(const Work& work, std::span<const size_t> shards, PendingOutput& output,
                 ProcessGroup& group);

}  // namespace regraft
