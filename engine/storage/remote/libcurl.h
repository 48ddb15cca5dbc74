#pragma once

#include <curl/curl.h>

#include <string>

namespace regraft {

// libcurl is loaded on first use, since it and its TLS library would double a local run's start.
struct Libcurl {
#define REGRAFT_CURL_FUNCTIONS(F) \
  F(global_init)                  \
  F(version_info)                 \
  F(easy_init)                    \
  F(easy_cleanup)                 \
  F(easy_reset)                   \
  F(easy_setopt)                  \
  F(easy_perform)                 \
  F(easy_strerror)                \
  F(slist_append) F(slist_free_all) F(url) F(url_cleanup) F(url_set) F(url_get) F(free)
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name.
#define REGRAFT_CURL_MEMBER(name) decltype(&curl_##name) name = nullptr;
  REGRAFT_CURL_FUNCTIONS(REGRAFT_CURL_MEMBER)
};

// Throws BadInput if the library is not installed.
const Libcurl& libcurl();
// The system's file of trusted certificates, for a wheel's libcurl, which would look where it was
// built. Empty for any other libcurl.
const std::string& default_certificates();

}  // namespace regraft
