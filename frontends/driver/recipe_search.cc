#include "frontends/driver/recipe_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/core/yaml.h"

namespace regraft {
namespace {

// For a file that does not parse, and so has no keys to ask about.
bool has_top_level_line(std::string_view text, std::string_view key) {
  const std::vector<std::string> lines = split(text, '\n');
  size_t top = std::string::npos;
  for (const std::string& line : lines) {
    const size_t start = line.find_first_not_of(" \t\"'{\xef\xbb\xbf");
    if (start == std::string::npos || line[start] == '#' || line[start] == '-') continue;
    top = std::min(top, start);
    if (start > top + 1 || !std::string_view(line).substr(start).starts_with(key)) continue;
    const size_t after = line.find_first_not_of(" \"'\r", start + key.size());
    if (after == std::string::npos || line[after] == ':') return true;
  }
  return false;
}

bool holds_recipe(const Path& path) {
  const std::shared_ptr<InputFile> file = open_input(path);
  if (file->size_bytes() > kMaxTextBytes) return false;
  std::string text = file->read_string(0, file->size_bytes());
  try {
    text = decode_text(text, path.string());
    if (text.find("rules") == std::string::npos) return false;
    const Yaml root = parse_yaml(std::make_shared<TextFile>(TextFile{{}, text}), Code::bad_input);
    return root.find("version") != nullptr && root.find("rules") != nullptr;
  } catch (const BadInput&) {
    return has_top_level_line(text, "version") && has_top_level_line(text, "rules");
  }
}

bool is_recipe_file(const Path& path, bool named_by_user) {
  const std::string name = lower_case(path.filename().string());
  if (name == "migrate.yaml") return true;  // Even with a key misspelt.
  const bool is_yaml = name.ends_with(".yaml") || name.ends_with(".yml");
  return (is_yaml || (named_by_user && name.ends_with(".json"))) && holds_recipe(path);
}

void search_folder(const Path& folder, std::vector<Path>& found) {
  bool holds_some = false;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const Path path = entry.path().lexically_normal();
    std::error_code broken_link;
    if (entry.is_directory(broken_link)) {
      if (!entry.is_symlink() && !path.filename().string().starts_with('.')) {
        search_folder(path, found);
      }
    } else if (entry.is_regular_file(broken_link) && is_recipe_file(path, false)) {
      found.push_back(path);
      holds_some = true;
    }
  }
  if (holds_some && std::filesystem::canonical(folder).filename() == "migrations") {
    found.push_back(folder);
  }
}

}  // namespace

std::vector<Path> find_recipes(std::span<const Path> paths) {
  std::vector<Path> found;
  try {
    for (const Path& path : paths) {
      if (std::filesystem::is_directory(path)) {
        search_folder(path, found);
      } else if (!std::filesystem::exists(path)) {
        throw BadInput(path.string() + " does not exist");
      } else if (is_recipe_file(path, true)) {
        found.push_back(path);
      }
    }
    std::set<Path> seen;
    std::erase_if(found, [&](const Path& path) {
      return !seen.insert(std::filesystem::absolute(path).lexically_normal()).second;
    });
  } catch (const std::filesystem::filesystem_error& error) {
    throw BadInput(
        fmt::format("cannot read {}: {}", error.path1().string(), error.code().message()));
  }
  std::ranges::sort(found, natural_less, [](const Path& path) { return path.string(); });
  return found;
}

}  // namespace regraft
