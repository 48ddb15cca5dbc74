#include "engine/ranks/markers.h"

#include "engine/ranks/shards.h"
#include "engine/ranks/wire.h"

namespace regraft {

void write_marker(PendingOutput& output, const FileLayout& shard, const Marker& marker) {
  Json findings = Json::array();
  for (const Diagnostic& finding : marker.findings) findings.push_back(diagnostic_to_wire(finding));
  output.mark_finished(shard.name,
                       wire_text({{"checksums", marker.checksums}, {"findings", findings}}));
}

std::optional<Marker> read_marker(const PendingOutput& output, const FileLayout& shard,
                                  bool only_if_unmodified) {
  try {
    const Json form = Json::parse(
        output.finished_note(shard.name, shard.size_bytes, only_if_unmodified).value_or(""));
    Marker marker{form.at("checksums").get<std::vector<uint32_t>>(), {}};
    for (const Json& finding : form.at("findings")) {
      marker.findings.push_back(diagnostic_from_wire(finding));
    }
    if (marker.checksums.size() != shard.placements.size()) return std::nullopt;
    return marker;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::vector<size_t> keep_only_finished(PendingOutput& output, const OutputLayout& layout) {
  std::vector<std::optional<Marker>> markers(layout.files.size());
  for_each_index(markers.size(), layout.folder.storage().is_remote(), [&](size_t i) {
    if (is_shard(layout.files[i])) markers[i] = read_marker(output, layout.files[i], true);
  });
  std::set<std::string> finished;
  std::vector<size_t> unfinished;
  for (size_t i = 0; i < layout.files.size(); ++i) {
    if (!is_shard(layout.files[i])) continue;
    if (markers[i]) {
      finished.insert(layout.files[i].name);
    } else {
      unfinished.push_back(i);
    }
  }
  output.keep_only(finished);
  return unfinished;
}

}  // namespace regraft
