
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_set>

#include "engine/plan/inverse.h"
#include "engine/plan/substitute.h"
#include "rules/history/chain.h"

namespace regraft {
namespace {

// A named tensor that an origin has had a part in, to its end.
struct Life {
  const Lineage* lineage;
  const Drop* drop = nullptr;
};

struct Event {
  Span span;
  std::string_view action;
};

// What a life held of the origin just after `moment`, or null.
Expr value_at(const Life& life, int64_t action_index, Expr origin, const RecipeChain& chain) {
  if (life.drop && life.drop->action_index <= action_index) return nullptr;
  const Change* latest = nullptr;
  Expr value = origin;
  for (const Change* change : life.lineage->changes) {
    if (!change->value || change->action_index > action_index ||
        (latest && change->action_index < latest->action_index))
      continue;
    const Expr then = chain.in_origins({change->value}).front();
    // Before a join, the lineage may tell of another member.
    if (life.lineage->origin_list().size() > 1 && std::ranges::count(reads_of(then), origin) == 0)
      continue;
    std::tie(latest, value) = std::pair(change, then);
  }
  return value;
}

// Replays the origin's history, to find the first action after which it cannot be rebuilt.
Event losing_event(const std::vector<Life>& lives, Expr origin, const RecipeChain& chain) {
  std::map<int64_t, Event> events;
  for (const Life& life : lives) {
    for (const Change* change : life.lineage->changes)
      events[change->action_index] = {change->span, change->action};
    if (life.drop) events[life.drop->action_index] = {life.drop->span, life.drop->action};
  }
  for (const auto& [action_index, event] : events) {
    if (!origin || action_index == events.rbegin()->first) continue;
    std::vector<Expr> values;
    for (const Life& life : lives) {
      if (const Expr value = value_at(life, action_index, origin, chain)) values.push_back(value);
    }
    if (!recoverable_reads(values).contains(origin)) return event;
  }
  return events.empty() ? Event{{}, "combine"} : events.rbegin()->second;
}

}  // namespace

std::vector<Loss> find_losses(const MigratedWeights& result, const RecipeChain& chain,
                              size_t most) {
  const ReadMap recoverable = recoverable_reads(values_of(result.tensors));
  std::unordered_set<int> kept_extras;
  for (const Tensor& tensor : result.tensors) {
    const std::vector<int>& origins = tensor.lineage.origin_list();
    if (tensor.extra) kept_extras.insert(origins.begin(), origins.end());
  }
  std::map<int, std::vector<Life>> lost;
  for (int i = 0; i < std::ssize(result.origins) && lost.size() < most; ++i) {
    const SourceTensor& origin = result.origins[i];
    const bool is_kept = origin.value
                             ? element_count(origin.value->shape) == 0 ||
                                   recoverable.contains(origin.value) || known_content(origin.value)
                             : kept_extras.contains(i);
    if (!origin.is_input && (!is_kept || origin.is_average)) lost[i];
  }
  const auto note = [&](const Life& life) {
    for (const int origin : life.lineage->origin_list()) {
      if (const auto found = lost.find(origin); found != lost.end()) found->second.push_back(life);
    }
  };
  if (lost.empty()) return {};
  for (const Tensor& tensor : result.tensors) note({&tensor.lineage});
  for (const Drop& drop : result.drops) note({&drop.lineage, &drop});
  std::vector<Loss> losses;
  for (const auto& [index, lives] : lost) {
    const SourceTensor& origin = result.origins[index];
    const Event event =
        origin.is_average ? Event{chain.steps().front()->recipe().source.span("combine"), "combine"}
                          : losing_event(lives, origin.value, chain);
    losses.push_back({index, event.span, fmt::format("{} loses {}", event.action, origin.name)});
  }
  return losses;
}

}  // namespace regraft
