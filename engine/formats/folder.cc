#include "engine/formats/folder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_set>

#include "engine/conventions/transformers.h"
#include "engine/conventions/weight_files.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/formats.h"
#include "engine/formats/probe.h"
#include "engine/formats/writing.h"
#include "engine/storage/storage.h"

namespace regraft {
namespace {

struct SideFileSearch {
  Location folder;
  const std::function<bool(const std::string&)>& is_part;
  std::vector<SideFile> found{};
  std::vector<std::string> left_out{};

  void search(const std::string& prefix, const std::vector<FolderItem>& items) {
    for (const auto& [name, status] : items) {
      const std::string relative = prefix + name;
      // Hidden folders hold version control, download caches, and what a killed run left.
      if (status.kind == FileStatus::Kind::folder && !name.starts_with('.')) {
        const std::vector<FolderItem> inner = (folder / relative).list();
        const auto is_weights = [](const FolderItem& item) {
          return may_hold_weights(item.name) || is_exported_model(item.name);
        };
        if (status.is_link || std::ranges::any_of(inner, is_weights)) {
          left_out.push_back(relative + "/");
        } else {
          search(relative + "/", inner);
        }
      }
      if (status.kind != FileStatus::Kind::file || is_part(relative) || is_copy_of_weights(name) ||
          is_exported_model(name)) {
        continue;
      }
      if (may_hold_weights(name)) {
        left_out.push_back(relative);
      } else {
        found.push_back({.name = relative, .path = folder / relative});
      }
    }
  }
};

// A file that would be copied onto itself, as in a migration in place.
bool is_in_place(const Location& file, const Location& destination) {
  return file.filename() == destination.filename() &&
         file.parent_path().real_location() == destination.parent_path().real_location();
}

}  // namespace

std::shared_ptr<InputFile> open_named_file(const Location& index, std::string_view name) {
  if (!stays_inside(name)) {
    throw BadInput(fmt::format("{} names {}, which is outside its folder", index.string(), name),
                   "put the file in the folder, and name it there without `..` or a leading `/`");
  }
  const Location path = index.parent_path() / name;
  if (!path.is_file()) {
    throw BadInput(fmt::format("{} is missing, and {} needs it", path.string(), index.string()),
                   "download or copy the whole checkpoint again");
  }
  return path.open();
}

void collect_side_files(Checkpoint& checkpoint, const Location& folder,
                        const std::function<bool(const std::string&)>& is_part) {
  SideFileSearch search{.folder = folder, .is_part = is_part};
  search.search("", folder.list());
  checkpoint.side_files = std::move(search.found);
  if (!search.left_out.empty()) {
    checkpoint.format_details[kLeftOutDetail] = fmt::to_string(fmt::join(search.left_out, "\n"));
  }
}

void lay_out_side_files(const Checkpoint& output, bool look_at_disk, OutputLayout& layout) {
  std::unordered_set<std::string> taken;
  for (const FileLayout& file : layout.files) taken.insert(file.name);
  for (const SideFile& file : output.side_files) {
    const std::string name = Path(file.name).lexically_normal().string();
    if (!stays_inside(file.name) || !Path(name).has_filename() || name == ".") {
      throw BadInput(fmt::format("the side file {} is no file inside the output's folder", name));
    }
    if (!taken.insert(name).second) {
      if (name == kConfigFile && layout.is_folder) continue;  // The format has edited it.
      throw BadInput(fmt::format("the output would have two files named {}", name),
                     "give the side file another name");
    }
    if (file.content || !file.path) {
      layout.files.push_back(file_with_content(name, file.content.value_or("")));
    } else if (!look_at_disk || !is_in_place(*file.path, layout.folder / name)) {
      layout.files.push_back(
          {.name = name, .size_bytes = file.path->open()->size_bytes(), .copy_from = file.path});
    }
  }

  const auto left_out = output.format_details.find(kLeftOutDetail);
  if (!layout.is_folder || left_out == output.format_details.end()) return;
  for (const std::string& name : split(left_out->second, '\n')) {
    const bool is_there = look_at_disk && (layout.folder / name).exists();
    if (!is_there && !taken.contains(name)) layout.not_stored.push_back("other weights in " + name);
  }
}

}  // namespace regraft
