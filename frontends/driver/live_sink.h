#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "engine/execute/sink.h"
#include "frontends/driver/live_source.h"

namespace regraft {

// Where each of the output's tensors goes. One may have several destinations, or none.
using FillTargets = std::map<TensorId, std::vector<LiveTensor>>;

// What a run must compute to fill them: of a sharded tensor, only this process's box.
std::vector<Part> parts_of(const FillTargets& targets);

// The memory that some tensors take.
class Footprint {
 public:
  explicit Footprint(const FillTargets& targets);

  bool touches(const LiveTensor& tensor) const;
  // Whether one of those tensors may share an element with another, or with itself.
  bool overlaps(const LiveTensor& tensor) const;

 private:
  // A stretch of memory that one tensor takes, or several that touch.
  struct Stretch {
    const std::byte* end = nullptr;
    bool is_shared = false;
  };
  const Stretch* stretch_of(const LiveTensor& tensor) const;

  std::map<const std::byte*, Stretch> stretches_;  // By their starts.
};

// Hands each box of a part to the tensors that hold that part. It borrows the targets.
class LiveSink : public Sink {
 public:
  explicit LiveSink(const FillTargets& targets) : targets_(targets) {}
  void write(const Part& part, const Node& value, const Box& box, const std::byte* values) final;

 protected:
  virtual void receive(TensorId /*id*/, const LiveTensor& /*target*/, const Box& /*box*/,
                       const std::byte* /*values*/) {}

  const FillTargets& targets_;
};

class FillingSink : public LiveSink {
 public:
  FillingSink(const FillTargets& targets, const Footprint& footprint)
      : LiveSink(targets), footprint_(footprint) {}
  std::byte* memory_for(const Part& part) override;
  bool has_written() const { return has_written_; }

 private:
  void receive(TensorId id, const LiveTensor& target, const Box& box,
               const std::byte* values) override;

  const Footprint& footprint_;
  std::atomic<bool> has_written_ = false;
};

// Finds the tensors whose targets hold other values than they should.
class ComparingSink : public LiveSink {
 public:
  using LiveSink::LiveSink;
  const std::set<TensorId>& differing() const { return differing_; }

 private:
  void receive(TensorId id, const LiveTensor& target, const Box& box,
               const std::byte* values) override;

  std::mutex mutex_;
  std::set<TensorId> differing_;
};

}  // namespace regraft
