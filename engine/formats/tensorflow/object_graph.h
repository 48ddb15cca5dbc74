#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/storage/storage.h"

namespace regraft {

inline constexpr std::string_view kObjectGraphKey = "_CHECKPOINTABLE_OBJECT_GRAPH";
// Keys of Checkpoint::format_details: the source's graph, and a hash of the names that it was for.
inline constexpr const char* kObjectGraphDetail = "object-graph";
inline constexpr const char* kObjectGraphNamesDetail = "object-graph-names";

std::string hash_of_names(std::span<const std::string> sorted_names);

// tf.train.Checkpoint restores by walking a graph of objects, not by name: under the old graph, a
// renamed variable would silently keep its initial value. This makes the graph that the names
// spell, with the old graph's second paths to objects that are still there. Empty if no name is an
// object's.
std::optional<std::string> make_object_graph(std::span<const std::string> names,
                                             std::string_view old_graph, const Location& path);

}  // namespace regraft
