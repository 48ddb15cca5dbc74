#pragma once

#include "rules/history/chain.h"

namespace regraft {

// A job with --adapter plans its base as a dry run, and then takes the adapter the same way.
class AdapterJob {
 public:
  AdapterJob(const Program& program, const Job& job, const Location& adapter,
             CheckpointLoader& loader);

  Job for_base() const;
  // `compilation` has planned `base` with these steps from this stamp, and has the given job again.
  MigratedCheckpoint follow(Compilation& compilation, Recipes steps, const Position& start,
                            const MigratedCheckpoint& base) const;

 private:
  void check_position(Recipes steps, const Position& start) const;

  const Program& program_;
  const Job& job_;
  LoadedCheckpoint adapter_;
  Stamp stamp_;
  std::optional<size_t> version_;  // In a chain, if its stamp tells.
};

}  // namespace regraft
