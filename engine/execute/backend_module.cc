#include "engine/execute/backend_module.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/platform/process.h"
#include "engine/storage/storage.h"

namespace regraft {
namespace {

constexpr const char* kModuleName = "libregraft_backend.so";
constexpr const char* kTorchName = "libtorch_cpu.so";

Path own_folder() { return platform::current_binary_path().parent_path(); }

Path find_module() {
  if (const std::optional<Path> path = find_own_file(kModuleName)) return *path;
  throw BadInput(
      fmt::format("this recipe's arithmetic needs {}, which is not in {} or beside it in "
                  "lib/regraft",
                  kModuleName, own_folder().string()),
      "build or install Regraft again");
}

[[noreturn]] void throw_torch_unavailable(const std::string& cause) {
  throw BadInput(
      fmt::format("this recipe's arithmetic needs LibTorch 2.10 or later, but {}", cause),
      "run `pip install --upgrade torch`, or set REGRAFT_LIBTORCH to the folder that holds "
      "libtorch_cpu.so");
}

std::string loader_error() {
  const char* text = dlerror();
  return fmt::format("it did not load: {}", text == nullptr ? "for no known reason" : text);
}

// Finds LibTorch in the `torch` package of the Python environment at `prefix`.
std::optional<Path> torch_under(const Path& prefix) {
  std::vector<std::string> packages = {prefix};  // It may be a folder of packages itself.
  for (const FolderItem& item : Location(prefix / "lib").list()) {
    if (!item.name.starts_with("python3")) continue;
    for (const char* name : {"site-packages", "dist-packages"}) {
      packages.push_back(prefix / "lib" / item.name / name);
    }
  }
  std::sort(packages.rbegin(), packages.rend(), natural_less);  // The newest Python first.
  for (const std::string& folder : packages) {
    Path library = Path(folder) / "torch/lib" / kTorchName;
    if (Location(library).is_file()) return library;
  }
  return std::nullopt;
}

// The environments of the Pythons on $PATH, and then the user's ~/.local.
std::vector<Path> python_prefixes() {
  std::vector<Path> prefixes;
  for (const Path folder : split(environment_variable("PATH"), ':')) {
    if (folder.is_absolute() && Location(folder / "python3").is_file()) {
      prefixes.push_back(folder / "..");
    }
  }
  const Path home = environment_variable("HOME");
  if (home.is_absolute()) prefixes.push_back(home / ".local");
  return prefixes;
}

Path cuda_library_of(Path library) { return library.replace_filename("libtorch_cuda.so"); }

void load_torch(const Path& library) {
  // conda's `torch` holds a link to a library that finds what it needs only from its real place.
  for (const Location& place : {Location(library), Location(library).real_location()}) {
    if (dlopen(place.string().c_str(), RTLD_LAZY) != nullptr) return;
  }
  throw_torch_unavailable(loader_error());
}

void load_named_torch() {
  const Path named = environment_variable("REGRAFT_LIBTORCH");
  if (!is_backend_loaded() && !named.empty()) load_torch(named / kTorchName);
}

bool load_first_torch(const std::vector<Path>& prefixes, bool with_cuda) {
  return std::ranges::any_of(prefixes, [&](const Path& prefix) {
    const std::optional<Path> library = torch_under(prefix);
    if (!library || (with_cuda && !Location(cuda_library_of(*library)).is_file())) return false;
    load_torch(*library);
    return true;
  });
}

// Looks for LibTorch in this order: already in the process, in $REGRAFT_LIBTORCH, in the
// environment that Regraft is installed in, wherever the dynamic loader finds it, and in the
// environment of a Python on $PATH. For a GPU, a build with CUDA outranks those without.
void* open_module(const Path& path, bool with_cuda) {
  load_named_torch();
  const Path folder = path.parent_path();
  // PREFIX/lib/regraft, or the Python package.
  const Path above = folder.parent_path();
  std::vector<Path> own;
  if (folder.filename() == "regraft")
    own = {above.filename() == "lib" ? above.parent_path() : above};
  for (const std::vector<Path>& prefixes : {own, python_prefixes()}) {
    if (with_cuda && !is_backend_loaded()) load_first_torch(prefixes, true);
  }
  if (!is_backend_loaded()) load_first_torch(own, false);
  // With RTLD_NOW, a LibTorch that is too old fails here and not in the middle of a run.
  if (void* module = dlopen(path.c_str(), RTLD_NOW)) return module;
  std::string cause = loader_error();
  if (!is_backend_loaded() && load_first_torch(python_prefixes(), false)) {
    if (void* module = dlopen(path.c_str(), RTLD_NOW)) return module;
    cause = loader_error();
  }
  void* torch = dlopen(kTorchName, RTLD_LAZY | RTLD_NOLOAD);
  if (torch != nullptr && dlsym(torch, "torch_call_dispatcher") == nullptr) {
    cause = platform::library_path(torch).value_or(kTorchName).string() + " is older";
  }
  throw_torch_unavailable(cause);
}

void load_torch_cuda(void* module) {
  Dl_info torch{};
  if (dladdr(dlsym(module, "torch_call_dispatcher"), &torch) == 0)
    throw_torch_unavailable(loader_error());
  const Path library = cuda_library_of(torch.dli_fname);
  if (!Location(library).is_file()) {
    throw BadInput(
        fmt::format("the LibTorch in {} was built without CUDA", library.parent_path().string()));
  }
  if (dlopen(library.c_str(), RTLD_LAZY | RTLD_GLOBAL) == nullptr)
    throw BadInput(fmt::format("{} is there, but {}", library.string(), loader_error()));
}

void* nvidia_driver() { return dlopen("libcuda.so.1", RTLD_LAZY); }

}  // namespace

Backend& load_backend(bool with_cuda) {
  void* module = open_module(find_module(), with_cuda);
  if (with_cuda) load_torch_cuda(module);
  auto* entry = reinterpret_cast<decltype(&regraft_backend)>(dlsym(module, "regraft_backend"));
  if (entry == nullptr) throw_torch_unavailable(loader_error());
  return *entry();
}

void* try_load_module(const char* name) {
  const std::optional<Path> path = find_own_file(name);
  if (!path) return nullptr;
  load_named_torch();
  return dlopen(path->c_str(), RTLD_NOW);
}

bool is_backend_loaded() { return dlopen(kTorchName, RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

bool has_nvidia_driver() { return nvidia_driver() != nullptr; }

int cuda_device_count() {
  void* driver = nvidia_driver();
  if (driver == nullptr) return 0;
  auto* start = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  auto* get_count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  int count = 0;
  if (start == nullptr || get_count == nullptr || start(0) != 0 || get_count(&count) != 0) return 0;
  return count;
}

}  // namespace regraft
