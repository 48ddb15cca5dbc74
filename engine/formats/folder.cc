#include "engine/formats/folder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <unordered_set>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/probe.h"
#include "engine/formats/writing.h"
#include "engine/storage/folders.h"

namespace regraft {
namespace {

// Under a name that loaders and exporters give to a model's weights, in whatever format.
bool is_copy_of_weights(const std::string& file_name) {
  static constexpr std::array kStems = {"model",         "pytorch_model", "diffusion_pytorch_model",
                                        "adapter_model", "consolidated",  "openvino_model",
                                        "open_clip"};
  static constexpr std::array kStemmedEndings = {".bin", ".pt", ".pth", ".safetensors", ".xml"};
  static constexpr std::array kEndings = {".h5",   ".msgpack", ".onnx",    ".onnx_data", ".ot",
                                          ".gguf", ".tflite",  ".mlmodel", ".keras",     ".distcp"};
  const std::string name = lower_case(file_name);
  const auto ends = [&](const char* ending) { return name.ends_with(ending); };
  const auto starts = [&](std::string_view stem) {
    if (!name.starts_with(stem)) return false;
    return stem != "model" || name[stem.size()] == '.' || name[stem.size()] == '-';
  };
  if (std::ranges::any_of(kEndings, ends)) return true;
  if (name.ends_with(".json")) {
    return name.find(".safetensors.index.") != std::string::npos ||
           name.find(".bin.index.") != std::string::npos ||
           name.find(".h5.index.") != std::string::npos ||
           name.find(".msgpack.index.") != std::string::npos;
  }
  return std::ranges::any_of(kStems, starts) &&
         (std::ranges::any_of(kStemmedEndings, ends) || name.find(".ckpt") != std::string::npos);
}

bool may_hold_weights(const std::string& name) {
  const std::string lower = lower_case(name);
  return is_copy_of_weights(name) || lower.ends_with(".safetensors") || lower.ends_with(".ckpt") ||
         lower.ends_with("_model_states.pt");
}

struct SideFileSearch {
  Path folder;
  const std::function<bool(const std::string&)>& is_part;
  std::vector<SideFile> found{};
  std::vector<std::string> left_out{};

  void search(const std::string& prefix) {
    for (const std::string& name : folder_names(folder / prefix)) {
      const std::string relative = prefix + name;
      const Path path = folder / relative;
      std::error_code ignored;
      // Version control, download caches, and what a killed run left.
      if (name.starts_with('.') && is_folder(path)) continue;
      if (is_folder(path)) {
        const bool is_link = std::filesystem::is_symlink(path, ignored);
        if (is_link || std::ranges::any_of(folder_names(path), may_hold_weights)) {
          left_out.push_back(relative + "/");
        } else {
          search(relative + "/");
        }
      } else if (is_file(path) && !is_part(relative) && !is_copy_of_weights(name)) {
        if (may_hold_weights(name)) {
          left_out.push_back(relative);
        } else {
          found.push_back({.name = relative, .path = path});
        }
      }
    }
  }
};

// A file that would be copied onto itself, as in a migration in place.
bool is_in_place(const SideFile& file, const Path& destination) {
  std::error_code ignored;
  return file.path.filename() == destination.filename() &&
         std::filesystem::equivalent(std::filesystem::absolute(file.path, ignored).parent_path(),
                                     destination.parent_path(), ignored);
}

}  // namespace

std::vector<std::string> folder_names(const Path& folder) {
  std::vector<std::string> names;
  for (const Path& path : list_folder(folder.empty() ? "." : folder)) {
    names.push_back(path.filename().string());
  }
  std::ranges::sort(names);
  return names;
}

std::shared_ptr<InputFile> open_named_file(const Path& index, std::string_view name) {
  if (!stays_inside(name)) {
    throw BadInput(fmt::format("{} names {}, which is outside its folder", index.string(), name),
                   "put the file in the folder, and name it there without `..` or a leading `/`");
  }
  const Path path = index.parent_path() / name;
  if (!is_file(path)) {
    throw BadInput(fmt::format("{} is missing, and {} needs it", path.string(), index.string()),
                   "download or copy the whole checkpoint again");
  }
  return open_input(path);
}

void collect_side_files(Checkpoint& checkpoint, const Path& folder,
                        const std::function<bool(const std::string&)>& is_part) {
  SideFileSearch search{.folder = folder, .is_part = is_part};
  search.search("");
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
      if (name == "config.json" && layout.is_folder) continue;  // The format has edited it.
      throw BadInput(fmt::format("the output would have two files named {}", name),
                     "give the side file another name");
    }
    if (file.content || file.path.empty()) {
      layout.files.push_back(file_with_content(name, file.content.value_or("")));
    } else if (!look_at_disk || !is_in_place(file, layout.folder / name)) {
      layout.files.push_back({.name = name,
                              .size_bytes = open_input(file.path)->size_bytes(),
                              .copy_from = file.path});
    }
  }

  const auto left_out = output.format_details.find(kLeftOutDetail);
  if (!layout.is_folder || left_out == output.format_details.end()) return;
  for (const std::string& name : split(left_out->second, '\n')) {
    std::error_code ignored;
    const bool is_there = look_at_disk && std::filesystem::exists(layout.folder / name, ignored);
    if (!is_there && !taken.contains(name)) layout.not_stored.push_back("other weights in " + name);
  }
}

}  // namespace regraft
