// c10d is outside LibTorch's stable interface, so this module fits only the LibTorch that it was
// built with.
#include <c10/util/Logging.h>

#include <stdexcept>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "engine/backend/store.h"

namespace regraft {
namespace {

template <class Call>
auto without_backtrace(Call call) {
  try {
    return call();
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
}

c10d::TCPStoreOptions options_for(const StoreAddress& address) {
  c10d::TCPStoreOptions options;
  options.port = address.port;
  options.isServer = address.serves;
  options.waitWorkers = false;
  options.timeout = address.timeout;
  if (address.listener >= 0) options.masterListenFd = address.listener;
  return options;
}

class C10dStore : public Store {
 public:
  explicit C10dStore(const StoreAddress& address)
      : store_(c10::make_intrusive<c10d::TCPStore>(address.host, options_for(address))) {}

  void set(const std::string& key, const std::string& value) override {
    without_backtrace([&] { store_->set(key, value); });
  }

  // c10d's own `get` waits for the key.
  std::string get(const std::string& key) override {
    return without_backtrace([&] { return store_->compareSet(key, std::string(), std::string()); });
  }

 private:
  c10::intrusive_ptr<c10d::Store> store_;
};

}  // namespace
}  // namespace regraft

regraft::Store* regraft_open_store(const regraft::StoreAddress& address) {
  // c10d logs a stack trace for each retry. What matters is thrown too.
  FLAGS_caffe2_log_level = 3;
  return regraft::without_backtrace([&] { return new regraft::C10dStore(address); });
}
