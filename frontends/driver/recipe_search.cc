

#include <algorithm>
#include <set>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/core/yaml.h"
#include "frontends/driver/recipe_files.h"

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

bool holds_recipe(const Location& path) {
  const std::shared_ptr<InputFile> file = path.open();
  if (file->size_bytes() > kMaxTextBytes) return false;
  std::string text = file->read_all();
  try {
    text = decode_text(text, path.string());
    if (text.find("rules") == std::string::npos) return false;
    const Yaml root = parse_yaml(std::make_shared<TextFile>(TextFile{{}, text}), Code::bad_input);
    return root.find("version") != nullptr && root.find("rules") != nullptr;
  } catch (const BadInput&) {
    return has_top_level_line(text, "version") && has_top_level_line(text, "rules");
  }
}

bool may_be_step(const Location& path) {
  try {
    return is_step(path);
  } catch (const FatalError&) {
    return true;
  }
}

bool is_recipe_file(const Location& path, bool named_by_user, const Location& chain) {
  if (is_chain_folder(path.parent_path(), chain) && may_be_step(path)) return true;
  const std::string name = lower_case(path.filename());
  if (name == "migrate.yaml") return true;  // Even with a key misspelt.
  const bool is_yaml = name.ends_with(".yaml") || name.ends_with(".yml");
  return (is_yaml || (named_by_user && name.ends_with(".json"))) && holds_recipe(path);
}

void search_folder(const Location& folder, const Location& chain, std::vector<Location>& found) {
  bool holds_some = false;
  for (const auto& [name, status] : folder.storage().list(folder.path())) {
    const Location path = (folder / name).lexically_normal();
    if (status.kind == FileStatus::Kind::folder) {
      if (!status.is_link && !name.starts_with('.')) search_folder(path, chain, found);
    } else if (status.kind == FileStatus::Kind::file && is_recipe_file(path, false, chain)) {
      found.push_back(path);
      holds_some = true;
    }
  }
  if (holds_some && is_chain_folder(folder, chain)) found.push_back(folder);
}

}  // namespace

bool is_chain_folder(const Location& folder, const Location& chain) {
  const Path real = folder.real_location().path();
  return real.filename() == kChainFolder || real == chain.real_location().path();
}

std::vector<Location> find_recipes(std::span<const Location> paths, const Location& chain) {
  std::vector<Location> found;
  for (const Location& path : paths) {
    if (path.is_folder()) {
      search_folder(path, chain, found);
    } else if (path.status().kind == FileStatus::Kind::absent) {
      path.open();  // This throws, with the system's reason.
    } else if (is_recipe_file(path, true, chain)) {
      found.push_back(path);
    }
  }
  std::set<std::string> seen;
  std::erase_if(
      found, [&](const Location& path) { return !seen.insert(path.absolute().string()).second; });
  std::ranges::sort(found, natural_less, &Location::string);
  return found;
}

}  // namespace regraft
