#pragma once

#include "rules/sources/sources.h"

namespace regraft {

// The files and checkpoints of a run. Each is opened once.
class FileLoader : public CheckpointLoader {
 public:
  OpenedCheckpoint open(const CheckpointRef& checkpoint) override;
  bool holds(const Location& path) const override;
  Location as_folder(const Location& path) const override;
  bool may_hold_tensors(const std::string& file_name) const override;
  OpenedCheckpoint describe_model(const Json& config) override;
  SideFile side_file(const std::string& name, const Location& path) override;
  OutputFormat output_format(const std::optional<std::string>& named,
                             const std::optional<Location>& path,
                             const Checkpoint& source) const override;
  std::vector<std::string> output_formats() const override;
  std::shared_ptr<const TextFile> text(const Location& path) override;

  // From now on, this text stands for the file at the path.
  void put_text(const Location& path, std::string text);

  // In the order that Read expressions count them.
  const std::vector<Source*>& sources() const { return sources_; }
  const std::map<std::string, int>& opened() const { return by_path_; }
  const std::map<std::string, std::shared_ptr<const TextFile>>& texts() const { return texts_; }
  // Those that hold the sources' tensors.
  const std::vector<std::shared_ptr<InputFile>>& data_files() const { return data_files_; }
  // Those that recipes add to the output.
  const std::map<std::string, Location>& side_files() const { return side_files_; }

 private:
  std::shared_ptr<Source> open_file(const Location& path);

  std::vector<std::shared_ptr<Source>> owned_;
  std::vector<Source*> sources_;
  std::vector<std::shared_ptr<InputFile>> data_files_;
  std::map<std::string, int> by_path_;
  std::map<std::string, std::shared_ptr<Source>> models_;  // By their configs.
  std::map<std::string, std::shared_ptr<const TextFile>> texts_;
  std::map<std::string, Location> side_files_;
};

}  // namespace regraft
