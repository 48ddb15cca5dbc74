#pragma once

#include <span>
#include <string>

#include "engine/checkpoint/layout.h"
#include "engine/plan/plan.h"
#include "engine/ranks/process_group.h"

namespace regraft {

// Hashes of everything that determines an output's bytes. All are empty if there is nothing to do.
struct Identity {
  std::string plan;    // Every expression, and every output byte that is not tensor data.
  std::string source;  // The sizes and modification times of the files that are read.
  // The inodes and change times, which reveal a rewrite that restored the modification time. They
  // differ between machines that each have their own copy of the source.
  std::string inodes;
  bool writes = false;  // False in a dry run.

  // Finished shards are kept under this name.
  std::string job_name() const;
};

// `files` are the files that hold the sources' tensors.
Identity identify(const Plan& plan, const OutputLayout& layout,
                  std::span<const std::shared_ptr<InputFile>> files);

// Every rank calls this. Throws BadInput on rank 0 unless all have the same plan and source.
void agree(ProcessGroup& group, const Identity& identity);

}  // namespace regraft
