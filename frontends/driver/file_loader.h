#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/checkpoint/source.h"
#include "rules/sources/job.h"

namespace regraft {

// The files of a run. Each is opened once.
class FileLoader : public CheckpointLoader {
 public:
  OpenedCheckpoint open(const Path& path) override;
  bool holds(const Path& path) const override;
  SideFile side_file(const std::string& name, const Path& path) override;
  OutputFormat output_format(const std::optional<std::string>& named,
                             const std::optional<Path>& path,
                             const Checkpoint& source) const override;
  std::shared_ptr<const TextFile> text(const Path& path);

  // From now on, these stand for what is at the path.
  OpenedCheckpoint put(const Path& path, std::unique_ptr<Source> source);
  void put_text(const Path& path, std::string text);

  // In the order that Read expressions count them.
  const std::vector<const Source*>& sources() const { return sources_; }
  const std::map<std::string, int>& opened() const { return by_path_; }
  const std::map<std::string, std::shared_ptr<const TextFile>>& texts() const { return texts_; }
  // Those that hold the sources' tensors.
  const std::vector<Path>& data_files() const { return data_files_; }
  // Those that recipes add to the output.
  const std::map<std::string, SideFile>& side_files() const { return side_files_; }

 private:
  std::vector<std::unique_ptr<Source>> owned_;
  std::vector<const Source*> sources_;
  std::vector<Path> data_files_;
  std::map<std::string, int> by_path_;
  std::map<std::string, std::shared_ptr<const TextFile>> texts_;
  std::map<std::string, SideFile> side_files_;
};

}  // namespace regraft
