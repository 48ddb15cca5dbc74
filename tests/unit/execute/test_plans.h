#pragma once

#include <cstring>
#include <mutex>

#include "engine/checkpoint/stored.h"
#include "engine/execute/run.h"

namespace regraft::testing {

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

class MemorySink : public Sink {
 public:
  void write(const Part& part, const Node& value, const Box& box,
             const std::byte* values) override {
    const std::scoped_lock lock(mutex_);
    std::string& all = tensors[part.tensor];
    all.resize(value_bytes(value));
    for_each_byte_run(value, box, values,
                      [&](int64_t offset_bytes, std::span<const std::byte> bytes) {
                        std::memcpy(all.data() + offset_bytes, bytes.data(), bytes.size());
                      });
  }
  std::map<TensorId, std::string> tensors;

 private:
  std::mutex mutex_;
};

// A plan that is made by hand, over one source.
struct TestPlan {
  Plan plan;
  Graph& graph = plan.graph;
  StoredCheckpoint stored;
  ExecuteOptions options{.cap_covers_process = false, .threads = 3};

  Expr input(const std::shared_ptr<InputFile>& file, const Shape& shape, DType dtype,
             Shape strides) {
    const auto id = static_cast<TensorId>(stored.records.size());
    const uint32_t sum = checksum(ChecksumKind::crc32, file->read_string(0, file->size_bytes()));
    stored.checkpoint.tensors.push_back({dtype, shape});
    stored.records.push_back({file, "w", 0, file->size_bytes(), {}, ChecksumKind::crc32, sum});
    stored.chunks.push_back({Chunk{whole_box(shape), id, 0, std::move(strides)}});
    return graph.read({}, id, shape, dtype);
  }

  template <class T>
  Expr input(const std::vector<T>& values, const Shape& shape, DType dtype) {
    return input(memory_input("in", bytes_of(values)), shape, dtype, row_major_strides(shape));
  }

  TensorId output(Expr value) {
    plan.tensors.push_back({value, "t" + std::to_string(plan.tensors.size())});
    plan.output.tensors.push_back({value->dtype, value->shape});
    return static_cast<TensorId>(plan.tensors.size() - 1);
  }

  // The value's bytes. What they showed is left in `diagnostics`.
  std::string compute(Expr value, std::optional<Box> box = {}) {
    const TensorId tensor = output(value);
    const std::unique_ptr<Source> source = make_source(stored);
    const Source* const sources[] = {source.get()};
    MemorySink sink;
    const Run run(plan, sources, {{tensor, std::move(box)}}, options);
    diagnostics = run.execute(sink);
    resources = run.resources();
    return sink.tensors[tensor];
  }

  std::string finding(Expr value) {
    compute(value);
    return diagnostics.empty() ? "" : std::string(code_name(diagnostics[0].code));
  }

  Diagnostics diagnostics;
  Resources resources;
};

}  // namespace regraft::testing
