#include "engine/storage/remote/libcurl.h"

#include <dlfcn.h>

#include "engine/core/errors.h"

namespace regraft {

const Libcurl& libcurl() {
  static const Libcurl loaded = [] {
    void* library = dlopen("libcurl.so.4", RTLD_NOW);
    Libcurl curl;
    bool is_whole = library != nullptr;
#define REGRAFT_CURL_LOAD(name)                                                     \
  curl.name = reinterpret_cast<decltype(curl.name)>(dlsym(library, "curl_" #name)); \
  is_whole = is_whole && curl.name != nullptr;
    REGRAFT_CURL_FUNCTIONS(REGRAFT_CURL_LOAD)
    if (!is_whole || curl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
      throw BadInput(
          "the hub, S3 and URLs need libcurl 7.88 or later, which did not load",
          "install it: the package is libcurl4 on Debian and Ubuntu, and libcurl in conda");
    }
    return curl;
  }();
  return loaded;
}

}  // namespace regraft
