#include <doctest/doctest.h>

#include <atomic>
#include <cmath>

#include "engine/core/errors.h"
#include "engine/execute/backend_module.h"
#include "tests/unit/execute/test_plans.h"

using namespace regraft;
using namespace regraft::testing;
using Pointwise = op::Elementwise::Kind;

namespace {

// Two devices, whose memory and work are LibTorch's on the CPU. The counts leave the probe out.
class PretendGpus : public Backend {
 public:
  int64_t room_bytes = INT64_MAX;
  bool has_kernels = true;
  bool is_lost_after_probe = false;
  bool uses_tf32 = false;
  std::atomic<int> opened_device = kCpu;
  std::atomic<int64_t> cpu_jobs = 0;
  std::atomic<int64_t> trips = 0;
  std::atomic<int64_t> sent_bytes = 0;
  std::atomic<int64_t> fetched_bytes = 0;

  void run(const BackendJob& job) override {
    ++cpu_jobs;
    cpu_.run(job);
  }

  std::unique_ptr<DeviceQueue> open_queue(int device, int64_t size_bytes) override {
    if (device >= 2) throw BackendFailure("invalid device ordinal");
    if (size_bytes > room_bytes) throw BackendFailure("out of memory");
    const bool is_probe = opened_device.exchange(device) == kCpu;
    return std::make_unique<Queue>(*this, cpu_.open_queue(kCpu, size_bytes), is_probe);
  }

 private:
  class Queue : public DeviceQueue {
   public:
    Queue(PretendGpus& gpus, std::unique_ptr<DeviceQueue> real, bool is_probe)
        : gpus_(gpus), real_(std::move(real)), is_probe_(is_probe) {}

    std::byte* memory() override { return real_->memory(); }
    void send(const std::byte* from, std::byte* to, int64_t size_bytes) override {
      if (!is_probe_) gpus_.sent_bytes += size_bytes;
      real_->send(from, to, size_bytes);
      for (int64_t i = 0; gpus_.uses_tf32 && i < size_bytes; i += 4) to[i] = std::byte{0};
    }
    void run(const BackendJob& job) override {
      if (!gpus_.has_kernels) throw BackendFailure("no kernel image is available");
      if (gpus_.is_lost_after_probe && !is_probe_) throw BackendFailure("fell off the bus");
      real_->run(job);
    }
    bool fetch(const std::byte* from, std::byte* to, int64_t size_bytes) override {
      if (!is_probe_) ++gpus_.trips;
      if (!is_probe_) gpus_.fetched_bytes += size_bytes;
      return real_->fetch(from, to, size_bytes);
    }

   private:
    PretendGpus& gpus_;
    std::unique_ptr<DeviceQueue> real_;
    bool is_probe_;
  };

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
  std::string compute_on(const char* device, Expr value) {
    options.device = device;
    gpus.opened_device = kCpu;
    gpus.cpu_jobs = gpus.trips = gpus.sent_bytes = gpus.fetched_bytes = 0;
    return compute(value);
  }
};

}  // namespace

TEST_CASE_FIXTURE(OnGpus, "auto takes only deep products to the GPU, and says so") {
  compute_on("auto", product(1024, 8));
  CHECK(resources.device == "cpu");
  CHECK(gpus.opened_device == kCpu);
  compute_on("auto", product(1024, 256));
  CHECK(resources.device == "cuda:0");
  CHECK(gpus.trips == 1);
  CHECK(gpus.cpu_jobs == 0);
}

TEST_CASE_FIXTURE(OnGpus, "a named device gets all of the backend's work, but no layout or cast") {
  compute_on("cuda:1",
             graph.cast(graph.permute(numbers({8, 9}), std::array{1, 0}), DType::float16));
  CHECK(gpus.trips == 0);
  CHECK(resources.device == "cpu");
  compute_on("cuda:1", product(4, 4));
  CHECK(gpus.opened_device == 1);
  CHECK(gpus.trips == 1);
  CHECK(gpus.cpu_jobs == 0);
  CHECK(resources.device == "cuda:1");
}

TEST_CASE_FIXTURE(OnGpus, "a rank takes its own GPU, unless one is named") {
  options.local_rank = 1;
  for (const char* device : {"auto", "cuda"}) {
    compute_on(device, product(1024, 256));
    CHECK(gpus.opened_device == 1);
  }
  compute_on("cuda:0", product(4, 4));
  CHECK(gpus.opened_device == 0);
}

