#include "engine/ranks/shared_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "engine/core/errors.h"
#include "engine/execute/file_sink.h"
#include "engine/ranks/shards.h"
#include "engine/ranks/wire.h"

namespace regraft {
namespace {

constexpr const char* kSharingHelp =
    "give every rank the same output, on a file system that all machines share";

// Sorts the findings as a single process reports them, drops repeats, and restores their spans.
Diagnostics in_plan_order(const Diagnostics& findings, const Plan& plan) {
  std::map<std::string, Diagnostics> by_tensor;
  for (const Diagnostic& finding : findings) {
    by_tensor[wire_text(finding.tensor.value_or(""))].push_back(finding);
  }
  Diagnostics ordered;
  for (size_t i = 0; i < plan.tensors.size() && !by_tensor.empty(); ++i) {
    const auto found = by_tensor.extract(wire_text(plan.tensors[i].name));
    if (!found) continue;
    for (Diagnostic& finding : found.mapped()) {
      const auto is_repeat = [&](const Diagnostic& other) {
        return &other < &finding && other.message == finding.message;
      };
      finding.span = plan.tensors[i].span;
      // A tied tensor may be in several shards.
      if (std::ranges::none_of(found.mapped(), is_repeat)) ordered.push_back(finding);
    }
  }
  return ordered;
}

}  // namespace

SharedOutput::~SharedOutput() {
  // A streamed output has no half-written files, and its server may be what was lost.
  if (!output_ || !group_.is_rank_zero() || output_->is_streamed()) return;
  try {
    keep_only_finished(*output_, work_.layout);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next run tidies too.
  }
}

void SharedOutput::write(const Identity& identity, const std::function<bool(Diagnostics)>& accept) {
  // A server may take minutes over thousands of shards. Each request gives up by itself.
  const ThreadPoll while_a_server_works([&] { group_.send_heartbeat(); });
  const std::vector<size_t> unfinished =
      group_.is_rank_zero() ? assign(identity) : receive_assignment();
  const Launch& launch = group_.launch();
  write_shards(work_, shards_for_rank(launch.rank, launch.size, work_.layout.files, unfinished),
               *output_, group_);
  if (group_.is_rank_zero()) {
    group_.wait_for_phase(ProcessGroup::Phase::ended);
    finalize(accept);
  }
}

std::vector<size_t> SharedOutput::assign(const Identity& identity) {
  output_ = begin_output(work_.layout, work_.options.force, SharedJob{identity.job_name(), true});
  const std::vector<size_t> unfinished = keep_only_finished(*output_, work_.layout);
  kept_count_ = std::ranges::count_if(work_.layout.files, is_shard) - std::ssize(unfinished);
  int64_t wanted_bytes = 0;
  for (size_t i = 0; i < work_.layout.files.size(); ++i) {
    const FileLayout& file = work_.layout.files[i];
    if (!is_shard(file) || std::ranges::binary_search(unfinished, i)) {
      wanted_bytes += file.size_bytes;
    }
  }
  output_->check_free_space(wanted_bytes);
  group_.set_phase(ProcessGroup::Phase::assigned,
                   wire_text({{"job", identity.job_name()}, {"shards", unfinished}}));
  return unfinished;
}

std::vector<size_t> SharedOutput::receive_assignment() {
  const Json assignment = Json::parse(group_.wait_for_phase(ProcessGroup::Phase::assigned).front());
  output_ = begin_output(work_.layout, work_.options.force,
                         SharedJob{assignment.at("job").get<std::string>(), false});
  // A network file system may take a while to show what another machine made.
  if (!group_.wait_until([&] { return output_->is_prepared(); })) {
    throw BadInput(fmt::format("what rank 0 has prepared in the folder '{}' is not seen here",
                               work_.layout.folder.string()),
                   kSharingHelp);
  }
  return assignment.at("shards").get<std::vector<size_t>>();
}

Marker SharedOutput::await_marker(size_t shard) {
  std::optional<Marker> marker;
  group_.wait_until([&] {
    return (marker = read_marker(*output_, work_.layout.files[shard], false)).has_value();
  });
  if (marker) return std::move(*marker);
  throw OutsideFailure(fmt::format("every rank has finished, but rank 0 does not see {}",
                                   work_.layout.files[shard].name),
                       kSharingHelp);
}

void SharedOutput::finalize(const std::function<bool(Diagnostics)>& accept) {
  const OutputLayout& layout = work_.layout;
  std::vector<uint32_t> checksums(work_.plan.tensors.size());
  Diagnostics findings;
  std::vector<FileLayout> other_files;
  for (size_t i = 0; i < layout.files.size(); ++i) {
    const FileLayout& file = layout.files[i];
    if (!is_shard(file)) {
      other_files.push_back(file);
      continue;
    }
    const Marker marker = await_marker(i);
    group_.send_heartbeat();
    for (size_t place = 0; place < file.placements.size(); ++place) {
      checksums[file.placements[place].tensor] = marker.checksums[place];
    }
    findings.insert(findings.end(), marker.findings.begin(), marker.findings.end());
  }
  if (accept(in_plan_order(findings, work_.plan))) {
    FileSink(work_.plan.output, layout.checksum_kind, other_files, *output_).finish(checksums, [&] {
      group_.send_heartbeat();
    });
    group_.check_and_heartbeat();
    output_->publish();
  }
  output_->keep_only({});
}

}  // namespace regraft
