#pragma once

#include <functional>
#include <string>
#include <vector>

#include "rules/actions/context.h"

namespace regraft {

// The selected tensors that get one `into` name.
struct Group {
  std::string name;
  std::vector<const Item*> members;  // In the order of their keys.
  const Item* first = nullptr;       // First in the working set. The result takes its place.
  bool failed = false;               // An error has been reported for it.
};

// Gives `result` its value. It already has the group's name, and the members' history.
using JoinGroup = std::function<void(const Group&, const Args&, Tensor& result)>;

// Emits one tensor for each group. With `order_matters`, keys that are not numbers must be listed
// in `order`. Items that are not tensors are passed on.
void join_groups(ActionContext& context, bool order_matters, const JoinGroup& join);

}  // namespace regraft
