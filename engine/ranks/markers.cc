#include "engine/ranks/markers.h"

#include <fcntl.h>

#include <set>

#include "engine/core/errors.h"
#include "engine/ranks/shards.h"
#include "engine/ranks/wire.h"
#include "engine/storage/folders.h"

namespace regraft {
namespace {

int64_t modification_time(const Path& path) {
  std::error_code absent;
  return last_write_time(path, absent).time_since_epoch().count();
}

void remove_all_but(Disk& disk, const Path& folder, const std::set<Path>& kept) {
  for (const Path& path : list_folder(folder)) {
    if (kept.contains(path.lexically_normal())) continue;
    std::error_code absent;
    if (is_directory(symlink_status(path, absent))) remove_all_but(disk, path, kept);
    disk.remove(path);  // A folder stays if something in it does.
  }
}

}  // namespace

void Markers::write(size_t shard, const Marker& marker) const {
  const Path file = staging_.path_of(layout_.files[shard].name);
  for (Path folder = file; folder != staging_.job_folder().parent_path();) {
    folder = folder.parent_path();
    sync_folder(disk_, folder);
  }
  Json findings = Json::array();
  for (const Diagnostic& finding : marker.findings) findings.push_back(wire_form(finding));
  const std::string text = wire_text({{"modified", modification_time(file)},
                                      {"checksums", marker.checksums},
                                      {"findings", std::move(findings)}});
  // It needs no rename, since one that is cut short does not parse.
  const OpenFile output = OpenFile::open(disk_, path_of(shard), O_WRONLY | O_CREAT | O_TRUNC);
  output.write(0, std::as_bytes(std::span(text)));
  output.sync();
  sync_folder(disk_, staging_.job_folder());
}

// A network file system may settle a file's time late, so that is asked only after a restart.
std::optional<Marker> Markers::read(size_t shard) const { return read(shard, false); }

std::optional<Marker> Markers::read(size_t shard, bool only_if_untouched) const {
  const FileLayout& layout = layout_.files[shard];
  try {
    const std::shared_ptr<InputFile> input = open_input(path_of(shard), disk_);
    const Json form = Json::parse(input->read_string(0, input->size_bytes()));
    Marker marker{form.at("checksums").get<std::vector<uint32_t>>(), {}};
    for (const Json& finding : form.at("findings")) {
      marker.findings.push_back(diagnostic_from_wire(finding));
    }
    const Path file = staging_.path_of(layout.name);
    if (marker.checksums.size() != layout.placements.size() ||
        open_input(file, disk_)->size_bytes() != layout.size_bytes ||
        (only_if_untouched && form.at("modified").get<int64_t>() != modification_time(file))) {
      return std::nullopt;
    }
    return marker;
  } catch (const BadInput&) {
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::vector<size_t> Markers::keep_only_finished() const {
  std::set<Path> kept;
  std::vector<size_t> unfinished;
  for (size_t shard = 0; shard < layout_.files.size(); ++shard) {
    if (!is_shard(layout_.files[shard])) continue;
    if (read(shard, true)) {
      kept.insert(path_of(shard).lexically_normal());
      kept.insert(staging_.path_of(layout_.files[shard].name).lexically_normal());
    } else {
      unfinished.push_back(shard);
    }
  }
  remove_all_but(disk_, staging_.job_folder(), kept);
  remove_all_but(disk_, staging_.path_of(""), kept);
  return unfinished;
}

void Markers::discard() const { remove_tree(disk_, staging_.job_folder()); }

}  // namespace regraft
