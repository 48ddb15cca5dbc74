// The `migrate` and `regraft` commands of a wheel. They start the program inside the package, which
// lies beside its libraries. pip's own launchers would start Python first, and the C++ runtime
// would add half a megabyte to each.

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

namespace {

using Text = std::array<char, size_t{2} * PATH_MAX>;

// The folder of the file that a path leads to. Empty if there is none.
Text real_folder_of(const char* path) {
  Text real{};
  if (::realpath(path, real.data()) == nullptr) return {};
  *std::strrchr(real.data(), '/') = '\0';
  return real;
}

// conda's LibTorch needs conda's C++ runtime, and fails to load once the system's older one has.
void preload_conda_runtime(const char* python) {
  const Text bin = real_folder_of(python);
  Text path{};
  std::snprintf(path.data(), path.size(), "%.4096s/../conda-meta/../lib/libstdc++.so.6",
                bin.data());
  // The loader would cut the path at a space or a colon.
  if (::access(path.data(), R_OK) == 0 && std::strpbrk(path.data(), " :") == nullptr)
    ::setenv("LD_PRELOAD", path.data(), 0);
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const Text bin = real_folder_of("/proc/self/exe");
  Text path{};
  std::snprintf(path.data(), path.size(), "%.4096s/python3", bin.data());
  if (::access(path.data(), X_OK) == 0) {
    ::setenv("REGRAFT_PYTHON", path.data(), 0);
    preload_conda_runtime(path.data());
  }
  // Where pip puts packages: in most environments, on Red Hat, on Debian, and with --target.
  for (const char* packages : {"lib/python" REGRAFT_PYTHON_VERSION "/site-packages",
                               "lib64/python" REGRAFT_PYTHON_VERSION "/site-packages",
                               "lib/python" REGRAFT_PYTHON_VERSION "/dist-packages", "."}) {
    std::snprintf(path.data(), path.size(), "%.4096s/../%s/regraft/migrate", bin.data(), packages);
    arguments[0] = path.data();
    ::execv(path.data(), arguments);
  }
  std::fprintf(stderr,
               "error: no `regraft` package that runs is installed beside %s\n"
               "help: install the wheel again, and link to this command instead of copying it\n",
               bin.data());
  return 2;
}
