#pragma once

#include <span>

#include "engine/execute/execute.h"
#include "engine/ranks/markers.h"
#include "engine/ranks/process_group.h"

namespace regraft {

// What the ranks write, and with which options. Every member is borrowed.
struct Work {
  const Plan& plan;
  Sources sources;
  const OutputLayout& layout;
  const ExecuteOptions& options;
};

// Writes these shards one after another, each with its marker. Heartbeats are sent only while bytes
// move, so a rank that is stuck in a read or a write times out. If the job fails and such a call
// does not return within the process group's timeout, this ends the process.
void write_shards(const Work& work, std::span<const size_t> shards, PendingOutput& output,
                  ProcessGroup& group);

}  // namespace regraft
