#pragma once

#include <string>
#include <vector>

#include "rules/actions/context.h"

namespace regraft {

// The selected tensors that get one `into` name.
struct Group {
  std::string name;
  std::vector<const Item*> members;  // In the order of their keys.
  const Item* first = nullptr;       // In the working set: the result takes its place.
  bool failed = false;               // It has been reported.
};

// With `order_matters`, keys that are not numbers must be listed in `order`.
// Items that are no tensors are passed on.
std::vector<Group> form_groups(ActionContext& context, bool order_matters);

}  // namespace regraft
