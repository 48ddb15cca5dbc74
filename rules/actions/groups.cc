#include "rules/actions/groups.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "engine/core/text.h"

namespace regraft {
namespace {

using KeyList = std::vector<std::string>;

std::string_view captured_text(const Item& item, size_t group) {
  const Captures& captures = item.found->matches().front();
  return group < captures.size() ? captures[group] : captures[0];
}

std::vector<Group> group_by_name(ActionContext& context) {
  std::vector<Group> groups;
  std::unordered_map<std::string, size_t> by_name;
  for (const Item& item : context.items()) {
    if (!item.tensor.value) {
      context.pass(item);
      continue;
    }
    context.with_item(item, [&](const Args&) {
      std::string name = context.name(item, "into");
      const auto [place, is_new] = by_name.try_emplace(name, groups.size());
      if (is_new) groups.push_back({.name = std::move(name), .first = &item});
      groups[place->second].members.push_back(&item);
      groups[place->second].failed |= item.tensor.failed;
    });
  }
  return groups;
}

// Picks the capture group that tells members apart. If several do, as with nested groups or single
// members, prefers one that `into` does not use, and then one whose texts look like keys.
size_t choose_key(const std::vector<Group>& groups, const KeyList& order, const Argument& into) {
  const NameMatch& sample = *groups.front().first->found;
  std::set<int> inserted;
  for (const std::string& name : into.names_used()) {
    if (const std::optional<int> index = sample.group_index(name)) inserted.insert(*index);
  }
  size_t best = 0;
  int best_score = -1;
  for (size_t index = 0; index < sample.matches().front().size(); ++index) {
    bool differs = false;
    bool looks_like_key = true;
    for (const Group& group : groups) {
      for (const Item* member : group.members) {
        const std::string_view text = captured_text(*member, index);
        differs |= text != captured_text(*group.first, index);
        looks_like_key &= order.empty() ? parse_digits(text).has_value()
                                        : std::ranges::find(order, text) != order.end();
      }
    }
    const bool is_free = !inserted.contains(static_cast<int>(index));
    const int score =
        (differs ? 8 : 0) + (is_free ? 4 : 0) + (looks_like_key ? 2 : 0) + (index > 0 ? 1 : 0);
    if (score > best_score) std::tie(best, best_score) = std::pair(index, score);
  }
  return best;
}

// The keys to expect without `order`: all that occur, and a missing number for each gap.
KeyList expected_keys(const std::vector<Group>& groups, size_t key, bool order_matters) {
  std::set<std::string_view> distinct;
  for (const Group& group : groups) {
    for (const Item* member : group.members) distinct.insert(captured_text(*member, key));
  }
  KeyList keys(distinct.begin(), distinct.end());
  std::ranges::stable_sort(keys, natural_less);
  const auto is_number = [](const std::string& text) { return parse_digits(text).has_value(); };
  if (!std::ranges::all_of(keys, is_number)) {
    if (!order_matters) return keys;
    reject(fmt::format("the order of {} is not known", list_text(keys)),
           "capture the text that differs in ( ), and list its values under `order`", {},
           Code::incomplete_group);
  }
  KeyList with_gaps;
  for (const std::string& text : keys) {
    const int64_t number = parse_digits(text).value();
    const int64_t before = with_gaps.empty() ? number - 1 : parse_digits(with_gaps.back()).value();
    if (before == number) {
      reject(fmt::format("the keys {} and {} are one number", with_gaps.back(), text),
             "list the keys under `order`", {}, Code::incomplete_group);
    }
    if (before < number - 1) with_gaps.push_back(std::to_string(number - 1));
    with_gaps.push_back(text);
  }
  return with_gaps;
}

void put_in_order(Group& group, size_t key, const KeyList& expected) {
  const auto incomplete = [&](const std::string& problem, const std::string& help) {
    reject(fmt::format("the group for {} {}", group.name, problem), help, {},
           Code::incomplete_group);
  };
  std::unordered_map<std::string_view, const Item*> by_key;
  for (const Item* member : group.members) {
    const auto [other, is_new] = by_key.try_emplace(captured_text(*member, key), member);
    if (is_new) continue;
    incomplete(fmt::format("has both {} and {} under the key {}", other->second->tensor.name,
                           member->tensor.name, other->first),
               "members must differ in one captured text; put any other into the new name");
  }
  std::vector<const Item*> ordered;
  for (const std::string& wanted : expected) {
    const auto found = by_key.find(wanted);
    if (found == by_key.end()) {
      incomplete("has no member " + wanted, "every group needs: " + list_text(expected));
    }
    ordered.push_back(found->second);
    by_key.erase(found);
  }
  if (!by_key.empty()) {
    incomplete(fmt::format("has the member {}, which `order` lacks", by_key.begin()->first),
               "add it to `order`, or narrow the pattern");
  }
  group.members = std::move(ordered);
}

std::vector<Group> form_groups(ActionContext& context, bool order_matters) {
  std::vector<Group> groups = group_by_name(context);
  if (groups.empty()) return groups;
  size_t key = 0;
  KeyList expected;
  const bool has_keys = context.try_item(*groups.front().first, [&](const Args& args) {
    expected = args.texts("order");
    key = choose_key(groups, expected, *context.arguments().find("into"));
    if (expected.empty()) expected = expected_keys(groups, key, order_matters);
  });
  for (Group& group : groups) {
    group.failed =
        group.failed || !has_keys || !context.try_item(*group.first, [&](const Args& args) {
          put_in_order(group, key, args.has("order") ? args.texts("order") : expected);
        });
  }
  return groups;
}

// Names do not show the order of members that were cut from one tensor, so list their places.
std::string parts_note(const Group& group) {
  std::vector<std::string> places;
  for (const Item* member : group.members) {
    std::string& place = places.emplace_back("whole");
    for (const Change* change : member->tensor.lineage.changes) {
      if (change->action == "split" || change->action == "unstack") place = change->note;
    }
  }
  if (std::ranges::count(places, places.front()) == std::ssize(places)) return {};
  return list_text(places);
}

}  // namespace

void join_groups(ActionContext& context, bool order_matters, const JoinGroup& join) {
  for (const Group& group : form_groups(context, order_matters)) {
    Item result = *group.first;
    result.tensor.name = group.name;
    std::vector<const Lineage*> lineages;
    uint64_t identity = 0;
    for (const Item* member : group.members) {
      lineages.push_back(&member->tensor.lineage);
      identity = derive_identity(identity, member->tensor.identity);
      if (member->tensor.role <= result.tensor.role) continue;
      result.tensor.role = member->tensor.role;
      result.tensor.part_of = member->tensor.part_of;
    }
    result.tensor.lineage = join_lineages(lineages);
    result.tensor.identity = identity;
    const bool is_joined = !group.failed && context.try_item(*group.first, [&](const Args& args) {
      join(group, args, result.tensor);
      context.emit(result, parts_note(group));
    });
    if (is_joined) continue;
    result.tensor.failed = true;
    context.pass(std::move(result));
  }
}

}  // namespace regraft
