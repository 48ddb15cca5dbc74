#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>

#include "engine/execute/execute.h"
#include "engine/execute/schedule.h"

namespace regraft {

// The longest request. A worker has one such block in hand, and may have asked for another.
inline constexpr int64_t kFetchBytes = int64_t{4} << 20;

// The bytes of remote tensors that a pass must have at once so as not to fetch any twice.
int64_t revisited_bytes(Expr value, Sources sources);

// Stands between a run and its remote sources. Workers read in small pieces, and in any order, so
// this fetches long blocks, and keeps as many as fit. It has no threads of its own: a worker that
// would wait for another's block fetches the next one.
class FetchedSources {
 public:
  FetchedSources(Sources sources, const Schedule& schedule, int64_t capacity_bytes);
  FetchedSources(const FetchedSources&) = delete;
  FetchedSources& operator=(const FetchedSources&) = delete;
  ~FetchedSources();

  Sources sources() const { return sources_; }

 private:
  class Cached;
  struct Grid;
  using Key = std::tuple<const Source*, TensorId, int64_t>;
  struct Block {
    std::shared_ptr<std::byte[]> bytes{};  // Null while it is on its way.
    int64_t size_bytes = 0;
    int64_t unread_bytes = 0;
    int64_t last_use = 0;
  };

  std::shared_ptr<std::byte[]> take(const Grid& grid, int64_t index, int64_t read_bytes);
  void fetch(const Grid& grid, int64_t index, std::unique_lock<std::mutex>& lock);
  // Blocks that have been read in full go first. Others go only for a block that is needed now.
  bool make_room(int64_t size_bytes, bool is_needed);

  std::vector<std::unique_ptr<Source>> cached_;
  std::vector<const Source*> sources_;
  int64_t free_bytes_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Key, Block> blocks_;
  std::set<std::tuple<bool, int64_t, Key>> by_worth_;  // Whether unread, and the last use.
  std::set<Key> was_fetched_;  // These are fetched again only when they are needed.
  int64_t uses_ = 0;
};

}  // namespace regraft
