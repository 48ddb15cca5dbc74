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

// Blocks until it has reached the store. Throws std::runtime_error.
using Connect = std::function<std::unique_ptr<Store>()>;

// The way to a job's store: the c10d module, which this loads now, or failing that, Python.
Connect store_of(const Launch& launch, std::chrono::milliseconds timeout);

// Keeps one key of the store up to date, and watches others. The store's calls may block for ever,
// so they run on a thread of their own, and none of these does.
//
// Keys outlive a restart. So the value that a key has at first is never passed on: only a change
// shows that a live process wrote it.
class Exchange {
 public:
  struct News {
    size_t key = 0;  // An index into `watched`.
    std::string value;
  };

  Exchange(Connect connect, std::string own_key, std::vector<std::string> watched,
           std::chrono::milliseconds interval);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  // Sends the last value, unless the store hangs.
  ~Exchange();

  // Replaces a value that is not yet sent.
  void send(std::string value);
  // The changes since the last call, oldest first.
  std::vector<News> take_news();
  // Why the store is out of reach for good.
  std::optional<std::string> breakdown() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  std::thread thread_;
};

}  // namespace regraft