TEST_CASE_FIXTURE(OnGpus, "a product of 4096 cubed makes four trips") {
  constexpr int64_t kMatrixBytes = int64_t{4096} * 4096 * 4;
  const auto filled = [&](double value) {
    return input(std::vector<float>(kMatrixBytes / 4, static_cast<float>(value)), {4096, 4096},
                 DType::float32);
  };
  const std::string result = compute_on("auto", graph.matmul(filled(2), filled(3)));
  CHECK((result == bytes_of(std::vector<float>(kMatrixBytes / 4, 6 * 4096))));
  CHECK(gpus.trips == 4);
  CHECK(gpus.sent_bytes <= 5 * kMatrixBytes);
  CHECK(gpus.fetched_bytes == kMatrixBytes);
}

TEST_CASE_FIXTURE(OnGpus, "a tile's whole arithmetic is one trip, and a constant is sent once") {
  const Shape shape{1024, 1024};
  const Expr half = graph.constant(0.5, shape, DType::float32);
  const Expr scaled = graph.elementwise(Pointwise::multiply, {product(1024, 256), half});
  const Expr value = graph.elementwise(Pointwise::add, {numbers(shape), scaled});
  const std::string expected = compute_on("cpu", value);
  CHECK((compute_on("auto", value) == expected));
  CHECK(gpus.trips == 1);
  CHECK(gpus.sent_bytes == 4 * ((2 * 1024 * 256) + 1 + (1024 * 1024)));
}

TEST_CASE_FIXTURE(OnGpus, "each kind of job gives on the GPU what it gives on the CPU") {
  const Expr cube = numbers({7, 100, 101});
  const Expr turned = graph.permute(product(301, 5), std::array{1, 0});
  const std::vector<Expr> values{
      graph.matmul(turned, numbers({301, 3})),
      graph.matmul(cube, numbers({7, 101, 99})),
      graph.matmul(numbers({5, 9000}), numbers({9000, 700})),
      graph.reduce(op::Reduce::Kind::sum, numbers({300, 2, 200}), {1}),
      graph.reduce(op::Reduce::Kind::max, numbers({2100, 2100}), {0}),
      graph.elementwise(Pointwise::minimum, {turned, product(301, 2)}),
      graph.interpolate({cube, 2, op::Interpolate::Mode::nearest}, {7, 120, 120})};
  for (const Expr value : values) {
    const std::string expected = compute_on("cpu", value);
    CHECK((compute_on("cuda", value) == expected));
    CHECK(gpus.trips > 0);
    CHECK(gpus.cpu_jobs == 0);
  }
}

TEST_CASE_FIXTURE(OnGpus,
                  "an overflow on the GPU is found, and an infinity in the source is none") {
  const auto log_of = [&](float value) {
    return graph.elementwise(Pointwise::log,
                             {input(std::vector{value, 1.0F}, {2}, DType::float32)});
  };
  compute_on("cuda", log_of(INFINITY));
  CHECK(diagnostics.empty());
  // The last step makes the result finite again.
  compute_on("cuda", graph.elementwise(Pointwise::exp, {log_of(0)}));
  REQUIRE(diagnostics.size() == 1);
  CHECK(diagnostics[0].code == Code::overflow);
}

TEST_CASE_FIXTURE(OnGpus, "auto passes over a GPU that cannot do the work, and says why") {
  const char* cause = "out of memory";
  SUBCASE("it is full") { gpus.room_bytes = 1000; }
  SUBCASE("it is unsupported") {
    gpus.has_kernels = false;
    cause = "no kernel image";
  }
  SUBCASE("it is inexact") {
    gpus.uses_tf32 = true;
    cause = "TF32";
  }
  compute_on("auto", product(1024, 256));
  CHECK(resources.device == "cpu");
  CHECK(resources.why_no_gpu.find(cause) != std::string::npos);
  CHECK(gpus.trips == 0);
  CHECK_THROWS_WITH_AS(compute_on("cuda", product(4, 4)), doctest::Contains(cause), BadInput);
}

TEST_CASE_FIXTURE(OnGpus, "a dry run opens no device") {
  output(product(1024, 256));
  CHECK(estimate(plan, {}, options, true).device == "cuda:0");
  CHECK(gpus.opened_device == kCpu);
}

TEST_CASE_FIXTURE(OnGpus, "an absent device is bad usage, and a lost one an outside failure") {
  for (const char* name : {"cuda:2", "cuda:-1", "cuda:", "tpu"})
    CHECK_THROWS_WITH_AS(compute_on(name, product(4, 4)), doctest::Contains(name), BadInput);
  gpus.is_lost_after_probe = true;
  CHECK_THROWS_WITH_AS(compute_on("cuda", product(4, 4)), doctest::Contains("off the bus"),
                       OutsideFailure);
  CHECK(gpus.cpu_jobs == 0);
}
