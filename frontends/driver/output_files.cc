#include "frontends/driver/output_files.h"

#include "engine/formats/formats.h"

namespace regraft {
namespace {

// Under `output.file`, side files go to the top of the output folder, not beside the checkpoint.
void lift_side_files(const Checkpoint& output, const Location& top, const Path& inner,
                     OutputLayout& layout) {
  for (FileLayout& file : layout.files) {
    if (!output.side_file(file.name)) file.name = inner / file.name;
  }
  for (std::string& name : layout.obsolete) name = inner / name;
  layout.folder = top;
}

}  // namespace

void lay_out_files(const CompiledPlan& compiled, const std::optional<Location>& output,
                   OutputFiles& output_files) {
  const OutputOptions& wanted = compiled.options;
  const Checkpoint& checkpoint = compiled.plan.output;
  WriteOptions options{output, wanted.shard_size_bytes, wanted.format.is_named};
  if (output && wanted.file) options.path = *output / *wanted.file;
  OutputLayout& layout = output_files.layout;
  layout = lay_out(checkpoint, options);

  for (const auto& [name, root] : wanted.torch_files) {
    Checkpoint& companion = output_files.torch_files.emplace_back(Checkpoint{
        .format = "torch", .tree = checkpoint.tree, .root = root, .tensors = checkpoint.tensors});
    companion.weights_entry = "/";
    OutputLayout own = lay_out(companion, {});
    own.files.front().name = name;
    own.files.front().entry_point = false;
    layout.files.push_back(std::move(own.files.front()));
    layout.checksum_kind = own.checksum_kind;
  }
  if (output && wanted.file && !layout.is_folder && !checkpoint.side_files.empty()) {
    lift_side_files(checkpoint, *output, wanted.file->parent_path(), layout);
  }
}

}  // namespace regraft
