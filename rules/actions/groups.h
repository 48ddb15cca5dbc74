#pragma once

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

// With `order_matters`, keys that are not numbers must be listed in `order`. Items that are not
// tensors are passed on.
std::vector<Group> form_groups(ActionContext& context, bool order_matters);

}  // namespace regraft
