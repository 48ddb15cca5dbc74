#pragma once

#include <list>
#include <vector>

#include "engine/execute/findings.h"

namespace regraft {

// An LRU cache of the boxes that a worker has computed. A hit returns exactly what computing again
// would, so the cache never changes a result.
class ResultCache {
 public:
  struct Entry {
    Expr expr{};
    Box box;
    int64_t recheck = 0;
    std::vector<std::byte> values;
    ValueProblems findings;
  };

  const Entry* find(Expr expr, const Box& box, int64_t recheck);
  void add(Entry entry, int64_t capacity_bytes);

 private:
  std::list<Entry> entries_;  // The most recently used comes first.
  int64_t size_bytes_ = 0;
};

}  // namespace regraft
