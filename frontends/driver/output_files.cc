#include "frontends/driver/output_files.h"

#include <algorithm>

#include "engine/conventions/diffusers.h"
#include "engine/conventions/transformers.h"
#include "engine/conventions/weight_files.h"
#include "engine/core/errors.h"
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

void lay_out_files(const CompiledPlan& compiled, Sources sources, bool is_in_place,
                   OutputFiles& output_files) {
  const std::optional<Location>& output = compiled.options.path;
  const OutputOptions& wanted = compiled.options;
  const Checkpoint& checkpoint = compiled.plan.output;
  WriteOptions options{output, wanted.shard_size_bytes, wanted.format.is_named, is_in_place,
                       wanted.stores_tied_names};
  if (output && wanted.file) options.path = *output / *wanted.file;
  options.source_offset_bytes = [&](TensorId tensor) -> std::optional<int64_t> {
    if (sources.empty()) return std::nullopt;
    const auto range = unchanged_bytes(compiled.plan.tensors[tensor].value, sources);
    return range ? std::optional(range->offset_bytes) : std::nullopt;
  };
  OutputLayout& layout = output_files.layout;
  layout = lay_out(checkpoint, options);
  layout.not_stored.insert(layout.not_stored.end(), wanted.not_stored.begin(),
                           wanted.not_stored.end());
  for (const std::string& name : wanted.dropped_files) {
    if (is_in_place && layout.is_folder && !checkpoint.side_file(name) &&
        (layout.folder / name).is_file())
      layout.obsolete.push_back(name);
  }

  for (const auto& [name, file] : wanted.rewritten_files) {
    const Checkpoint& original = *file.original;
    // The side file is an archive, and what would be written is only its member.
    if (original.path.storage().archive() && original.path.filename() != Path(name).filename())
      original.path.storage().check_is_writable({});
    const Checkpoint& rewritten = output_files.rewritten_files.emplace_back(
        Checkpoint{.format = original.format,
                   .tree = checkpoint.tree,
                   .root = file.root,
                   .tensors = checkpoint.tensors,
                   .weights_entry = "/",
                   .metadata = original.metadata,
                   .stamp = original.stamp.empty() ? Stamp() : checkpoint.stamp});
    OutputLayout own = lay_out(rewritten, {});
    own.files.front().name = name;
    own.files.front().entry_point = false;
    layout.files.push_back(std::move(own.files.front()));
    if (own.checksum_kind == ChecksumKind::none) continue;
    if (layout.checksum_kind != ChecksumKind::none && layout.checksum_kind != own.checksum_kind) {
      throw BadInput(name + " cannot be rewritten beside a " + checkpoint.format + " checkpoint",
                     "write another format");
    }
    layout.checksum_kind = own.checksum_kind;
  }
  if (output && wanted.file && !layout.is_folder && !checkpoint.side_files.empty()) {
    lift_side_files(checkpoint, *output, wanted.file->parent_path(), layout);
  }
}

std::vector<std::string> old_files_left(const CompiledPlan& compiled, const OutputLayout& layout,
                                        bool is_in_place) {
  if (!compiled.options.path) return {};
  // A folder's weights may be given as their one file, and then nothing has looked at the rest.
  const bool is_folders_file =
      is_in_place && WeightFileNames::parse(compiled.options.path->filename())
                         .value_or(WeightFileNames{""})
                         .is_standard();
  if (!layout.is_folder && !is_folders_file) return {};
  std::set<Path> folders = {""};
  if (compiled.plan.output.format == kPipelineFormat) {
    for (const FileLayout& file : layout.files) folders.insert(component_of(file.name));
    for (const SideFile& file : compiled.plan.output.side_files)
      folders.insert(component_of(file.name));
    for (const std::string& name : compiled.options.dropped_files)
      folders.insert(component_of(name));
  }
  std::vector<std::string> names;
  for (const Path& folder : folders) {
    for (const std::string& name :
         (folder.empty() ? layout.folder : layout.folder / folder).list_names())
      names.push_back(folder / name);
  }
  std::erase_if(names, [&](const std::string& name) {
    const std::string own = Path(name).filename();
    const bool is_suspect = is_copy_of_weights(own) || (is_in_place && may_hold_weights(own)) ||
                            is_exported_model(own) || is_optimizer_file(own) ||
                            std::ranges::count(compiled.options.dropped_files, name) > 0;
    return !is_suspect || compiled.plan.output.side_file(name) ||
           std::ranges::count(layout.obsolete, name) > 0 ||
           std::ranges::count(layout.files, name, &FileLayout::name) > 0;
  });
  return names;
}

}  // namespace regraft
