#pragma once

#include "rules/follow/optimizer.h"

namespace regraft {

// A side file of the source, in the output's tree.
struct OpenSideFile {
  std::string name;
  RewrittenFile file;
};

// Grafts the side files that may hold tensors and that `is_wanted` picks. Those that a description
// only names, or that cannot be read, go to `unread`.
std::vector<OpenSideFile> open_side_files(const FollowContext& context,
                                          const std::function<bool(const std::string&)>& is_wanted,
                                          std::vector<SideFile>& unread);

// Visits the entries at and under a node, outermost first, and goes inside those for which `visit`
// is true. `visit` may put another node in an entry's place.
void walk_entries(const FollowContext& context, ValueId& node, const std::string& path,
                  const std::function<bool(const std::string&, ValueId&)>& visit);

}  // namespace regraft
