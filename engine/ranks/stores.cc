#include <arpa/inet.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "engine/execute/backend_module.h"
#include "engine/platform/process.h"
#include "engine/ranks/store_watcher.h"

namespace regraft {
namespace {

// The script talks over its standard input: "KEY\n" gets, and "KEY VALUE\n" sets. It replies
// "+VALUE\n" or "-ERROR\n". Its first reply says whether it reached the store.
constexpr const char* kStoreScript = R"(
import os, sys
sys.path[:] = filter(None, sys.path)  # Import nothing from the current folder.
import datetime
os.environ["TORCH_CPP_LOG_LEVEL"] = "FATAL"
answers = open(0, "w", buffering=1, closefd=False, errors="replace")
try:
    from torch.distributed import TCPStore
    host, (port, serves, listener, wait) = sys.argv[1], map(int, sys.argv[2:])
    store = TCPStore(host, port, is_master=bool(serves), wait_for_workers=False,
                     timeout=datetime.timedelta(milliseconds=wait),
                     master_listen_fd=listener if listener >= 0 else None)
    answers.write("+\n")
    for line in sys.stdin:
        key, sets, value = line[:-1].partition(" ")
        found = store.set(key, value) if sets else store.compare_set(key, "", "")
        answers.write("+" + (found or b"").decode() + "\n")
except Exception as error:
    hint = "; set REGRAFT_PYTHON to a Python with torch" if isinstance(error, ImportError) else ""
    answers.write("-" + str(error).partition("\n")[0] + hint + "\n")
)";

// Runs torch.distributed's TCPStore in a child process, so it works with any release of torch.
class PythonStore : public Store {
 public:
  explicit PythonStore(const StoreAddress& address)
      : child_({python_, "-c", kStoreScript, address.host, std::to_string(address.port),
                address.serves ? "1" : "0", std::to_string(address.listener),
                std::to_string(address.timeout.count())},
               address.listener) {
    request("");
  }

  void set(const std::string& key, const std::string& value) override {
    request(fmt::format("{} {}\n", key, value));
  }
  std::string get(const std::string& key) override { return request(key + '\n'); }

 private:
  std::string request(std::string_view line) const {
    const std::optional<std::string> answer = child_.request(line);
    if (!answer) {
      throw std::runtime_error(
          python_ + " did not start, or has died; set REGRAFT_PYTHON to a Python with torch");
    }
    if (answer->starts_with('+')) return answer->substr(1);
    throw std::runtime_error(fmt::format("{}: {}", python_, std::string(*answer).erase(0, 1)));
  }

  std::string python_ = find_python();
  ChildProcess child_;
};

// c10d listens on every interface, without authentication. If the job's host is a loopback address,
// this returns a socket that is bound to that address alone. Otherwise it returns -1.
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

StoreFactory store_factory(const Launch& launch, std::chrono::milliseconds timeout) {
  void* module = try_load_module("libregraft_store.so");
  auto* entry = reinterpret_cast<decltype(&regraft_open_store)>(
      module == nullptr ? nullptr : dlsym(module, "regraft_open_store"));
  return [=] {
    StoreAddress address{.host = launch.host,
                         .port = launch.port,
                         .serves = launch.rank == 0 && !launch.launcher_hosts_store,
                         .timeout = timeout};
    if (address.serves) address.listener = loopback_listener(address.host, address.port);
    return std::unique_ptr<Store>(entry == nullptr ? new PythonStore(address) : entry(address));
  };
}

}  // namespace regraft
