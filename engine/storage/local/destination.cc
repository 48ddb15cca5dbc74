#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "engine/core/errors.h"
#include "engine/storage/local/folders.h"
#include "engine/storage/local/local_storage.h"
#include "engine/storage/local/staging.h"

namespace regraft {
namespace {

// huggingface_hub stores a repository as models--OWNER--NAME/{blobs,refs,snapshots}.
bool in_hub_cache(const Path& folder) {
  std::error_code ignored;
  Path ancestor;
  for (const Path& part : weakly_canonical(absolute(folder / "."), ignored)) {
    ancestor /= part;
    const std::string name = part.string();
    if ((name.starts_with("models--") || name.starts_with("datasets--") ||
         name.starts_with("spaces--")) &&
        (name_exists(ancestor / "snapshots") || name_exists(ancestor / "blobs"))) {
      return true;
    }
  }
  return false;
}

void check_output_folder(const Path& folder) {
  Path ancestor;
  for (const Path& part : folder) {
    ancestor /= part;
    std::error_code ignored;
    if (name_exists(ancestor) && !is_directory(ancestor, ignored)) {
      throw BadInput(fmt::format("{} exists, and is not a folder", ancestor.string()),
                     "move it away, or choose another output");
    }
  }
  // pathlib turns s3://bucket into s3:/bucket.
  if (!folder.empty() && folder.begin()->string().ends_with(':') && !name_exists(*folder.begin())) {
    throw BadInput(
        folder.string() + " looks like a URL, and only local paths and s3:// are written",
        "in Python, give it as a string and not as a Path");
  }
  if (in_hub_cache(folder)) {
    throw BadInput(fmt::format("{} is inside a Hugging Face cache, which other programs share",
                               folder.empty() ? "the current folder" : folder.string()),
                   "write the output somewhere else");
  }
}

[[noreturn]] void throw_already_exists(const Path& path) {
  throw BadInput(fmt::format("{} already exists", path.string()),
                 "pass --force to replace it, or choose another output");
}

void check_inside(const Destination& destination, const std::string& name) {
  if (stays_inside(name)) return;
  throw BadInput(fmt::format("'{}' does not name a file inside the output's folder, {}", name,
                             (destination.folder / "").string()),
                 "give a relative path without `..`");
}

}  // namespace

void LocalStorage::check_destination(const Destination& destination) const {
  std::set<Path> folders;
  std::set<Path> paths;
  for (const std::string& name : destination.obsolete) check_inside(destination, name);
  for (const DestinationFile& file : destination.files) {
    check_inside(destination, file.name);
    const Path path = destination.folder / file.name;
    if (folders.insert(path.parent_path()).second) check_output_folder(path.parent_path());
    if (!paths.insert(path.lexically_normal()).second) {
      throw BadInput(fmt::format("{} would be written twice", path.string()),
                     "give the side file another name");
    }
  }
  if (destination.is_folder && !destination.replace &&
      !std::ranges::all_of(list_folder(destination.folder / "."), is_staging_folder)) {
    throw_already_exists(destination.folder);
  }
  for (const DestinationFile& file : destination.files) {
    const Path path = destination.folder / file.name;
    if (!name_exists(path)) continue;
    if (status(path).kind == FileStatus::Kind::folder) {
      throw BadInput(fmt::format("{} is a folder, but a file is to be written", path.string()),
                     "name a file inside it, or choose a format that is a folder");
    }
    if (status(path).kind == FileStatus::Kind::other) {
      throw BadInput(fmt::format("{} is a pipe or a device", path.string()),
                     "name an ordinary file");
    }
    if (!destination.replace && !file.replaceable) throw_already_exists(path);
  }
}

}  // namespace regraft
