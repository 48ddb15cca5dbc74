#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/diagnostic.h"
#include "engine/execute/workers.h"
#include "engine/ranks/exchange.h"
#include "engine/ranks/launch.h"

namespace regraft {

// One rank's view of a job. Each rank keeps its status in the store. Rank 0 watches all the others,
// and they watch rank 0: those are a rank's peers. A peer is lost once its status has stood still
// for the timeout.
class ProcessGroup {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Phase : uint8_t { absent, planned, assigned, ended, left };

  // `poll` is called during every wait, and may throw to stop it.
  ProcessGroup(Launch launch, std::chrono::milliseconds timeout, Poll poll);

  const Launch& launch() const { return launch_; }
  bool is_rank_zero() const { return launch_.rank == 0; }
  std::chrono::milliseconds timeout() const { return timeout_; }

  void post(Phase phase, std::string text = {});
  // Shows the peers that this rank is getting on.
  void pulse();
  // Throws FatalError if a peer has failed or is lost.
  void check();
  // Polls, checks and pulses.
  void keep_up();
  // Waits, with pulses and checks. False if the timeout passed first.
  bool wait_until(const std::function<bool()>& condition);
  // Waits until every peer has reached the stage, and returns their texts, in the order of ranks.
  std::vector<std::string> await(Phase phase);

  // Every rank's last call, once its own work is done; it does not throw. Rank 0 tells the others
  // how the job ended, and waits for them to stop. They take its error in the place of their own,
  // and return false: rank 0 reports for them. One that has lost rank 0 says why, and returns true.
  bool end(Diagnostics& diagnostics);

 private:
  struct Status {
    std::string id{};  // Of the process.
    Phase phase = Phase::absent;
    std::string text{};
    std::optional<Diagnostic> error{};
  };
  struct Peer {
    int rank = 0;
    Status status{};
    Clock::time_point heard{};
    bool is_replaced = false;  // Another process has taken its key.
  };

  void listen();
  void check_in_touch(const Peer& peer) const;
  void pause();
  void linger_until(const std::function<bool()>& condition);

  Launch launch_;
  std::chrono::milliseconds timeout_;
  Poll poll_;
  Status own_;
  int64_t pulses_ = 0;
  std::vector<Peer> peers_;
  std::optional<Exchange> exchange_;  // A job of one rank needs none.
};

}  // namespace regraft
