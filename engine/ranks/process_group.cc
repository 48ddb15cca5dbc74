#include "engine/ranks/process_group.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "engine/core/errors.h"
#include "engine/ranks/wire.h"

namespace regraft {
namespace {

constexpr const char* kRestartHelp = "run the same job again: it keeps the finished shards";

std::string key_of(int rank) { return fmt::format("regraft/1/{}", rank); }

std::optional<Diagnostic> worst_error(const Diagnostics& diagnostics) {
  if (!has_errors(diagnostics)) return std::nullopt;
  return *std::ranges::max_element(diagnostics, {},
                                   [](const Diagnostic& each) { return exit_code({each}); });
}

}  // namespace

ProcessGroup::ProcessGroup(Launch launch, std::chrono::milliseconds timeout, Poll poll)
    : launch_(std::move(launch)), timeout_(timeout), poll_(std::move(poll)) {
  std::random_device random;
  own_.id = fmt::format("{:08x}{:08x}", random(), random());
  std::vector<std::string> keys;
  for (int rank = is_rank_zero() ? 1 : 0; rank < (is_rank_zero() ? launch_.size : 1); ++rank) {
    peers_.push_back({rank});
    keys.push_back(key_of(rank));
  }
  if (peers_.empty()) return;
  // With this interval, up to 1,000 ranks make at most about 3,000 calls a second to the store.
  const std::chrono::milliseconds interval(std::clamp(launch_.size, 20, 1000));
  watcher_.emplace(store_factory(launch_, timeout), key_of(launch_.rank), std::move(keys),
                   interval);
}

void ProcessGroup::set_phase(Phase phase, std::string text) {
  // The peers' timeouts start only when this rank has finished planning.
  if (own_.phase == Phase::absent) {
    for (Peer& peer : peers_) peer.last_heartbeat = Clock::now();
  }
  own_.phase = phase;
  own_.text = std::move(text);
  send_heartbeat();
}

void ProcessGroup::send_heartbeat() {
  if (!watcher_) return;
  watcher_->send(wire_text({{"id", own_.id},
                            {"pulse", ++heartbeat_count_},
                            {"stage", own_.phase},
                            {"text", own_.text},
                            {"error", own_.error ? diagnostic_to_wire(*own_.error) : Json()}}));
}

void ProcessGroup::receive_updates() {
  if (!watcher_) return;
  for (const StoreWatcher::Update& update : watcher_->take_updates()) {
    Peer& peer = peers_[update.key];
    try {
      const Json form = Json::parse(update.value);
      Status status{form.at("id").get<std::string>(), form.at("stage").get<Phase>(),
                    form.at("text").get<std::string>()};
      if (!form.at("error").is_null()) status.error = diagnostic_from_wire(form.at("error"));
      if (!peer.status.id.empty() && peer.status.id != status.id) peer.is_replaced = true;
      if (peer.is_replaced) continue;
      peer.status = std::move(status);
      peer.last_heartbeat = Clock::now();
    } catch (const Json::exception&) {
      peer.is_replaced = true;
    }
  }
}

void ProcessGroup::check_alive(const Peer& peer) const {
  if (peer.is_replaced) {
    throw OutsideFailure(fmt::format("another process has joined the job as rank {}", peer.rank),
                         "give each job a MASTER_PORT of its own");
  }
  const std::string store = fmt::format("{}:{}", launch_.host, launch_.port);
  const bool has_joined = peer.status.phase != Phase::absent;
  constexpr const char* kJoinHelp =
      "check that every rank was started, and reaches rank 0's machine by that name and port "
      "(MASTER_ADDR, MASTER_PORT); --rank-timeout waits longer";
  if (const auto connection_error = watcher_ ? watcher_->connection_error() : std::nullopt) {
    throw OutsideFailure(
        fmt::format("rank {} {} the store at {}: {}", launch_.rank,
                    has_joined ? "has lost" : "cannot use", store, *connection_error),
        has_joined ? kRestartHelp : kJoinHelp);
  }
  if (Clock::now() - peer.last_heartbeat < timeout_) return;
  const double seconds = std::chrono::duration<double>(timeout_).count();
  if (has_joined) {
    throw OutsideFailure(
        fmt::format("rank {} has died or hangs, or is cut off: it has made no progress for {} s",
                    peer.rank, seconds),
        kRestartHelp);
  }
  throw OutsideFailure(
      fmt::format("rank {} did not join the job at {} within {} s", peer.rank, store, seconds),
      kJoinHelp);
}

void ProcessGroup::check() {
  receive_updates();
  for (const Peer& peer : peers_) {
    if (!peer.status.error) continue;
    Diagnostic error = *peer.status.error;
    error.message = fmt::format("rank {}: {}", peer.rank, error.message);
    throw FatalError(std::move(error));
  }
  for (const Peer& peer : peers_) check_alive(peer);
}

void ProcessGroup::check_and_heartbeat() {
  poll_();
  check();
  send_heartbeat();
}

void ProcessGroup::check_and_sleep() {
  check_and_heartbeat();
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

bool ProcessGroup::wait_until(const std::function<bool()>& condition) {
  for (const auto deadline = Clock::now() + timeout_; !condition(); check_and_sleep()) {
    if (Clock::now() > deadline) return false;
  }
  return true;
}

std::vector<std::string> ProcessGroup::wait_for_phase(Phase phase) {
  const auto is_behind = [&](const Peer& peer) { return peer.status.phase < phase; };
  while (std::ranges::any_of(peers_, is_behind)) check_and_sleep();
  check();
  std::vector<std::string> texts;
  texts.reserve(peers_.size());
  for (const Peer& peer : peers_) texts.push_back(peer.status.text);
  return texts;
}

// After a signal the wait is cut short, since the launcher is stopping the other ranks too.
void ProcessGroup::wait_for_shutdown(const std::function<bool()>& condition) {
  std::optional<Clock::time_point> deadline;
  for (receive_updates(); !condition() && (!deadline || Clock::now() < *deadline);
       receive_updates()) {
    try {
      if (!deadline) poll_();
    } catch (...) {
      deadline = Clock::now() + std::chrono::seconds(2);
    }
    // Rank 0 goes quiet once all have joined: a peer that has left may already be in its next job.
    const auto is_absent = [](const Peer& peer) { return peer.status.phase == Phase::absent; };
    if (!is_rank_zero() || std::ranges::any_of(peers_, is_absent)) send_heartbeat();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

bool ProcessGroup::end(Diagnostics& diagnostics) {
  std::optional<Diagnostic> lost_peer_error;
  const auto is_lost = [&](const Peer& peer) {
    try {
      check_alive(peer);
    } catch (const FatalError& error) {
      lost_peer_error = error.diagnostic;
      return true;
    }
    return false;
  };
  own_.error = worst_error(diagnostics);
  set_phase(Phase::ended, own_.text);
  const Phase last = is_rank_zero() ? Phase::left : Phase::ended;
  wait_for_shutdown([&] {
    return std::ranges::all_of(
        peers_, [&](const Peer& peer) { return peer.status.phase >= last || is_lost(peer); });
  });
  if (is_rank_zero()) return true;

  receive_updates();  // Rank 0's final status may have arrived just before its store shut down.
  set_phase(Phase::left);
  const Status& leader = peers_.front().status;
  if (leader.phase == Phase::ended) {
    diagnostics.clear();
    if (leader.error) diagnostics.push_back(*leader.error);
    return false;
  }
  if (!own_.error) {
    diagnostics.push_back(lost_peer_error.value_or(
        OutsideFailure("the run was interrupted before rank 0 had ended it").diagnostic));
  }
  return true;
}

}  // namespace regraft
