#include "engine/execute/kernels/random.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "engine/execute/kernels/vectorized.h"

namespace regraft {
namespace {

// Coefficients start at the highest power.
template <size_t kCount>
double polynomial(const std::array<double, kCount>& coefficients, double x) {
  double sum = 0;
  for (const double coefficient : coefficients) sum = (sum * x) + coefficient;
  return sum;
}

// log(m) = 2 atanh((m - 1) / (m + 1)), by its series, with m near 1.
double portable_log(double x) {
  int exponent = 0;
  double mantissa = std::frexp(x, &exponent);
  if (mantissa < std::numbers::sqrt2 / 2) {
    mantissa *= 2;
    --exponent;
  }
  constexpr std::array kSeries{1.0 / 21, 1.0 / 19, 1.0 / 17, 1.0 / 15, 1.0 / 13, 1.0 / 11,
                               1.0 / 9,  1.0 / 7,  1.0 / 5,  1.0 / 3,  1.0};
  const double ratio = (mantissa - 1) / (mantissa + 1);
  return (2 * ratio * polynomial(kSeries, ratio * ratio)) + (exponent * std::numbers::ln2);
}

struct Rational {
  std::array<double, 8> numerator;
  std::array<double, 8> denominator;
  double operator()(double x) const {
    return polynomial(numerator, x) / polynomial(denominator, x);
  }
};

// Wichura's algorithm AS 241 (1988).
constexpr Rational kMiddle{
    {2.5090809287301226727e+3, 3.3430575583588128105e+4, 6.7265770927008700853e+4,
     4.5921953931549871457e+4, 1.3731693765509461125e+4, 1.9715909503065514427e+3,
     1.3314166789178437745e+2, 3.3871328727963666080e+0},
    {5.2264952788528545610e+3, 2.8729085735721942674e+4, 3.9307895800092710610e+4,
     2.1213794301586595867e+4, 5.3941960214247511077e+3, 6.8718700749205790830e+2,
     4.2313330701600911252e+1, 1}};
constexpr Rational kTail{
    {7.74545014278341407640e-4, 2.27238449892691845833e-2, 2.41780725177450611770e-1,
     1.27045825245236838258e+0, 3.64784832476320460504e+0, 5.76949722146069140550e+0,
     4.63033784615654529590e+0, 1.42343711074968357734e+0},
    {1.05075007164441684324e-9, 5.47593808499534494600e-4, 1.51986665636164571966e-2,
     1.48103976427480074590e-1, 6.89767334985100004550e-1, 1.67638483018380384940e+0,
     2.05319162663775882187e+0, 1}};
constexpr Rational kFarTail{
    {2.01033439929228813265e-7, 2.71155556874348757815e-5, 1.24266094738807843860e-3,
     2.65321895265761230930e-2, 2.96560571828504891230e-1, 1.78482653991729133580e+0,
     5.46378491116411436990e+0, 6.65790464350110377720e+0},
    {2.04426310338993978564e-15, 1.42151175831644588870e-7, 1.84631831751005468180e-5,
     7.86869131145613259100e-4, 1.48753612908506148525e-2, 1.36929880922735805310e-1,
     5.99832206555887937690e-1, 1}};

std::array<uint32_t, 4> philox_rounds(uint64_t key, uint64_t counter) {
  const auto low = [](uint64_t number) { return static_cast<uint32_t>(number); };
  const auto high = [](uint64_t number) { return static_cast<uint32_t>(number >> 32); };
  std::array<uint32_t, 4> words{low(counter), high(counter), 0, 0};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t a = uint64_t{0xd2511f53} * words[0];
    const uint64_t b = uint64_t{0xcd9e8d57} * words[2];
    words = {high(b) ^ words[1] ^ (low(key) + (round * 0x9e3779b9)), low(b),
             high(a) ^ words[3] ^ (high(key) + (round * 0xbb67ae85)), low(a)};
  }
  return words;
}

REGRAFT_VECTORIZED void draw_pairs(uint64_t key, int64_t first_pair, double* out, int64_t count) {
  // 52 bits become a double between 1 and 2, and then the middle of one of 2^52 steps from 0 to 1.
  const auto uniform = [](uint64_t high, uint64_t low) {
    return std::bit_cast<double>((uint64_t{1023} << 52) | (high << 20) | (low >> 12)) -
           (1 - 0x1p-53);
  };
  for (int64_t i = 0; i < count; ++i) {
    const std::array<uint32_t, 4> words = philox_rounds(key, first_pair + i);
    out[2 * i] = uniform(words[0], words[1]);
    out[(2 * i) + 1] = uniform(words[2], words[3]);
  }
}

REGRAFT_VECTORIZED void middle_quantiles(const double* probabilities, double* out, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const double offset = probabilities[i] - 0.5;
    out[i] = offset * kMiddle(0.180625 - (offset * offset));
  }
}

}  // namespace

std::array<uint32_t, 4> philox(uint64_t key, uint64_t counter) {
  return philox_rounds(key, counter);
}

void draw_uniform(uint64_t key, int64_t first, std::span<double> out) {
  std::array<double, kRandomBlock + 2> pairs;
  draw_pairs(key, first / 2, pairs.data(), (std::ssize(out) / 2) + 1);
  std::copy_n(pairs.begin() + (first % 2), out.size(), out.begin());
}

void normal_quantiles(std::span<double> values) {
  std::array<double, kRandomBlock> middles;
  middle_quantiles(values.data(), middles.data(), values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const double offset = values[i] - 0.5;
    if (std::abs(offset) <= 0.425) {
      values[i] = middles[i];
      continue;
    }
    const double depth = std::sqrt(-portable_log(offset < 0 ? values[i] : 1 - values[i]));
    values[i] = std::copysign(depth <= 5 ? kTail(depth - 1.6) : kFarTail(depth - 5), offset);
  }
}

double normal_quantile(double probability) {
  normal_quantiles({&probability, 1});
  return probability;
}

double normal_probability(double value) {
  // Bisect on the bits, since positive doubles sort as their bit patterns do.
  auto low = std::bit_cast<uint64_t>(DBL_MIN);
  auto high = std::bit_cast<uint64_t>(1.0) - 1;
  while (low < high) {
    const uint64_t middle = low + ((high - low) / 2);
    if (normal_quantile(std::bit_cast<double>(middle)) < value) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return std::bit_cast<double>(low);
}

}  // namespace regraft
