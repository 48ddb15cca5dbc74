#pragma once

#include <list>
#include <vector>

#include "engine/execute/findings.h"

namespace regraft {

// The boxes that a worker computed last. A hit gives what computing again would, so no result
// depends on what is here.
class ResultCache {
 public:
  struct Entry {
    Expr expr{};
    Box box;
    std::vector<std::byte> values;
    Findings findings;
  };

  // Null if it is not here.
  const Entry* find(Expr expr, const Box& box);
  void add(Entry entry, int64_t capacity_bytes);

 private:
  std::list<Entry> entries_;  // The last used comes first.
  int64_t size_bytes_ = 0;
};

}  // namespace regraft
