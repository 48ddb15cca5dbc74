// The `migrate` and `regraft` commands of a wheel. They start the program inside the package, which
// lies beside its libraries. pip's own launchers would start Python first.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>

int main(int /*count*/, char** arguments) {
  const std::unique_ptr<char, void (*)(void*)> own(::realpath("/proc/self/exe", nullptr),
                                                   std::free);
  std::string bin = own ? own.get() : "";
  bin.erase(bin.rfind('/') + 1);

  const std::string python = bin + "python3";
  if (::access(python.c_str(), X_OK) == 0) ::setenv("REGRAFT_PYTHON", python.c_str(), 0);
  // Where pip puts packages: in most environments, on Red Hat, on Debian, and with --target.
  for (const char* packages : {"lib/python" REGRAFT_PYTHON_VERSION "/site-packages",
                               "lib64/python" REGRAFT_PYTHON_VERSION "/site-packages",
                               "lib/python" REGRAFT_PYTHON_VERSION "/dist-packages", "."}) {
    std::string program = bin + "../" + packages + "/regraft/migrate";
    arguments[0] = program.data();
    ::execv(program.c_str(), arguments);
  }
  std::fprintf(stderr,
               "error: no `regraft` package that runs is installed beside %s\n"
               "help: install the wheel again, and link to this command instead of copying it\n",
               bin.c_str());
  return 2;
}
