#include "engine/formats/safetensors/data_order.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>

#include "engine/storage/storage.h"

namespace regraft {
namespace {

// Chooses the start that puts the most bytes where they are wanted, and returns how many those are.
int64_t choose_phase(std::span<const DataItem> items, DataOrder& order) {
  std::map<int64_t, int64_t> gains;
  int64_t phase = 0;
  for (const size_t i : order.items) {
    const DataItem& item = items[i];
    const int64_t start = (item.wanted_phase_bytes.value_or(0) + kBlockBytes - phase) % kBlockBytes;
    if (item.wanted_phase_bytes && start % 8 == 0) gains[start] += item.size_bytes;
    phase = (phase + item.size_bytes) % kBlockBytes;
  }
  if (gains.empty()) return 0;
  const auto best =
      std::ranges::max_element(gains, {}, [](const auto& gain) { return gain.second; });
  order.phase_bytes = best->first;
  return best->second;
}

// Dropping a small tensor shifts all later ones. This lays out a tensor whenever the place is right
// for one, and uses the others to move on to the next place.
std::vector<size_t> order_by_phase(std::span<const DataItem> items, const DataOrder& plain) {
  std::vector<size_t> order;
  int64_t phase = *plain.phase_bytes;
  for (auto next = plain.items.begin(); next != plain.items.end();) {
    std::map<int64_t, std::deque<size_t>> waiting;
    std::deque<size_t> others;
    for (const int64_t width = items[*next].element_bytes;
         next != plain.items.end() && items[*next].element_bytes == width; ++next) {
      const DataItem& item = items[*next];
      std::deque<size_t>& queue =
          item.wanted_phase_bytes ? waiting[*item.wanted_phase_bytes] : others;
      // Those that leave the phase as it is go first.
      queue.insert(item.wanted_phase_bytes && item.size_bytes % kBlockBytes == 0 ? queue.begin()
                                                                                 : queue.end(),
                   *next);
    }
    while (!waiting.empty() || !others.empty()) {
      const auto found =
          waiting.contains(phase) || !others.empty() ? waiting.find(phase) : waiting.begin();
      std::deque<size_t>& queue = found == waiting.end() ? others : found->second;
      order.push_back(queue.front());
      queue.pop_front();
      if (found != waiting.end() && queue.empty()) waiting.erase(found);
      phase = (phase + items[order.back()].size_bytes) % kBlockBytes;
    }
  }
  return order;
}

}  // namespace

DataOrder order_data(std::span<const DataItem> items) {
  // With wider dtypes first, each tensor is aligned.
  DataOrder plain{std::vector<size_t>(items.size())};
  std::iota(plain.items.begin(), plain.items.end(), 0);
  std::ranges::stable_sort(plain.items, std::greater(),
                           [&](size_t i) { return items[i].element_bytes; });
  const int64_t plain_bytes = choose_phase(items, plain);
  if (!plain.phase_bytes) return plain;
  DataOrder by_phase{order_by_phase(items, plain)};
  return choose_phase(items, by_phase) > plain_bytes ? by_phase : plain;
}

}  // namespace regraft
