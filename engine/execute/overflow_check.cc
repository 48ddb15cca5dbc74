#include <cmath>

#include "engine/execute/device.h"
#include "engine/execute/kernels/arithmetic.h"

namespace regraft {
namespace {

// Integers wrap silently, by a multiple of 2^64, so repeat the job in float64 and compare.
bool integers_wrapped(const Devices& devices, const Node& node, const BackendJob& job) {
  BackendJob as_float64 = job;
  as_float64.dtype = DType::float64;
  for (const HostArray& input : job.inputs) {
    for (int64_t i = 0, count = element_count(input.shape); i < count; ++i) {
      std::byte* const element = input.data + (i * 8);
      new (element) double(static_cast<double>(*reinterpret_cast<const int64_t*>(element)));
    }
  }
  std::vector<double> results(element_count(job.output.shape));
  as_float64.output.data = reinterpret_cast<std::byte*>(results.data());
  devices.run(node, as_float64);
  const auto* exact = reinterpret_cast<const int64_t*>(job.output.data);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!(std::abs(results[i] - static_cast<double>(exact[i])) < 0x1p63)) return true;
  }
  return false;
}

// Ignores non-finite operands, and returns whether any result is still not finite.
bool floats_overflowed(const Devices& devices, const Node& node, const BackendJob& job) {
  const int64_t count = element_count(job.output.shape);
  std::vector<std::byte> results(job.output.data,
                                 job.output.data + (count * size_bytes(job.dtype)));
  if (std::holds_alternative<op::Elementwise>(*job.op)) {
    for (const HostArray& input : job.inputs) {
      mask_non_finite(job.dtype, input.data, results.data(), count);
    }
  } else {
    for (const HostArray& input : job.inputs) {
      mask_non_finite(job.dtype, input.data, input.data, element_count(input.shape));
    }
    BackendJob masked = job;
    masked.output.data = results.data();
    devices.run(node, masked);
  }
  return !all_finite(job.dtype, results.data(), count);
}

}  // namespace

bool run_with_overflow_check(const Devices& devices, const Node& node, const BackendJob& job) {
  devices.run(node, job);
  if (job.dtype == DType::int64) return integers_wrapped(devices, node, job);
  return !all_finite(job.dtype, job.output.data, element_count(job.output.shape)) &&
         floats_overflowed(devices, node, job);
}

}  // namespace regraft
