#include "engine/execute/execute.h"

#include "engine/execute/file_sink.h"
#include "engine/execute/run.h"

namespace regraft {
namespace {

constexpr int64_t kMinClonedBytes = int64_t{1} << 20;

Destination destination_of(const OutputLayout& layout, bool force) {
  Destination destination{layout.folder.path(), layout.is_folder, {}, layout.obsolete, force};
  for (const FileLayout& file : layout.files) {
    destination.files.push_back({file.name, file.entry_point, file.replaceable});
  }
  return destination;
}

}  // namespace

Resources estimate(const Plan& plan, Sources sources, const ExecuteOptions& options,
                   bool is_dry_run, int64_t part_bytes) {
  std::vector<Part> parts;
  for (TensorId tensor = 0; tensor < std::ssize(plan.tensors); ++tensor) {
    if (plan.tensors[tensor].value != nullptr) parts.push_back({tensor});
  }
  return Run(plan, sources, std::move(parts), options, part_bytes, is_dry_run).resources();
}

int64_t part_bytes_of(const OutputLayout& layout) {
  int64_t largest_bytes = 0;
  for (const FileLayout& file : layout.files)
    largest_bytes = std::max(largest_bytes, file.size_bytes);
  return layout.folder.storage().part_bytes(largest_bytes);
}

void check_destination(const OutputLayout& layout, bool force) {
  layout.folder.storage().check_destination(destination_of(layout, force));
}

std::optional<StoredRange> unchanged_bytes(Expr value, Sources sources) {
  if (const auto* reshape = std::get_if<op::Reshape>(&value->op)) value = reshape->input;
  const auto* read = std::get_if<op::Read>(&value->op);
  if (read == nullptr || value_bytes(*value) < kMinClonedBytes) return std::nullopt;
  return sources[read->source.index]->stored_range(read->tensor);
}

std::unique_ptr<PendingOutput> begin_output(const OutputLayout& layout, bool force,
                                            const std::optional<SharedJob>& job) {
  return layout.folder.storage().begin_output(destination_of(layout, force), job);
}

Resources write_output(const Plan& plan, Sources sources, const OutputLayout& layout,
                       const ExecuteOptions& options,
                       const std::function<bool(Diagnostics)>& accept) {
  const Run run(plan, sources, FileSink::parts_of(layout.files), options, part_bytes_of(layout));
  const std::unique_ptr<PendingOutput> output = begin_output(layout, options.force);
  int64_t total_bytes = 0;
  for (const FileLayout& file : layout.files) total_bytes += file.size_bytes;
  FileSink sink(plan.output, layout.checksum_kind, layout.files, *output);
  const int64_t cloned_bytes = sink.clone_unchanged(plan, sources, [&] {
    if (options.progress) options.progress(0, run.output_bytes());
  });
  output->check_free_space(total_bytes - cloned_bytes);

  if (!accept(run.execute(sink))) return run.resources();
  const Poll tick = [&] {
    if (options.progress) options.progress(run.output_bytes(), run.output_bytes());
  };
  run_workers(1, [&](const Poll& poll) { sink.finish(sink.checksums(), poll); }, tick);
  tick();
  if (options.before_publishing) options.before_publishing();
  output->publish();
  return run.resources();
}

}  // namespace regraft
