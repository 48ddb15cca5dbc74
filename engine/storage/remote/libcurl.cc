#include "engine/storage/remote/libcurl.h"

#include <dlfcn.h>
#include <unistd.h>

#include "engine/core/errors.h"
#include "engine/platform/process.h"

namespace regraft {
namespace {

constexpr const char* kCarryingModule = "libregraft_curl.so";

}  // namespace

const Libcurl& libcurl() {
  static const Libcurl loaded = [] {
    void* library = load_library(kCarryingModule, "libcurl.so.4");
    Libcurl curl;
    bool is_whole = library != nullptr;
#define REGRAFT_CURL_LOAD(name)                                                     \
  curl.name = reinterpret_cast<decltype(curl.name)>(dlsym(library, "curl_" #name)); \
  is_whole = is_whole && curl.name != nullptr;
    REGRAFT_CURL_FUNCTIONS(REGRAFT_CURL_LOAD)
    // An older one would ignore the options that sign a request, or sign it wrongly.
    is_whole = is_whole && curl.version_info(CURLVERSION_NOW)->version_num >= 0x075800;
    if (!is_whole || curl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
      throw BadInput(
          "the hub, S3 and URLs need libcurl 7.88 or later, which did not load",
          "install it: the package is libcurl4 on Debian and Ubuntu, and libcurl in conda");
    }
    return curl;
  }();
  return loaded;
}

const std::string& default_certificates() {
  static const std::string found = []() -> std::string {
    if (!find_own_file(kCarryingModule)) return "";
    // Red Hat's, SUSE's, and that of most others.
    for (const char* path : {"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
      if (::access(path, R_OK) == 0) return path;
    }
    return "/etc/ssl/certs/ca-certificates.crt";
  }();
  return found;
}

}  // namespace regraft
