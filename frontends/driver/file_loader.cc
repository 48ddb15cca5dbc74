#include "frontends/driver/file_loader.h"

#include <algorithm>
#include <unordered_set>

#include "engine/formats/archive/archive.h"
#include "engine/formats/formats.h"
#include "frontends/driver/python_models.h"

namespace regraft {
namespace {

std::string key_of(const Location& path) { return path.simplified().string(); }

}  // namespace

OpenedCheckpoint FileLoader::open(const CheckpointRef& checkpoint) {
  const auto* path = std::get_if<Location>(&checkpoint);
  const std::shared_ptr<Source> source = path ? open_file(*path) : std::get<1>(checkpoint);
  const auto index = static_cast<int>(std::ranges::find(owned_, source) - owned_.begin());
  if (index == std::ssize(owned_)) sources_.push_back(owned_.emplace_back(source).get());
  if (path) by_path_[key_of(*path)] = index;
  return {&source->checkpoint(), {index}};
}

std::shared_ptr<Source> FileLoader::open_file(const Location& path) {
  if (const auto found = by_path_.find(key_of(path)); found != by_path_.end())
    return owned_[found->second];
  const auto text = texts_.find(key_of(path));
  StoredCheckpoint stored =
      text == texts_.end() ? open_checkpoint(path)
                           : open_checkpoint(probe_file(memory_input(path, text->second->text)));
  std::unordered_set<const InputFile*> known;
  for (const Record& record : stored.records) {
    if (known.insert(record.file.get()).second) data_files_.push_back(record.file);
  }
  return make_source(std::move(stored));
}

bool FileLoader::holds(const Location& path) const { return checkpoint_exists(path); }

Location FileLoader::as_folder(const Location& path) const { return regraft::as_folder(path); }

bool FileLoader::may_hold_tensors(const std::string& file_name) const {
  // Accelerate saves what is registered for checkpointing as a torch file with this ending.
  return (has_checkpoint_ending(file_name) && !file_name.ends_with(".json")) ||
         file_name.ends_with(".pkl");
}

OpenedCheckpoint FileLoader::describe_model(const Json& config) {
  std::shared_ptr<Source>& model = models_[dump_json(config)];
  if (!model)
    model = make_source(open_checkpoint(probe_file(
        memory_input("the config's model", describe_from_config(config, NameSet::loaded)))));
  return open(model);
}

SideFile FileLoader::side_file(const std::string& name, const Location& path) {
  const auto text = texts_.find(key_of(path));
  if (text != texts_.end()) return {name, {}, text->second->text};
  return {name, side_files_[key_of(path)] = path.open()->path()};
}

OutputFormat FileLoader::output_format(const std::optional<std::string>& named,
                                       const std::optional<Location>& path,
                                       const Checkpoint& source) const {
  return choose_output_format(named, path, source);
}

std::vector<std::string> FileLoader::output_formats() const { return writable_formats(); }

std::shared_ptr<const TextFile> FileLoader::text(const Location& path) {
  const auto found = texts_.find(key_of(path));
  if (found != texts_.end()) return found->second;
  std::shared_ptr<const TextFile> file = read_text_file(path);
  return texts_[key_of(path)] = std::move(file);
}

void FileLoader::put_text(const Location& path, std::string text) {
  texts_[key_of(path)] = std::make_shared<TextFile>(TextFile{path.string(), std::move(text)});
}

}  // namespace regraft
