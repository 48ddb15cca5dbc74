
#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "engine/core/text.h"
#include "engine/storage/storage.h"
#include "rules/sources/sources.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// The paths in a folder that a shell's pattern matches, relative to it and in natural order.
std::vector<std::string> glob_in(const Location& folder, const Path& pattern) {
  std::vector<std::string> found = {""};
  for (const Path& part : pattern.lexically_normal()) {
    for (const Path outer : std::exchange(found, {})) {
      // A plain name needs no listing, which a folder may not permit.
      if (part.string().find_first_of("*?[\\") == std::string::npos) {
        if ((folder / outer / part).exists()) found.push_back(outer / part);
        continue;
      }
      for (const std::string& name : (folder / outer).list_names()) {
        if (fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) == 0) found.push_back(outer / name);
      }
    }
  }
  std::ranges::sort(found, natural_less);
  return found;
}

std::vector<Location> find_one(const Location& folder, const std::string& pattern, const Args& keys,
                               const CheckpointLoader& loader) {
  const Location exact = folder / path_inside(pattern, keys.span("find"));
  if (loader.holds(exact)) return {exact};
  const std::vector<std::string> all = glob_in(folder, pattern);
  const int64_t last = keys.has("last") ? keys.integer("last") : std::ssize(all);
  if (keys.has("last") && last < 1) reject_recipe("last must be 1 or more", "", keys.span("last"));
  std::vector<Location> found;
  for (const std::string& name : std::span(all).last(std::min(last, std::ssize(all)))) {
    found.push_back(folder / name);
  }
  return found;
}

[[noreturn]] void fail_not_found(const Location& folder, const std::vector<std::string>& tried,
                                 const Span& span) {
  const Path near = tried.empty() ? Path() : Path(tried.front()).parent_path();
  const std::vector<std::string> present = glob_in(folder, near / "*");
  throw FatalError(Code::bad_input,
                   fmt::format("{} has no {}", folder.string(),
                               tried.empty() ? "file to find" : list_text(tried)),
                   present.empty() ? "check the folder, and `find` in the recipe"
                                   : "it has " + list_text(present),
                   span);
}

}  // namespace

Path path_inside(const std::string& path, const Span& span) {
  if (!stays_inside(path)) {
    reject(fmt::format("the path {} leads outside its folder", path),
           "give a relative path with no ..", span, Code::bad_input);
  }
  return Path(path).lexically_normal();
}

std::vector<Location> find_checkpoints(const Location& given, const Args& keys,
                                       const CheckpointLoader& loader) {
  const Argument* find = keys.arguments().find("find");
  if (!find) return {given};
  const Location folder = loader.as_folder(given);
  if (!folder.is_folder()) return {given};
  std::vector<std::string> tried;
  for (const Template& choice : find->templates) {
    std::vector<Location> found;
    std::vector<std::string> absent;
    for (const std::string& pattern : at(find->span, [&] { return choice.texts(keys.scope()); })) {
      const std::vector<Location> paths = find_one(folder, pattern, keys, loader);
      if (paths.empty()) absent.push_back(pattern);
      found.insert(found.end(), paths.begin(), paths.end());
    }
    if (!found.empty() && !absent.empty()) fail_not_found(folder, absent, find->span);
    if (!found.empty()) return found;
    tried.insert(tried.end(), absent.begin(), absent.end());
  }
  if (keys.value("absent") != "initialize") fail_not_found(folder, tried, find->span);
  return {};
}

size_t expected_file_count(const Args& keys) {
  constexpr int64_t kMaxFiles = 4096;
  const Argument* find = keys.arguments().find("find");
  if (!find || !keys.has("combine")) return 1;
  const int64_t named = std::ssize(find->templates.front().texts(keys.scope()));
  return std::clamp<int64_t>(keys.has("last") ? keys.integer("last") : named, 1, kMaxFiles);
}

}  // namespace regraft
