#include "engine/ranks/store_watcher.h"

#include <condition_variable>
#include <mutex>
#include <utility>

namespace regraft {

struct StoreWatcher::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  std::optional<std::string> unsent;
  std::vector<Update> updates;
  std::optional<std::string> connection_error;
  bool closing = false;
  bool closed = false;

  void serve(Store& store, const std::string& own_key, const std::vector<std::string>& watched,
             std::chrono::milliseconds interval) {
    // Read the keys before our first write, so that we cannot miss a peer's reply to it.
    std::vector<std::string> values;
    values.reserve(watched.size());
    for (const std::string& key : watched) values.push_back(store.get(key));
    for (;;) {
      std::unique_lock lock(mutex);
      const bool is_last = changed.wait_for(lock, interval, [&] { return closing; });
      const std::optional<std::string> value = std::exchange(unsent, std::nullopt);
      lock.unlock();
      if (value) store.set(own_key, *value);
      if (is_last) return;
      for (size_t i = 0; i < watched.size(); ++i) {
        std::string now = store.get(watched[i]);
        if (now == values[i]) continue;
        values[i] = now;
        const std::scoped_lock updates_lock(mutex);
        updates.push_back({i, std::move(now)});
      }
    }
  }
};

StoreWatcher::StoreWatcher(StoreFactory connect, std::string own_key,
                           std::vector<std::string> watched, std::chrono::milliseconds interval)
    : shared_(std::make_shared<Shared>()),
      thread_([shared = shared_, connect = std::move(connect), own_key = std::move(own_key),
               watched = std::move(watched), interval] {
        std::optional<std::string> connection_error;
        try {
          shared->serve(*connect(), own_key, watched, interval);
        } catch (const std::exception& error) {
          connection_error = error.what();
        }
        const std::scoped_lock lock(shared->mutex);
        shared->connection_error = std::move(connection_error);
        shared->closed = true;
        shared->changed.notify_all();
      }) {}

StoreWatcher::~StoreWatcher() {
  std::unique_lock lock(shared_->mutex);
  shared_->closing = true;
  shared_->changed.notify_all();
  const bool closed =
      shared_->changed.wait_for(lock, std::chrono::seconds(3), [&] { return shared_->closed; });
  lock.unlock();
  if (closed) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

void StoreWatcher::send(std::string value) {
  const std::scoped_lock lock(shared_->mutex);
  shared_->unsent = std::move(value);
}

std::vector<StoreWatcher::Update> StoreWatcher::take_updates() {
  const std::scoped_lock lock(shared_->mutex);
  return std::exchange(shared_->updates, {});
}

std::optional<std::string> StoreWatcher::connection_error() const {
  const std::scoped_lock lock(shared_->mutex);
  return shared_->connection_error;
}

}  // namespace regraft
