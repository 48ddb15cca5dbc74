#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/backend/store.h"
#include "engine/ranks/launch.h"

namespace regraft {

// Connects to the store, blocking until it is reached. Throws std::runtime_error.
using StoreFactory = std::function<std::unique_ptr<Store>()>;

// Loads the c10d module to reach the job's store. If that fails, a Python process is used.
StoreFactory store_factory(const Launch& launch, std::chrono::milliseconds timeout);

// Keeps one key of the store up to date, and watches others. Calls to the store may block for ever,
// so they run on a background thread, and the methods here never wait for them.
//
// Keys survive a restart of the job, so a key's initial value is never reported. Only a change
// shows that a live process wrote it.
class StoreWatcher {
 public:
  struct Update {
    size_t key = 0;  // An index into `watched`.
    std::string value;
  };

  StoreWatcher(StoreFactory connect, std::string own_key, std::vector<std::string> watched,
               std::chrono::milliseconds interval);
  StoreWatcher(const StoreWatcher&) = delete;
  StoreWatcher& operator=(const StoreWatcher&) = delete;
  // Sends the last value, unless the store hangs.
  ~StoreWatcher();

  // Queues the key's new value, replacing any value that has not been sent yet.
  void send(std::string value);
  // The changes since the last call, oldest first.
  std::vector<Update> take_updates();
  // The error that ended the connection to the store, if there was one.
  std::optional<std::string> connection_error() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  std::thread thread_;
};

}  // namespace regraft
