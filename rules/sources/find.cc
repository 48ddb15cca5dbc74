#include "rules/sources/find.h"

#include <fmt/format.h>
#include <glob.h>

#include <algorithm>

#include "engine/core/text.h"
#include "engine/storage/folders.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

std::vector<std::string> glob_in(const Path& folder, const std::string& pattern) {
  std::string whole;
  for (const char c : (folder / "").string()) {
    if (std::string_view("*?[\\").find(c) != std::string_view::npos) whole += '\\';
    whole += c;
  }
  glob_t found{};
  std::vector<std::string> paths;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only with GLOB_TILDE, which looks up users.
  if (glob((whole + pattern).c_str(), GLOB_NOSORT, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  globfree(&found);
  std::ranges::sort(paths, natural_less);
  return paths;
}

std::vector<Path> find_one(const Path& folder, const std::string& pattern, const Args& keys,
                           const CheckpointLoader& loader) {
  const Path exact = folder / path_inside(pattern, keys.span("find"));
  if (loader.holds(exact)) return {exact};
  const std::vector<std::string> all = glob_in(folder, pattern);
  const int64_t last = keys.has("last") ? keys.integer("last") : std::ssize(all);
  if (keys.has("last") && last < 1) reject_recipe("last must be 1 or more", "", keys.span("last"));
  return {all.end() - std::min(last, std::ssize(all)), all.end()};
}

[[noreturn]] void reject_not_found(const Path& folder, const std::vector<std::string>& tried,
                                   const Span& span) {
  const Path near = tried.empty() ? Path() : Path(tried.front()).parent_path();
  std::vector<std::string> present = glob_in(folder, near / "*");
  for (std::string& path : present) path = near / Path(path).filename();
  reject(fmt::format("{} has no {}", folder.string(),
                     tried.empty() ? "file to find" : list_text(tried)),
         present.empty() ? "check the folder, and `find` in the recipe"
                         : "it has " + list_text(present),
         span, Code::bad_input);
}

}  // namespace

Path path_inside(const std::string& path, const Span& span) {
  if (!stays_inside(path)) {
    reject(fmt::format("the path {} leads outside its folder", path),
           "give a relative path with no ..", span, Code::bad_input);
  }
  return Path(path).lexically_normal();
}

std::vector<Path> find_checkpoints(const Path& given, const Args& keys,
                                   const CheckpointLoader& loader) {
  const Argument* find = keys.arguments().find("find");
  std::error_code ignored;
  if (!find || !std::filesystem::is_directory(given, ignored)) return {given};
  std::vector<std::string> tried;
  for (const Template& choice : find->templates) {
    std::vector<Path> found;
    std::vector<std::string> absent;
    for (const std::string& pattern : at(find->span, [&] { return choice.texts(keys.scope()); })) {
      const std::vector<Path> paths = find_one(given, pattern, keys, loader);
      if (paths.empty()) absent.push_back(pattern);
      found.insert(found.end(), paths.begin(), paths.end());
    }
    if (!found.empty() && !absent.empty()) reject_not_found(given, absent, find->span);
    if (!found.empty()) return found;
    tried.insert(tried.end(), absent.begin(), absent.end());
  }
  if (keys.value("absent") != "initialize") reject_not_found(given, tried, find->span);
  return {};
}

size_t expected_file_count(const Args& keys) {
  constexpr int64_t kMostFiles = 4096;
  const Argument* find = keys.arguments().find("find");
  if (!find || !keys.has("combine")) return 1;
  const int64_t named = std::ssize(find->templates.front().texts(keys.scope()));
  return std::clamp<int64_t>(keys.has("last") ? keys.integer("last") : named, 1, kMostFiles);
}

}  // namespace regraft
