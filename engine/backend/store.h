#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace regraft {

struct StoreAddress {
  std::string host;
  uint16_t port = 0;
  bool serves = false;  // This process hosts the store.
  int listener = -1;    // A bound socket to serve on, which the store takes. Else every interface.
  std::chrono::milliseconds timeout{};  // For connecting.
};

// c10d's TCPStore. A value is one line of ASCII. Calls throw std::runtime_error, and may block for
// ever if the host hangs.
class Store {
 public:
  virtual ~Store() = default;
  virtual void set(const std::string& key, const std::string& value) = 0;
  // Empty if the key has no value yet.
  virtual std::string get(const std::string& key) = 0;
};

}  // namespace regraft

// The one symbol of libregraft_store.so. The caller owns the result.
extern "C" [[gnu::visibility("default")]] regraft::Store* regraft_open_store(
    const regraft::StoreAddress& address);
