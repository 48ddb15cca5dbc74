#include "engine/platform/process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace regraft {
namespace {

// This runs between fork and exec, so it must not allocate.
[[noreturn]] void exec_child(char* const* argv, int channel, int inherited) {
  platform::die_with_parent();
  // Ctrl-C reaches the whole process group, but the parent needs the child while it cleans up.
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_IGN);
  ::dup2(channel, STDIN_FILENO);
  ::fcntl(STDIN_FILENO, F_SETFD, 0);
  if (inherited >= 0) ::fcntl(inherited, F_SETFD, 0);
  ::execvp(argv[0], argv);
  ::_exit(127);
}

}  // namespace

std::string environment_variable(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? "" : text;
}

std::string find_python() {
  if (std::string named = environment_variable("REGRAFT_PYTHON"); !named.empty()) return named;
  const Path beside = platform::current_binary_path().replace_filename("python3");
  return ::access(beside.c_str(), X_OK) == 0 ? beside.string() : "python3";
}

std::optional<Path> find_own_file(std::string_view name) {
  const Path folder = platform::current_binary_path().parent_path();
  for (const char* place : {".", "../lib/regraft"}) {
    const Path path = folder / place / name;
    if (::access(path.c_str(), F_OK) == 0) return path.lexically_normal();
  }
  return std::nullopt;
}

void* load_library(std::string_view own_module, const char* system_name) {
  return ::dlopen(find_own_file(own_module).value_or(system_name).c_str(), RTLD_NOW);
}

std::optional<std::string> output_of(std::vector<std::string> command) {
  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();
  std::array<int, 2> ends{-1, -1};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return std::nullopt;
  const pid_t child = ::fork();
  if (child == 0) {
    ::dup2(ends[1], STDOUT_FILENO);
    exec_child(argv.data(), ends[1], -1);
  }
  ::close(ends[1]);
  std::string output;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = ::read(ends[0], buffer.data(), buffer.size())) > 0;)
    output.append(buffer.data(), count);
  ::close(ends[0]);
  int status = -1;
  if (child > 0) ::waitpid(child, &status, 0);
  return status == 0 ? std::optional(std::move(output)) : std::nullopt;
}

ChildProcess::ChildProcess(std::vector<std::string> command, int inherited) {
  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();
  std::array<int, 2> ends{-1, -1};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0) child_ = ::fork();
  if (child_ == 0) exec_child(argv.data(), ends[1], inherited);
  const int error = errno;
  channel_ = ends[0];
  ::close(ends[1]);
  if (inherited >= 0) ::close(inherited);
  if (child_ > 0) return;
  ::close(channel_);
  throw std::system_error(error, std::generic_category(), "cannot start " + command[0]);
}

ChildProcess::~ChildProcess() {
  ::kill(child_, SIGKILL);
  ::waitpid(child_, nullptr, 0);
  ::close(channel_);
}

std::optional<std::string> ChildProcess::request(std::string_view text) const {
  std::string answer;
  std::array<char, 4096> buffer{};
  while (!answer.ends_with('\n')) {
    const ssize_t count = text.empty() ? ::recv(channel_, buffer.data(), buffer.size(), 0)
                                       : ::send(channel_, text.data(), text.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return std::nullopt;
    if (text.empty()) answer.append(buffer.data(), count);
    if (!text.empty()) text.remove_prefix(count);
  }
  answer.pop_back();
  return answer;
}

}  // namespace regraft
