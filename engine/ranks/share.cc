#include "engine/ranks/share.h"

#include <fmt/format.h>

#include <atomic>
#include <deque>
#include <future>

#include "engine/execute/file_sink.h"
#include "engine/execute/run.h"

namespace regraft {
namespace {

// Counts reads as progress, since a long reduction or a checksum pass writes nothing for a while.
class WatchedSource : public Source {
 public:
  WatchedSource(const Source& source, std::atomic<bool>& progressed)
      : source_(source), progressed_(progressed) {}

  const Checkpoint& checkpoint() const override { return source_.checkpoint(); }
  bool is_remote() const override { return source_.is_remote(); }
  Shape strides(TensorId tensor) const override { return source_.strides(tensor); }
  void read(TensorId tensor, const Box& box, std::byte* out) const override {
    source_.read(tensor, box, out);
    progressed_ = true;
  }
  void verify(const Poll& poll) const override {
    source_.verify([&] {
      progressed_ = true;
      poll();
    });
  }

 private:
  const Source& source_;
  std::atomic<bool>& progressed_;
};

// Ends the process unless it is destroyed within the timeout. Nothing else can stop a thread that
// is stuck in a system call, and srun would wait for it for ever.
class ExitTimer {
 public:
  ExitTimer(int rank, std::chrono::milliseconds timeout)
      : thread_([rank, timeout, cancelled = cancel_.get_future()] {
          if (cancelled.wait_for(timeout) == std::future_status::ready) return;
          fmt::print(stderr, "error[outside-failure]: rank {} is stuck, and the job has failed\n",
                     rank);
          std::_Exit(3);
        }) {}
  ExitTimer(const ExitTimer&) = delete;
  ExitTimer& operator=(const ExitTimer&) = delete;
  ~ExitTimer() { cancel_.set_value(); }

 private:
  std::promise<void> cancel_;
  std::jthread thread_;
};

class ShardWriter {
 public:
  ShardWriter(const Work& work, PendingOutput& output, ProcessGroup& group)
      : work_(work), output_(output), group_(group), options_(work.options) {
    for (const Source* source : work.sources) {
      sources_.push_back(source == nullptr ? nullptr
                                           : &watched_.emplace_back(*source, progressed_));
    }
    options_.progress = [this](int64_t run_done_bytes, int64_t) {
      if (std::exchange(run_done_bytes_, run_done_bytes) != run_done_bytes) progressed_ = true;
      tick();
    };
  }

  void write(std::span<const size_t> shards) {
    // Create every Run first, since a Run's budget counts the process's peak memory so far.
    std::deque<Run> runs;
    for (const size_t shard : shards) {
      runs.emplace_back(work_.plan, sources_, FileSink::parts_of(file(shard)), options_,
                        part_bytes_of(work_.layout));
      total_bytes_ += runs.back().output_bytes();
    }
    for (size_t i = 0; i < shards.size(); ++i) {
      write_shard(shards[i], runs[i]);
      done_bytes_ += runs[i].output_bytes();
      run_done_bytes_ = 0;
    }
  }

 private:
  std::span<const FileLayout> file(size_t shard) const { return {&work_.layout.files[shard], 1}; }

  void write_shard(size_t shard, const Run& run) {
    FileSink sink(work_.plan.output, work_.layout.checksum_kind, file(shard), output_);
    sink.clone_unchanged(work_.plan, work_.sources, [&] { tick(); });
    Marker marker{.findings = run.execute(sink)};
    const std::vector<uint32_t> checksums = sink.checksums();
    for (const Placement& placement : work_.layout.files[shard].placements) {
      marker.checksums.push_back(checksums[placement.tensor]);
    }
    const auto finish = [&](const Poll& poll) {
      sink.finish(checksums, [&] {
        progressed_ = true;
        poll();
      });
      write_marker(output_, work_.layout.files[shard], marker);
    };
    run_workers(1, finish, [&] { tick(); });
  }

  void tick() {
    try {
      if (work_.options.progress) {
        work_.options.progress(done_bytes_ + run_done_bytes_, total_bytes_);
      }
      group_.check();
    } catch (...) {
      exit_timer_.emplace(group_.launch().rank, group_.timeout());
      throw;
    }
    if (progressed_.exchange(false)) group_.send_heartbeat();
  }

  const Work& work_;
  PendingOutput& output_;
  ProcessGroup& group_;
  ExecuteOptions options_;
  std::atomic<bool> progressed_ = true;
  std::deque<WatchedSource> watched_;
  std::vector<const Source*> sources_;
  int64_t total_bytes_ = 0;
  int64_t done_bytes_ = 0;  // The total of the shards before the current one.
  int64_t run_done_bytes_ = 0;
  std::optional<ExitTimer> exit_timer_;
};

}  // namespace

void write_shards(const Work& work, std::span<const size_t> shards, PendingOutput& output,
                  ProcessGroup& group) {
  ShardWriter(work, output, group).write(shards);
}

}  // namespace regraft
