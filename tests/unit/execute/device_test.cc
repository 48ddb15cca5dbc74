#include <doctest/doctest.h>

#include <atomic>

#include "engine/core/errors.h"
#include "engine/execute/backend_module.h"
#include "tests/unit/execute/test_plans.h"

using namespace regraft;
using namespace regraft::testing;

namespace {

// Two devices of a given size, whose work LibTorch does on the CPU.
class PretendGpus : public Backend {
 public:
  int64_t room_elements = INT64_MAX;
  bool lost = false;
  std::array<std::atomic<int>, 2> device_jobs{};
  std::atomic<int> cpu_jobs = 0;

  bool has_device(int device) override { return device < 2; }
  BackendResult run(const BackendJob& job, int device) override {
    if (device != kCpu && lost) return {BackendResult::Status::failed, "fell off the bus"};
    if (device != kCpu && element_count(job.output.shape) > room_elements) {
      return {BackendResult::Status::out_of_memory};
    }
    ++(device == kCpu ? cpu_jobs : device_jobs[device]);
    return cpu_.run(job, kCpu);
  }

 private:
  Backend& cpu_ = load_backend(false);
};

struct OnGpus : TestPlan {
  PretendGpus gpus;
  OnGpus() { options.backend = &gpus; }

  // Small whole numbers, whose sums are exact in any order.
  Expr numbers(const Shape& shape) {
    std::vector<float> values(element_count(shape));
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * i % 11);
    return input(values, shape, DType::float32);
  }
  Expr product(int64_t side, int64_t depth) {
    return graph.matmul(numbers({side, depth}), numbers({depth, side}));
  }
};

}  // namespace

TEST_CASE_FIXTURE(OnGpus, "auto takes only deep products to the GPU, and says so") {
  compute(product(1024, 8));
  CHECK(estimate(plan, {}, options).device == "cpu");
  CHECK(gpus.device_jobs[0] == 0);
  gpus.cpu_jobs = 0;
  compute(graph.elementwise(op::Elementwise::Kind::log, {product(1024, 256)}));
  CHECK(estimate(plan, {}, options).device == "cuda:0");
  CHECK(gpus.device_jobs[0] > 0);
  CHECK(gpus.cpu_jobs > 0);
}

TEST_CASE_FIXTURE(OnGpus, "a named device gets all of the backend's work, but no layout or cast") {
  options.device = "cuda:1";
  compute(graph.cast(graph.permute(numbers({8, 9}), std::array{1, 0}), DType::float16));
  CHECK(gpus.device_jobs[1] == 0);
  compute(product(4, 4));
  CHECK(gpus.device_jobs[1] == 1);
  CHECK(gpus.device_jobs[0] + gpus.cpu_jobs == 0);
}

TEST_CASE_FIXTURE(OnGpus, "a rank takes its own GPU, unless one is named") {
  options.local_rank = cuda_device_count() == 1 ? 0 : 1;
  compute(product(1024, 256));
  for (const char* device : {"auto", "cuda"}) {
    options.device = device;
    CHECK(estimate(plan, {}, options).device == "cuda:" + std::to_string(options.local_rank));
  }
  options.device = "cuda:0";
  CHECK(estimate(plan, {}, options).device == "cuda:0");
}

TEST_CASE_FIXTURE(OnGpus, "out of device memory, a job is halved, and at last run on the CPU") {
  const Expr cube = numbers({7, 100, 101});
  const std::vector<Expr> values{
      product(301, 5), graph.matmul(cube, numbers({7, 101, 99})),
      graph.reduce(op::Reduce::Kind::sum, numbers({300, 2, 200}), {1}),
      graph.interpolate({cube, 2, op::Interpolate::Mode::nearest}, {7, 120, 120})};
  for (const Expr value : values) {
    options.device = "cpu";
    const std::string expected = compute(value);
    options.device = "cuda";
    gpus.cpu_jobs = gpus.device_jobs[0] = 0;
    gpus.room_elements = 30'000;
    CHECK((compute(value) == expected));
    CHECK(gpus.device_jobs[0] > 1);
    CHECK(gpus.cpu_jobs == 0);
    gpus.room_elements = 0;
    CHECK((compute(value) == expected));
    CHECK(gpus.cpu_jobs > 0);
  }
}

TEST_CASE_FIXTURE(OnGpus, "an absent device is bad usage, and a lost one an outside failure") {
  for (const char* name : {"cuda:2", "cuda:-1", "cuda:", "tpu"}) {
    options.device = name;
    CHECK_THROWS_WITH_AS(estimate(plan, {}, options), doctest::Contains(name), BadInput);
  }
  options.device = "cuda";
  gpus.lost = true;
  CHECK_THROWS_WITH_AS(compute(product(4, 4)), doctest::Contains("off the bus"), OutsideFailure);
}
