#include "engine/execute/kernels/cast.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "engine/core/number_formats.h"
#include "engine/execute/kernels/vectorized.h"

namespace regraft {
namespace {

using number_format::real_dtype;
using number_format::visit_format;

// Values are converted in blocks, through the narrowest type (Wide) that holds them all exactly.
constexpr int kCastBlock = 1024;
static_assert(std::numeric_limits<long double>::digits >= 64);

template <class Wide>
void decode_block(DType dtype, const std::byte* values, Wide* __restrict out, int count) {
  visit_format(dtype, [&]<class Format>(Format) {
    if constexpr (sizeof(typename Format::Bits) <= sizeof(Wide)) {
      const auto* __restrict bits = reinterpret_cast<const typename Format::Bits*>(values);
      for (int i = 0; i < count; ++i) out[i] = static_cast<Wide>(Format::decode(bits[i]));
    }
  });
}

template <class Wide>
void encode_block(DType dtype, const Wide* __restrict values, std::byte* out, int count) {
  visit_format(dtype, [&]<class Format>(Format) {
    auto* __restrict bits = reinterpret_cast<typename Format::Bits*>(out);
    for (int i = 0; i < count; ++i) bits[i] = Format::encode(values[i]);
  });
}

// The greatest magnitude that rounds to zero in a floating dtype.
double underflow_threshold(DType dtype) {
  switch (dtype) {
      // clang-format off
    case DType::float16: return 0x1p-25;
    case DType::bfloat16: return 0x1p-134;
    case DType::float32: return 0x1p-150;
    case DType::float8_e4m3fn: return 0x1p-10;
    case DType::float8_e5m2: return 0x1p-17;
    case DType::float8_e4m3fnuz: return 0x1p-11;
    case DType::float8_e5m2fnuz: return 0x1p-18;
    default: return 0;
      // clang-format on
  }
}

template <class Wide>
struct DTypeRange {
  explicit DTypeRange(DType dtype)
      : lowest(static_cast<Wide>(lowest_value(dtype))),
        highest(static_cast<Wide>(highest_value(dtype))),
        underflow(is_integer(dtype) ? std::nextafter(Wide{1}, Wide{0})
                                    : static_cast<Wide>(underflow_threshold(dtype))),
        integer(is_integer(dtype)),
        has_infinity(holds_exactly(dtype, DType::float8_e5m2)) {
    if (dtype == DType::boolean) highest = std::numeric_limits<Wide>::max();
    if (dtype == DType::int64) highest = static_cast<Wide>(INT64_MAX);
    if (dtype == DType::uint64) highest = static_cast<Wide>(UINT64_MAX);
  }

  // Counts the values that underflow, and returns whether any value may be out of range.
  bool count_and_check(const Wide* values, int count, CastLosses& losses) const {
    int zero = 0;
    int small = 0;
    int inside = 0;
    for (int i = 0; i < count; ++i) {
      zero += values[i] == 0;
      small += std::abs(values[i]) <= underflow;
      inside += (values[i] >= lowest) & (values[i] <= highest);
    }
    losses.nonzero_count += count - zero;
    losses.zeroed_count += small - zero;
    return inside < count;
  }

  void clamp(Wide* values, int count, bool saturate, CastLosses& losses) const {
    for (int i = 0; i < count; ++i) {
      const Wide value = integer ? std::trunc(values[i]) : values[i];
      const bool nan = std::isnan(value);
      if (nan ? !integer : std::isinf(value) ? has_infinity : value >= lowest && value <= highest) {
        continue;
      }
      if ((nan || !saturate) && !losses.out_of_range) losses.out_of_range = values[i];
      values[i] = nan ? 0 : std::clamp(value, lowest, highest);
    }
  }

  Wide lowest;
  Wide highest;
  Wide underflow;
  bool integer;
  bool has_infinity;
};

struct Conversion {
  DType from;
  DType to;
  bool saturate;
  CastLosses& losses;
};

template <class Wide>
void convert_through(const Conversion& cast, const std::byte* values, std::byte* out,
                     int64_t count) {
  // A positive value is true. A negative one is so only with `saturate`: PyTorch casts it to true,
  // but refuses to subtract from a bool.
  const bool takes_any = cast.to == DType::boolean && cast.saturate;
  const bool may_lose = !holds_exactly(cast.to, cast.from) && !takes_any;
  const bool ends_wide = is_floating(cast.to) && size_bytes(cast.to) == sizeof(Wide) && !may_lose;
  const DTypeRange<Wide> range(cast.to);
  alignas(64) std::array<Wide, kCastBlock> block;
  for (int64_t done = 0; done < count; done += kCastBlock) {
    const auto step = static_cast<int>(std::min<int64_t>(kCastBlock, count - done));
    std::byte* const block_out = out + (done * size_bytes(cast.to));
    Wide* const wide = ends_wide ? reinterpret_cast<Wide*>(block_out) : block.data();
    decode_block(cast.from, values + (done * size_bytes(cast.from)), wide, step);
    if (may_lose && range.count_and_check(wide, step, cast.losses)) {
      range.clamp(wide, step, cast.saturate, cast.losses);
    }
    if (!ends_wide) encode_block(cast.to, wide, block_out, step);
  }
}

REGRAFT_VECTORIZED void convert_through_float(const Conversion& cast, const std::byte* values,
                                              std::byte* out, int64_t count) {
  convert_through<float>(cast, values, out, count);
}

void convert_reals(const Conversion& cast, const std::byte* values, std::byte* out, int64_t count) {
  // An integer's bounds must be exact in Wide too.
  const auto fits = [&](DType wide) {
    return holds_exactly(wide, cast.from) && (!is_integer(cast.to) || holds_exactly(wide, cast.to));
  };
  if (fits(DType::float32) && cast.to != DType::float64) {
    convert_through_float(cast, values, out, count);
  } else if (fits(DType::float64)) {
    convert_through<double>(cast, values, out, count);
  } else {
    convert_through<long double>(cast, values, out, count);
  }
}

// Casts between a real and a complex dtype. Losing an imaginary part counts as out of range.
void convert_mixed(const Conversion& cast, bool from_complex, const std::byte* values,
                   std::byte* out, int64_t count) {
  const int64_t from_bytes = size_bytes(cast.from);
  const int64_t to_bytes = size_bytes(cast.to);
  for (int64_t i = 0; i < count; ++i) {
    if (from_complex) {
      convert_reals(cast, values + (2 * i * from_bytes), out + (i * to_bytes), 1);
      double imaginary = 0;
      decode_block(cast.from, values + (((2 * i) + 1) * from_bytes), &imaginary, 1);
      if (imaginary != 0 && !cast.saturate && !cast.losses.out_of_range) {
        cast.losses.out_of_range = imaginary;
      }
    } else {
      convert_reals(cast, values + (i * from_bytes), out + (2 * i * to_bytes), 1);
      std::memset(out + (((2 * i) + 1) * to_bytes), 0, to_bytes);
    }
  }
}

}  // namespace

CastLosses cast_values(DType from, const std::byte* values, DType to, std::byte* out, int64_t count,
                       bool saturate) {
  CastLosses losses;
  const Conversion cast{real_dtype(from), real_dtype(to), saturate, losses};
  const bool from_complex = cast.from != from;
  if (from_complex == (cast.to != to)) {
    convert_reals(cast, values, out, from_complex ? 2 * count : count);
  } else {
    convert_mixed(cast, from_complex, values, out, count);
  }
  return losses;
}

}  // namespace regraft
