#include "engine/execute/workers.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/core/errors.h"

namespace regraft {

void run_workers(int count, const std::function<void(const Poll& poll)>& work, const Poll& tick) {
  struct Stopped {};
  std::mutex mutex;
  std::condition_variable ended;
  size_t ended_count = 0;
  std::exception_ptr failure;
  std::atomic<bool> stopping = false;
  const auto guarded = [&](const auto& body) {
    try {
      body();
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (!failure) failure = std::current_exception();
      stopping = true;
    }
  };
  const Poll poll = [&] {
    if (stopping.load(std::memory_order_relaxed)) throw Stopped();
  };

  std::vector<std::thread> threads;
  guarded([&] {
    try {
      while (std::ssize(threads) < count) {
        threads.emplace_back([&] {
          const ThreadPoll waits(poll);
          guarded([&] { work(poll); });
          const std::scoped_lock lock(mutex);
          ++ended_count;
          ended.notify_one();
        });
      }
    } catch (const std::system_error& error) {
      // If at least one thread started, go on with fewer workers.
      if (threads.empty())
        throw OutsideFailure(std::string("cannot start a thread: ") + error.what());
    }
    for (bool all_ended = false; !all_ended;) {
      tick();
      std::unique_lock lock(mutex);
      all_ended = ended.wait_for(lock, std::chrono::milliseconds(10),
                                 [&] { return ended_count == threads.size(); });
    }
  });
  for (std::thread& thread : threads) thread.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace regraft
