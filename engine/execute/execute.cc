#include "engine/execute/execute.h"

#include "engine/execute/file_sink.h"
#include "engine/execute/run.h"

namespace regraft {
namespace {

Destination destination_of(const OutputLayout& layout, bool force) {
  Destination destination{layout.folder.path(), layout.is_folder, {}, layout.obsolete, force};
  for (const FileLayout& file : layout.files) {
    destination.files.push_back({file.name, file.entry_point, file.replaceable});
  }
  return destination;
}

}  // namespace

Estimate estimate(const Plan& plan, Sources sources, const ExecuteOptions& options) {
  std::vector<TensorId> tensors;
  for (TensorId tensor = 0; tensor < std::ssize(plan.tensors); ++tensor) {
    if (plan.tensors[tensor].value != nullptr) tensors.push_back(tensor);
  }
  const Requirements requirements = requirements_of(plan, sources, tensors);
  const Devices devices(options.device, requirements.gains_from_gpu, options.backend,
                        options.local_rank);
  Estimate result{make_budget(requirements, options, devices.uses_gpu()).memory_bytes};
  if (requirements.computes) result.device = requirements.needs_backend ? devices.name() : "cpu";
  return result;
}

void check_destination(const OutputLayout& layout, bool force) {
  layout.folder.storage().check_destination(destination_of(layout, force));
}

std::unique_ptr<PendingOutput> begin_output(const OutputLayout& layout, bool force,
                                            const std::optional<SharedJob>& job) {
  return layout.folder.storage().begin_output(destination_of(layout, force), job);
}

void write_output(const Plan& plan, Sources sources, const OutputLayout& layout,
                  const ExecuteOptions& options, const std::function<bool(Diagnostics)>& accept) {
  const Run run(plan, sources, FileSink::tensors_of(layout.files), options);
  const std::unique_ptr<PendingOutput> output = begin_output(layout, options.force);
  int64_t total_bytes = 0;
  for (const FileLayout& file : layout.files) total_bytes += file.size_bytes;
  output->check_free_space(total_bytes);

  FileSink sink(plan.output, layout.checksum_kind, layout.files, *output);
  if (!accept(run.execute(sink))) return;
  const Poll tick = [&] {
    if (options.progress) options.progress(run.output_bytes(), run.output_bytes());
  };
  run_workers(1, [&](const Poll& poll) { sink.finish(sink.checksums(), poll); }, tick);
  tick();
  if (options.before_publishing) options.before_publishing();
  output->publish();
}

}  // namespace regraft
