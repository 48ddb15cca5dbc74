#include "engine/ranks/stores.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "engine/execute/backend_module.h"
#include "engine/ranks/python_store.h"

namespace regraft {
namespace {

// c10d listens on every interface, and asks for no password. A job that meets on the loopback
// address needs no other, so it gets a socket that is bound to that alone. Otherwise -1.
int loopback_listener(const std::string& host, uint16_t port) {
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  const char* digits = host == "localhost" ? "127.0.0.1" : host.c_str();
  if (::inet_pton(AF_INET, digits, &address.sin_addr) != 1 ||
      ntohl(address.sin_addr.s_addr) >> 24 != IN_LOOPBACKNET) {
    return -1;
  }
  const int listener = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int yes = 1;
  if (listener >= 0 && ::setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) == 0 &&
      ::bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) {
    return listener;
  }
  const int error = errno;
  if (listener >= 0) ::close(listener);
  throw std::system_error(error, std::generic_category(), "cannot listen");
}

}  // namespace

Connect store_of(const Launch& launch, std::chrono::milliseconds timeout) {
  void* module = try_load_module("libregraft_store.so");
  auto* entry = reinterpret_cast<decltype(&regraft_open_store)>(
      module == nullptr ? nullptr : dlsym(module, "regraft_open_store"));
  return [=] {
    StoreAddress address{.host = launch.host,
                         .port = launch.port,
                         .serves = launch.rank == 0 && !launch.launcher_serves,
                         .timeout = timeout};
    if (address.serves) address.listener = loopback_listener(address.host, address.port);
    return entry == nullptr ? open_python_store(address) : std::unique_ptr<Store>(entry(address));
  };
}

}  // namespace regraft
