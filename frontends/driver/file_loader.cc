#include "frontends/driver/file_loader.h"

#include <algorithm>
#include <unordered_set>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/formats.h"

namespace regraft {

OpenedCheckpoint FileLoader::open(const Path& path) {
  const auto found = by_path_.find(path.lexically_normal());
  if (found != by_path_.end()) return {&sources_[found->second]->checkpoint(), found->second};
  const auto text = texts_.find(path.lexically_normal());
  StoredCheckpoint stored =
      text == texts_.end() ? open_checkpoint(path)
                           : open_checkpoint(probe_file(memory_input(path, text->second->text)));
  std::unordered_set<const InputFile*> known;
  for (const Record& record : stored.records) {
    if (known.insert(record.file.get()).second) data_files_.push_back(record.file->path());
  }
  return put(path, make_source(std::move(stored)));
}

OpenedCheckpoint FileLoader::put(const Path& path, std::unique_ptr<Source> source) {
  const int index = static_cast<int>(sources_.size());
  by_path_[path.lexically_normal()] = index;
  sources_.push_back(owned_.emplace_back(std::move(source)).get());
  return {&sources_.back()->checkpoint(), index};
}

bool FileLoader::holds(const Path& path) const { return checkpoint_exists(path); }

SideFile FileLoader::side_file(const std::string& name, const Path& path) {
  const auto text = texts_.find(path.lexically_normal());
  if (text != texts_.end()) return {name, {}, text->second->text};
  return side_files_[path.lexically_normal()] = {name, open_input(path)->path()};
}

OutputFormat FileLoader::output_format(const std::optional<std::string>& named,
                                       const std::optional<Path>& path,
                                       const Checkpoint& source) const {
  const std::string name = named ? lower_case(*named) : default_format(path, source);
  if (std::ranges::count(writable_formats(), name) == 0) {
    throw BadInput("there is no output format " + name, spelling_help(name, writable_formats()));
  }
  return {name, named.has_value(), format_holds_entries(name), format_is_folder(name)};
}

std::shared_ptr<const TextFile> FileLoader::text(const Path& path) {
  const auto found = texts_.find(path.lexically_normal());
  if (found != texts_.end()) return found->second;
  std::shared_ptr<const TextFile> file = read_text_file(path);
  return texts_[path.lexically_normal()] = std::move(file);
}

void FileLoader::put_text(const Path& path, std::string text) {
  texts_[path.lexically_normal()] = std::make_shared<TextFile>(TextFile{path, std::move(text)});
}

}  // namespace regraft
