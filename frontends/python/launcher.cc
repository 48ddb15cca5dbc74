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

int main(int /*count*/, char** arguments) {
  std::array<char, PATH_MAX> bin{};
  std::array<char, size_t{2} * PATH_MAX> path{};
  if (::realpath("/proc/self/exe", bin.data()) == nullptr) {
    std::perror("error: cannot read /proc/self/exe");
    return 3;
  }
  *std::strrchr(bin.data(), '/') = '\0';

  std::snprintf(path.data(), path.size(), "%s/python3", bin.data());
  if (::access(path.data(), X_OK) == 0) ::setenv("REGRAFT_PYTHON", path.data(), 0);
  // Where pip puts packages: in most environments, on Red Hat, on Debian, and with --target.
  for (const char* packages : {"lib/python" REGRAFT_PYTHON_VERSION "/site-packages",
                               "lib64/python" REGRAFT_PYTHON_VERSION "/site-packages",
                               "lib/python" REGRAFT_PYTHON_VERSION "/dist-packages", "."}) {
    std::snprintf(path.data(), path.size(), "%s/../%s/regraft/migrate", bin.data(), packages);
    arguments[0] = path.data();
    ::execv(path.data(), arguments);
  }
  std::fprintf(stderr,
               "error: no `regraft` package that runs is installed beside %s\n"
               "help: install the wheel again, and link to this command instead of copying it\n",
               bin.data());
  return 2;
}
