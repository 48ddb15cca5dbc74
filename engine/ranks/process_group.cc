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
  exchange_.emplace(store_of(launch_, timeout), key_of(launch_.rank), std::move(keys), interval);
}

void ProcessGroup::post(Phase phase, std::string text) {
  // The peers' timeouts start only when this rank has finished planning.
  if (own_.phase == Phase::absent) {
    for (Peer& peer : peers_) peer.heard = Clock::now();
  }
  own_.phase = phase;
  own_.text = std::move(text);
  pulse();
}

void ProcessGroup::pulse() {
  if (!exchange_) return;
  exchange_->send(wire_text({{"id", own_.id},
                             {"pulse", ++pulses_},
                             {"stage", own_.phase},
                             {"text", own_.text},
                             {"error", own_.error ? wire_form(*own_.error) : Json()}}));
}

void ProcessGroup::listen() {
  if (!exchange_) return;
  for (const Exchange::News& news : exchange_->take_news()) {
    Peer& peer = peers_[news.key];
    try {
      const Json form = Json::parse(news.value);
      Status status{form.at("id").get<std::string>(), form.at("stage").get<Phase>(),
                    form.at("text").get<std::string>()};
      if (!form.at("error").is_null()) status.error = diagnostic_from_wire(form.at("error"));
      if (!peer.status.id.empty() && peer.status.id != status.id) peer.is_replaced = true;
      if (peer.is_replaced) continue;
      peer.status = std::move(status);
      peer.heard = Clock::now();
    } catch (const Json::exception&) {
      peer.is_replaced = true;
    }
  }
}

void ProcessGroup::check_in_touch(const Peer& peer) const {
  if (peer.is_replaced) {
    throw OutsideFailure(fmt::format("another process has joined the job as rank {}", peer.rank),
                         "give each job a MASTER_PORT of its own");
  }
  const std::string store = fmt::format("{}:{}", launch_.host, launch_.port);
  const bool has_joined = peer.status.phase != Phase::absent;
  constexpr const char* kJoinHelp =
      "check MASTER_ADDR, MASTER_PORT and that every rank was started; --rank-timeout waits longer";
  if (const auto breakdown = exchange_ ? exchange_->breakdown() : std::nullopt) {
    throw OutsideFailure(fmt::format("rank {} {} the store at {}: {}", launch_.rank,
                                     has_joined ? "has lost" : "cannot use", store, *breakdown),
                         has_joined ? kRestartHelp : kJoinHelp);
  }
  if (Clock::now() - peer.heard < timeout_) return;
  const double seconds = std::chrono::duration<double>(timeout_).count();
  if (has_joined) {
    throw OutsideFailure(fmt::format("rank {} has died or hangs: it has made no progress for {} s",
                                     peer.rank, seconds),
                         kRestartHelp);
  }
  throw OutsideFailure(
      fmt::format("rank {} did not join the job at {} within {} s", peer.rank, store, seconds),
      kJoinHelp);
}

void ProcessGroup::check() {
  listen();
  for (const Peer& peer : peers_) {
    if (!peer.status.error) continue;
    Diagnostic error = *peer.status.error;
    error.message = fmt::format("rank {}: {}", peer.rank, error.message);
    throw FatalError(std::move(error));
  }
  for (const Peer& peer : peers_) check_in_touch(peer);
}

void ProcessGroup::keep_up() {
  poll_();
  check();
  pulse();
}

void ProcessGroup::pause() {
  keep_up();
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

bool ProcessGroup::wait_until(const std::function<bool()>& condition) {
  for (const auto deadline = Clock::now() + timeout_; !condition(); pause()) {
    if (Clock::now() > deadline) return false;
  }
  return true;
}

std::vector<std::string> ProcessGroup::await(Phase phase) {
  const auto is_behind = [&](const Peer& peer) { return peer.status.phase < phase; };
  while (std::ranges::any_of(peers_, is_behind)) pause();
  check();
  std::vector<std::string> texts;
  texts.reserve(peers_.size());
  for (const Peer& peer : peers_) texts.push_back(peer.status.text);
  return texts;
}

// After a signal the wait is cut short, since the launcher is stopping the other ranks too.
void ProcessGroup::linger_until(const std::function<bool()>& condition) {
  std::optional<Clock::time_point> deadline;
  for (listen(); !condition() && (!deadline || Clock::now() < *deadline); listen()) {
    try {
      if (!deadline) poll_();
    } catch (...) {
      deadline = Clock::now() + std::chrono::seconds(2);
    }
    // Rank 0 goes quiet once all have joined: a peer that has left may already be in its next job.
    const auto is_absent = [](const Peer& peer) { return peer.status.phase == Phase::absent; };
    if (!is_rank_zero() || std::ranges::any_of(peers_, is_absent)) pulse();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

bool ProcessGroup::end(Diagnostics& diagnostics) {
  std::optional<Diagnostic> loss;
  const auto is_lost = [&](const Peer& peer) {
    try {
      check_in_touch(peer);
    } catch (const FatalError& error) {
      loss = error.diagnostic;
      return true;
    }
    return false;
  };
  own_.error = worst_error(diagnostics);
  post(Phase::ended, own_.text);
  const Phase last = is_rank_zero() ? Phase::left : Phase::ended;
  linger_until([&] {
    return std::ranges::all_of(
        peers_, [&](const Peer& peer) { return peer.status.phase >= last || is_lost(peer); });
  });
  if (is_rank_zero()) return true;

  listen();  // Rank 0's final status may have arrived just before its store shut down.
  post(Phase::left);
  const Status& leader = peers_.front().status;
  if (leader.phase == Phase::ended) {
    diagnostics.clear();
    if (leader.error) diagnostics.push_back(*leader.error);
    return false;
  }
  if (!own_.error) {
    diagnostics.push_back(loss.value_or(
        OutsideFailure("the run was interrupted before rank 0 had ended it").diagnostic));
  }
  return true;
}

}  // namespace regraft
