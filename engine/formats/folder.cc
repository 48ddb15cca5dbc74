#include "engine/formats/folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "engine/conventions/gguf.h"
#include "engine/conventions/peft.h"
#include "engine/conventions/transformers.h"
#include "engine/conventions/weight_files.h"
#include "engine/core/errors.h"
#include "engine/formats/formats.h"
#include "engine/formats/huggingface/huggingface.h"
#include "engine/formats/writing.h"
#include "engine/storage/storage.h"

namespace regraft {
namespace {

struct SideFileSearch {
  Location folder;
  const std::function<bool(const std::string&)>& is_part;
  std::vector<std::string> own_parts;  // Files and folders that hold weights of this same model.
  std::vector<SideFile> found{};
  std::vector<std::string> left_out{};

  void search(const std::string& prefix, const std::vector<FolderItem>& items) {
    for (const auto& [name, status] : items) {
      const std::string relative = prefix + name;
      const bool is_own = is_further_model_file(relative) ||
                          std::ranges::any_of(own_parts, [&](const std::string& part) {
                            return relative == part || relative.starts_with(part + "/");
                          });
      if (is_part(status.kind == FileStatus::Kind::folder ? relative + "/" : relative)) continue;
      // Hidden folders hold version control, download caches, and what a killed run left.
      if (status.kind == FileStatus::Kind::folder && !name.starts_with('.')) {
        const std::vector<FolderItem> inner = (folder / relative).list();
        const auto is_weights = [](const FolderItem& item) {
          return may_hold_weights(item.name) || is_exported_model(item.name);
        };
        if (status.is_link || (!is_own && std::ranges::any_of(inner, is_weights))) {
          left_out.push_back(relative + "/");
        } else {
          search(relative + "/", inner);
        }
      }
      const bool is_unreadable = status.kind == FileStatus::Kind::other && !name.starts_with('.');
      if ((status.kind != FileStatus::Kind::file && !is_unreadable) ||
          (!is_own && (is_copy_of_weights(name) || is_exported_model(name)))) {
        continue;
      }
      if (is_unreadable || (!is_own && may_hold_weights(name))) {
        left_out.push_back(relative);
      } else {
        found.push_back({.name = relative, .path = folder / relative});
      }
    }
  }
};

// Loaders take an adapter that lies beside its base, and the modules of a sentence-transformers
// model.
std::vector<std::string> other_parts_of_model(const Location& folder,
                                              const Checkpoint& checkpoint) {
  std::vector<std::string> parts;
  const auto own_file = checkpoint.format_details.find(kWeightsFileDetail);
  const bool is_adapter =
      own_file != checkpoint.format_details.end() && own_file->second.starts_with(kAdapterStem);
  if (!is_adapter && (folder / kAdapterConfigFile).is_file()) {
    for (const bool pickled : {false, true})
      parts.push_back(WeightFileNames{kAdapterStem, "", pickled}.single());
  }
  if (!(folder / kSentenceModulesFile).is_file()) return parts;
  const auto file = read_text_file(folder / kSentenceModulesFile);
  for (const Json& module : parse_json(file->text, file->path)) {
    if (module.contains("path") && module["path"].is_string())
      parts.push_back(module["path"].get<std::string>());
  }
  return parts;
}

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
  SideFileSearch search{
      .folder = folder, .is_part = is_part, .own_parts = other_parts_of_model(folder, checkpoint)};
  search.search("", folder.list());
  checkpoint.side_files = std::move(search.found);
  checkpoint.left_out = std::move(search.left_out);
}

void lay_out_side_files(const Checkpoint& output, bool look_at_disk, OutputLayout& layout) {
  std::unordered_set<std::string> taken;
  for (const FileLayout& file : layout.files) taken.insert(file.name);
  for (const SideFile& file : output.side_files) {
    if (file.name == kGgufMetadataFile) continue;  // It is inside the file.
    const std::string name = Path(file.name).lexically_normal().string();
    if (!stays_inside(file.name) || !Path(name).has_filename() || name == ".") {
      throw BadInput(fmt::format("the side file {} is no file inside the output's folder", name));
    }
    if (!taken.insert(name).second) {
      // The format has edited it.
      if (Path(name).filename() == kConfigFile && layout.is_folder) continue;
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

  if (!layout.is_folder) return;
  for (const std::string& name : output.left_out) {
    const bool is_there = look_at_disk && (layout.folder / name).exists();
    if (!is_there && !taken.contains(name))
      layout.not_stored.push_back((name.ends_with('/') ? "other weights in " : "the file ") + name);
  }
}

}  // namespace regraft
