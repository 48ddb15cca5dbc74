#pragma once

#include <cstdint>

namespace regraft {

// Input past these is refused. docs/guarantees.md states them.
inline constexpr int64_t kMaxTensors = 1'000'000;
inline constexpr int64_t kMaxHeaderBytes = int64_t{1} << 30;  // A pickle or an index.
inline constexpr int64_t kMaxTextBytes = int64_t{256} << 20;  // A description or a config.
inline constexpr int64_t kMaxNameBytes = 65'536;
inline constexpr int64_t kMaxListItems = 1'000'000;  // From `range` or from YAML aliases.
inline constexpr int kMaxNesting = 200;              // Of YAML, JSON and expressions.

// Of entries as plain data. It leaves room for the levels that a description adds.
inline constexpr int kMaxEntryNesting = 50;
inline constexpr int kMaxPickleNesting = 2'000;
inline constexpr int64_t kMaxPickleValues = 16'000'000;  // A tensor takes about ten.
// A compressed header may inflate to any size up to the first, and past it by the second factor.
inline constexpr int64_t kFreelyInflatedBytes = int64_t{16} << 20;
inline constexpr int64_t kMaxInflation = 100;

}  // namespace regraft
