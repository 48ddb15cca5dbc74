#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/diagnostic.h"
#include "engine/execute/workers.h"
#include "engine/ranks/launch.h"
#include "engine/ranks/store_watcher.h"

namespace regraft {

// One rank's view of a distributed job. Each rank keeps its status in the store. Rank 0's peers are
// all the other ranks, and their only peer is rank 0. A peer counts as lost if its status does not
// change within the timeout.
class ProcessGroup {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Phase : uint8_t { absent, planned, assigned, ended, left };

  // `poll` is called during every wait, and may throw to stop it.
  ProcessGroup(Launch launch, std::chrono::milliseconds timeout, Poll poll);

  const Launch& launch() const { return launch_; }
  bool is_rank_zero() const { return launch_.rank == 0; }
  std::chrono::milliseconds timeout() const { return timeout_; }

  void set_phase(Phase phase, std::string text = {});
  // Tells the peers that this rank is still making progress.
  void send_heartbeat();
  // Throws FatalError if a peer has failed or is lost.
  void check();
  // Calls `poll`, checks the peers and sends a heartbeat.
  void check_and_heartbeat();
  // Waits for the condition, calling check_and_heartbeat meanwhile. Returns false on a timeout.
  bool wait_until(const std::function<bool()>& condition);
  // Waits until every peer has reached the phase, and returns their texts in rank order.
  std::vector<std::string> wait_for_phase(Phase phase);

  // Every rank calls this last. It does not throw, and returns whether this rank should report.
  // Rank 0 sends out the result, waits for the others and returns true. The others adopt its error
  // and return false. A rank that has lost rank 0 adds the reason instead, and returns true.
  bool end(Diagnostics& diagnostics);

 private:
  struct Status {
    std::string id{};  // A random id, which tells apart processes that claim the same rank.
    Phase phase = Phase::absent;
    std::string text{};
    std::optional<Diagnostic> error{};
  };
  struct Peer {
    int rank = 0;
    Status status{};
    Clock::time_point last_heartbeat{};
    bool is_replaced = false;  // Another process has taken its key.
  };

  void receive_updates();
  void check_alive(const Peer& peer) const;
  void check_and_sleep();
  void wait_for_shutdown(const std::function<bool()>& condition);

  Launch launch_;
  std::chrono::milliseconds timeout_;
  Poll poll_;
  Status own_;
  int64_t heartbeat_count_ = 0;
  std::vector<Peer> peers_;
  std::optional<StoreWatcher> watcher_;  // A job of one rank needs none.
};

}  // namespace regraft
