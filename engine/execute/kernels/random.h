#pragma once

#include <array>
#include <cstdint>
#include <span>

// Random values that depend on a key and a position alone. They use no function of the C library
// but sqrt, which is exact, so they have the same bits on every machine.
namespace regraft {

inline constexpr int64_t kRandomBlock = 1024;  // The most values that one call takes.

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), with the counter's upper half zero.
std::array<uint32_t, 4> philox(uint64_t key, uint64_t counter);

// The values at positions `first` onwards, strictly between 0 and 1.
void draw_uniform(uint64_t key, int64_t first, std::span<double> out);

// The inverse CDF of the standard normal. The probability must not be 0 or 1.
double normal_quantile(double probability);
void normal_quantiles(std::span<double> values);  // In place.
// The CDF of the standard normal, clamped so that it is never 0, subnormal or 1.
double normal_probability(double value);

}  // namespace regraft
