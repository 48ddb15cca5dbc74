#include "engine/execute/result_cache.h"

#include <algorithm>

namespace regraft {

const ResultCache::Entry* ResultCache::find(Expr expr, const Box& box, int64_t recheck) {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.expr == expr && entry.box == box && entry.recheck == recheck;
  });
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return &entries_.front();
}

void ResultCache::add(Entry entry, int64_t capacity_bytes) {
  constexpr size_t kMaxEntries = 256;  // The search is linear.
  size_bytes_ += std::ssize(entry.values);
  entries_.push_front(std::move(entry));
  while (size_bytes_ > capacity_bytes || entries_.size() > kMaxEntries) {
    size_bytes_ -= std::ssize(entries_.back().values);
    entries_.pop_back();
  }
}

}  // namespace regraft
