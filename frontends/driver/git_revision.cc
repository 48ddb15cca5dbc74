#include <algorithm>
#include <map>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/platform/process.h"
#include "frontends/driver/check.h"

namespace regraft {
namespace {

class GitRevision : public Storage {
 public:
  explicit GitRevision(const std::string& revision) {
    const auto top = output_of({"git", "rev-parse", "--show-toplevel"});
    const auto listing = output_of(
        {"git", "ls-tree", "-r", "-t", "-z", "--full-tree", "--end-of-options", revision});
    if (!top || !listing) {
      throw BadInput(
          "git knows no revision " + revision + " here",
          "run this inside the repository; a shallow clone must fetch that revision first");
    }
    const Path root = Location(top->substr(0, top->size() - 1)).real_location().path();
    items_[root] = {FileStatus::Kind::folder};
    // Each line is "MODE TYPE ID\tPATH". Links and submodules count as absent.
    for (const std::string& line : split(*listing, '\0')) {
      const std::vector<std::string> fields = split(line.substr(0, line.find('\t')), ' ');
      if (fields.size() != 3 || fields[0] == "120000" || fields[1] == "commit") continue;
      items_[root / line.substr(line.find('\t') + 1)] = {
          fields[1] == "tree" ? FileStatus::Kind::folder : FileStatus::Kind::file, fields[2]};
    }
  }

  std::string url_of(const Path& path) const override { return path; }
  Path absolute_path(const Path& path) const override {
    return Location(path).real_location().path();
  }

  FileStatus status(const Path& path) const override {
    const auto found = items_.find(absolute_path(path));
    return {found == items_.end() ? FileStatus::Kind::absent : found->second.kind};
  }

  std::vector<FolderItem> list(const Path& folder) const override {
    const Path whole = absolute_path(folder);
    std::vector<FolderItem> inside;
    for (const auto& [path, item] : items_) {
      if (path.parent_path() == whole) inside.push_back({path.filename(), {item.kind}});
    }
    return inside;
  }

  std::shared_ptr<InputFile> open(const Location& location) override {
    const auto found = items_.find(absolute_path(location.path()));
    if (found == items_.end() || found->second.kind != FileStatus::Kind::file)
      throw BadInput(location.string() + " is not in that revision");
    Item& item = found->second;
    if (!item.content) item.content = output_of({"git", "cat-file", "blob", item.id});
    if (!item.content) throw OutsideFailure("git cannot read " + location.string());
    return memory_input(location, *item.content);
  }

  void check_destination(const Destination& /*destination*/) const override {
    throw BadInput("a git revision cannot be written to");
  }
  std::unique_ptr<PendingOutput> begin_output(const Destination& destination,
                                              const std::optional<SharedJob>& /*job*/) override {
    check_destination(destination);
    return nullptr;
  }

 private:
  struct Item {
    FileStatus::Kind kind{};
    std::string id{};
    std::optional<std::string> content{};
  };
  std::map<Path, Item> items_;
};

}  // namespace

std::shared_ptr<Storage> git_revision(const std::string& revision) {
  return std::make_shared<GitRevision>(revision);
}

}  // namespace regraft
