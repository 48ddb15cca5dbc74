#include "engine/ranks/python_store.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "engine/storage/folders.h"

namespace regraft {
namespace {

// Talks over its standard input: "KEY\n" gets, "KEY VALUE\n" sets. An answer is "+VALUE\n" or
// "-ERROR\n". The first answer tells whether the store was reached.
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

std::string find_python() {
  const char* named = std::getenv("REGRAFT_PYTHON");
  if (named != nullptr && *named != '\0') return named;
  std::error_code ignored;
  const Path beside = read_symlink(Path("/proc/self/exe"), ignored).replace_filename("python3");
  return name_exists(beside) ? beside.string() : "python3";
}

// Between fork and exec, so it allocates nothing.
[[noreturn]] void become_helper(char* const* words, int channel, int listener) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A signal to the whole group must leave the rank time to tell the others.
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_IGN);
  ::dup2(channel, STDIN_FILENO);
  ::fcntl(STDIN_FILENO, F_SETFD, 0);
  if (listener >= 0) ::fcntl(listener, F_SETFD, 0);
  ::execvp(words[0], words);
  ::_exit(127);
}

class PythonStore : public Store {
 public:
  explicit PythonStore(const StoreAddress& address) : python_(find_python()) {
    std::vector<std::string> texts{python_,
                                   "-c",
                                   kStoreScript,
                                   address.host,
                                   std::to_string(address.port),
                                   address.serves ? "1" : "0",
                                   std::to_string(address.listener),
                                   std::to_string(address.timeout.count())};
    std::vector<char*> words(texts.size() + 1);
    for (size_t i = 0; i < texts.size(); ++i) words[i] = texts[i].data();
    std::array<int, 2> ends{-1, -1};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0) child_ = ::fork();
    if (child_ == 0) become_helper(words.data(), ends[1], address.listener);
    const int error = errno;
    channel_ = ends[0];
    ::close(ends[1]);
    if (address.listener >= 0) ::close(address.listener);
    if (child_ > 0) return;
    ::close(channel_);
    throw std::system_error(error, std::generic_category(), "cannot start " + python_);
  }
  PythonStore(const PythonStore&) = delete;
  PythonStore& operator=(const PythonStore&) = delete;
  ~PythonStore() override {
    ::kill(child_, SIGKILL);
    ::waitpid(child_, nullptr, 0);
    ::close(channel_);
  }

  void set(const std::string& key, const std::string& value) override {
    ask(fmt::format("{} {}\n", key, value));
  }
  std::string get(const std::string& key) override { return ask(key + '\n'); }

  std::string ask(std::string_view line) {
    while (!line.empty()) {
      const ssize_t count = ::send(channel_, line.data(), line.size(), MSG_NOSIGNAL);
      if (went_through(count)) line.remove_prefix(count);
    }
    std::string answer;
    std::array<char, 4096> buffer{};
    while (!answer.ends_with('\n')) {
      const ssize_t count = ::recv(channel_, buffer.data(), buffer.size(), 0);
      if (went_through(count)) answer.append(buffer.data(), count);
    }
    answer.pop_back();
    if (!answer.starts_with('+')) {
      throw std::runtime_error(fmt::format("{}: {}", python_, answer.erase(0, 1)));
    }
    return answer.erase(0, 1);
  }

 private:
  bool went_through(ssize_t count) const {
    if (count > 0 || (count < 0 && errno == EINTR)) return count > 0;
    throw std::runtime_error(fmt::format(
        "{} did not start, or has died; set REGRAFT_PYTHON to a Python with torch", python_));
  }

  std::string python_;
  pid_t child_ = -1;
  int channel_ = -1;
};

}  // namespace

std::unique_ptr<Store> open_python_store(const StoreAddress& address) {
  auto store = std::make_unique<PythonStore>(address);
  store->ask("");
  return store;
}

}  // namespace regraft
