#include "engine/execute/backend_module.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <cstdlib>
#include <optional>

#include "engine/core/errors.h"
#include "engine/io/folders.h"

namespace regraft {
namespace {

constexpr const char* kModuleName = "libregraft_backend.so";
constexpr const char* kTorchName = "libtorch_cpu.so";

// Of the executable or shared library that holds this code.
Path own_folder() {
  Dl_info info{};
  link_map* map = nullptr;
  dladdr1(kModuleName, &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP);
  const bool in_library = map != nullptr && map->l_name[0] != '\0';
  std::error_code ignored;
  return canonical(Path(in_library ? map->l_name : "/proc/self/exe"), ignored).parent_path();
}

std::optional<Path> look_for_module(const char* name) {
  const Path folder = own_folder();
  for (const char* place : {".", "../lib/regraft", "../lib64/regraft"}) {
    if (name_exists(folder / place / name)) return folder / place / name;
  }
  return std::nullopt;
}

Path find_module() {
  if (const std::optional<Path> path = look_for_module(kModuleName)) return *path;
  throw BadInput(
      fmt::format("this recipe's arithmetic needs {}, which is not in {} or beside it in "
                  "lib/regraft",
                  kModuleName, own_folder().string()),
      "build or install Regraft again");
}

[[noreturn]] void refuse_torch(const std::string& cause) {
  throw BadInput(
      fmt::format("this recipe's arithmetic needs LibTorch 2.10 or later, which did not load: {}",
                  cause),
      "run `pip install torch`, or set REGRAFT_LIBTORCH to the folder that holds libtorch_cpu.so");
}

// The whole search for LibTorch: the one already in the process, else the one that the user names,
// else whichever the dynamic loader finds for the module.
void load_chosen_torch() {
  if (dlopen(kTorchName, RTLD_LAZY | RTLD_NOLOAD) != nullptr) return;
  const char* folder = std::getenv("REGRAFT_LIBTORCH");
  if (folder == nullptr || *folder == '\0') return;
  if (dlopen((Path(folder) / kTorchName).c_str(), RTLD_LAZY) == nullptr) refuse_torch(dlerror());
}

void load_torch_cuda(void* module) {
  Dl_info torch{};
  if (dladdr(dlsym(module, "torch_call_dispatcher"), &torch) == 0) return;
  dlopen(Path(torch.dli_fname).replace_filename("libtorch_cuda.so").c_str(),
         RTLD_LAZY | RTLD_GLOBAL);
}

}  // namespace

Backend& load_backend(bool with_cuda) {
  const Path path = find_module();
  load_chosen_torch();
  // Binding at once turns a LibTorch that is too old into an error here.
  void* module = dlopen(path.c_str(), RTLD_NOW);
  if (module == nullptr) refuse_torch(dlerror());
  if (with_cuda) load_torch_cuda(module);
  auto* entry = reinterpret_cast<decltype(&regraft_backend)>(dlsym(module, "regraft_backend"));
  if (entry == nullptr) refuse_torch(dlerror());
  return *entry();
}

void* try_load_module(const char* name) {
  const std::optional<Path> path = look_for_module(name);
  if (!path) return nullptr;
  load_chosen_torch();
  return dlopen(path->c_str(), RTLD_NOW);
}

bool is_backend_loaded() { return dlopen(kTorchName, RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

int cuda_device_count() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr) return 0;
  auto* start = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  auto* get_count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  int count = 0;
  if (start == nullptr || get_count == nullptr || start(0) != 0 || get_count(&count) != 0) return 0;
  return count;
}

}  // namespace regraft
