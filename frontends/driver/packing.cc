#include "frontends/driver/packing.h"

#include "engine/formats/formats.h"

namespace regraft {
namespace {

// Under `output.file`, side files go to the top of the output folder, not beside the checkpoint.
void lift_side_files(const Checkpoint& output, const Path& top, const Path& inner, Layout& layout) {
  for (FileLayout& file : layout.files) {
    if (!output.side_file(file.name)) file.name = inner / file.name;
  }
  for (std::string& name : layout.obsolete) name = inner / name;
  layout.folder = top;
}

}  // namespace

void pack(const Compiled& compiled, const std::optional<Path>& output, Packing& packing) {
  const Packaging& packaging = compiled.packaging;
  const Checkpoint& checkpoint = compiled.plan.output;
  WriteOptions options{output, packaging.shard_size_bytes, packaging.format.is_named};
  if (output && packaging.file) options.path = *output / *packaging.file;
  Layout& layout = packing.layout;
  layout = lay_out(checkpoint, options);

  for (const auto& [name, root] : packaging.companions) {
    Checkpoint& companion = packing.companions.emplace_back(Checkpoint{
        .format = "torch", .tree = checkpoint.tree, .root = root, .tensors = checkpoint.tensors});
    companion.weights_entry = "/";
    Layout own = lay_out(companion, {});
    own.files.front().name = name;
    own.files.front().entry_point = false;
    layout.files.push_back(std::move(own.files.front()));
    layout.checksum_kind = own.checksum_kind;
  }
  if (output && packaging.file && !layout.is_folder && !checkpoint.side_files.empty()) {
    lift_side_files(checkpoint, *output, packaging.file->parent_path(), layout);
  }
}

}  // namespace regraft
