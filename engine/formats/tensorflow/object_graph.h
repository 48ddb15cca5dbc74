#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/storage/storage.h"

namespace regraft {

inline constexpr std::string_view kObjectGraphKey = "_CHECKPOINTABLE_OBJECT_GRAPH";
// Keys of Checkpoint::format_details, for the source's graph and a hash of its variable names.
inline constexpr const char* kObjectGraphDetail = "object-graph";
inline constexpr const char* kObjectGraphNamesDetail = "object-graph-names";

std::string hash_of_names(std::span<const std::string> sorted_names);

// tf.train.Checkpoint restores by walking a graph of objects, not by name, so with the old graph a
// renamed variable would silently keep its initial value. This builds a new graph from the names,
// and keeps the old graph's extra edges to objects that still exist. Returns nullopt if no name
// belongs to an object.
std::optional<std::string> make_object_graph(std::span<const std::string> names,
                                             std::string_view old_graph, const Location& path);

}  // namespace regraft
