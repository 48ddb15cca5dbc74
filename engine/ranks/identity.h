#pragma once

#include <span>
#include <string>

#include "engine/checkpoint/layout.h"
#include "engine/plan/plan.h"
#include "engine/ranks/process_group.h"

namespace regraft {

// Hashes of all that decides an output's bytes. All are empty if there is nothing to do.
struct Identity {
  std::string plan;    // Every expression, and every byte of the output that is no tensor's.
  std::string source;  // The sizes and modification times of the files that are read.
  // The files themselves, even if one was rewritten with its time put back. Machines that each have
  // a copy of the source differ in this.
  std::string inodes;
  bool writes = false;  // False in a dry run.

  // Finished shards are kept under this name.
  std::string job_name() const;
};

// `files` hold the sources' tensors.
Identity identify(const Plan& plan, const OutputLayout& layout,
                  std::span<const std::shared_ptr<InputFile>> files);

// Every rank calls this. Throws BadInput on rank 0 unless all have the same plan and source.
void agree(ProcessGroup& group, const Identity& identity);

}  // namespace regraft
