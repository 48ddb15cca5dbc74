#include "engine/formats/formats.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "engine/conventions/diffusers.h"
#include "engine/conventions/megatron.h"
#include "engine/conventions/quantization.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/archive/archive.h"
#include "engine/formats/dcp/dcp.h"
#include "engine/formats/deepspeed/deepspeed.h"
#include "engine/formats/description/description.h"
#include "engine/formats/diffusers/diffusers.h"
#include "engine/formats/flax/flax.h"
#include "engine/formats/folder.h"
#include "engine/formats/gguf/gguf.h"
#include "engine/formats/hdf5/hdf5.h"
#include "engine/formats/huggingface/huggingface.h"
#include "engine/formats/native_value.h"
#include "engine/formats/numpy/array_pickle.h"
#include "engine/formats/numpy/npz.h"
#include "engine/formats/onnx/onnx.h"
#include "engine/formats/probe.h"
#include "engine/formats/safetensors/safetensors.h"
#include "engine/formats/tensorflow/tensorflow.h"
#include "engine/formats/torch/torch.h"
#include "engine/formats/writing.h"

namespace regraft {
namespace {

struct Format {
  std::string_view name;
  std::array<std::string_view, 6> endings{};  // An output with such a name is meant to be this.
  std::string_view other_ending{};            // Only an input is recognized by this one.
  bool (*recognize)(const Probe&) = nullptr;
  StoredCheckpoint (*read)(const Probe&) = nullptr;
  OutputLayout (*lay_out)(const Checkpoint&, const WriteOptions&) = nullptr;
  bool holds_entries = false;
  bool is_folder = false;
  bool is_export = false;  // In a model's folder, such a file is another copy of its weights.
};

// The first that recognizes an input reads it. Rows with no reader only give a name to an ending.
// Rows with no name only keep outputs from an ending: an input that has it may hold anything.
// clang-format off
constexpr Format kFormats[] = {
    {"safetensors", {".safetensors"}, {}, is_safetensors, read_safetensors, lay_out_safetensors},
    {"npz", {".npz"}, {}, is_npz, read_npz, lay_out_npz},
    {.name = kGgufFormat, .endings = {".gguf"}, .recognize = is_gguf, .read = read_gguf,
     .lay_out = lay_out_gguf, .is_export = true},
    {"npy", {".npy"}, {}, is_npy, read_npy},
    {"tar", {}, {}, is_tar, read_archive},  // Its first member could pass for HDF5 after a preamble.
    {.name = "hdf5", .endings = {".h5", ".keras"}, .recognize = is_hdf5, .read = read_hdf5,
     .is_export = true},
    {"zip", {}, {}, is_zip_of_files, read_archive},
    {"torch", {".pt", ".pth", ".bin", ".ckpt", ".pt.tar", ".pth.tar"}, ".tar",
     is_torch_zip, read_torch_zip, lay_out_torch, true},
    {"legacy torch", {}, {}, is_legacy_torch, read_legacy_torch},
    {kPipelineFormat, {}, {}, is_pipeline, read_pipeline, lay_out_pipeline, false, true},
    {"huggingface", {}, ".index.json", is_huggingface, read_huggingface, lay_out_huggingface,
     false, true},
    {"dcp", {}, {}, is_dcp, read_dcp, lay_out_dcp, true, true},
    {.name = "deepspeed", .recognize = is_deepspeed, .read = read_deepspeed, .is_folder = true},
    {"tensorflow", {}, ".index", is_tensorflow, read_tensorflow, lay_out_tensorflow},
    {"pickle", {}, {}, is_array_pickle, read_array_pickle},
    {.name = "flax", .endings = {".msgpack"}, .recognize = is_flax, .read = read_flax,
     .is_export = true},
    {.name = "onnx", .endings = {".onnx"}, .recognize = is_onnx, .read = read_onnx,
     .is_export = true},
    {"description", {".json", ".yaml", ".yml"}, {}, is_description, read_description},
    {.name = "the data of an ONNX model", .endings = {".onnx_data"}, .is_export = true},
    {.name = "a TensorFlow Lite model", .endings = {".tflite"}, .is_export = true},
    {.name = "a Core ML model", .endings = {".mlmodel"}, .is_export = true},
    {.name = "a tch-rs model", .endings = {".ot"}, .is_export = true},
    {.name = "one rank's part of a distributed checkpoint", .endings = {".distcp"}, .is_export = true},
    {.name = "a TensorFlow graph", .endings = {".pb"}},
    {.name = "a Caffe model", .endings = {".caffemodel"}},
    {.endings = {".zip", ".tar", ".tgz", ".7z", ".rar"}},
    {.endings = {".gz", ".bz2", ".xz", ".zst"}},
    {.endings = {".pkl", ".pickle", ".joblib", ".mat", ".t7", ".ggml"}},
    {.endings = {".hdf5"}},
    {.endings = {".nemo", ".mar", ".pt2", ".pte", ".ptl", ".torchscript"}},
    {.endings = {".pdparams", ".pdiparams", ".pdopt", ".pdmodel", ".mindir"}},
    {.endings = {".engine", ".trt", ".ort", ".mlpackage", ".mlmodelc"}},
};
// clang-format on

bool has_ending(std::string_view file_name, std::string_view ending) {
  return !ending.empty() && lower_case(file_name).ends_with(ending);
}

const Format* format_by_ending(std::string_view file_name) {
  const auto* found = std::ranges::find_if(kFormats, [&](const Format& format) {
    return std::ranges::any_of(format.endings,
                               [&](std::string_view end) { return has_ending(file_name, end); });
  });
  return found == std::end(kFormats) ? nullptr : found;
}

const Format* format_by_content(const Probe& probe) {
  const auto* found = std::ranges::find_if(
      kFormats, [&](const Format& format) { return format.recognize && format.recognize(probe); });
  return found == std::end(kFormats) ? nullptr : found;
}

const Format& writable_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &Format::name);
  if (found != std::end(kFormats) && found->lay_out) return *found;
  throw BadInput(fmt::format("there is no output format {}", name),
                 spelling_help(name, writable_formats()));
}

// torch.save takes any name. A description of such a file does not tell which it had.
bool is_torch_file_named_alike(const Checkpoint& source, const Location& output,
                               const Format& named) {
  if (source.format != "torch") return false;
  return source.has_data ? lower_case(source.path.extension()) == lower_case(output.extension())
                         : named.name.empty();
}

std::string default_format(const std::optional<Location>& output, const Checkpoint& source) {
  // Lightning names a folder of shards `epoch=3.ckpt`.
  const std::string name = output && !output->is_folder() ? output->filename() : "";
  if (has_ending(name, ".ckpt") && source.format == "tensorflow") return source.format;
  const Format* named = format_by_ending(name);
  if (named && !named->lay_out) {
    if (is_torch_file_named_alike(source, *output, *named)) return source.format;
    throw BadInput(fmt::format("{} is named for a format that cannot be written", output->string()),
                   "end its name with .safetensors, .pt or .npz, or give --format");
  }
  if (named) return std::string(named->name);
  return std::ranges::count(writable_formats(), source.format) > 0 ? source.format : "torch";
}

// Lays out all but the weights that only another format can hold.
OutputLayout lay_out_own_values(const Checkpoint& output, const WriteOptions& options) {
  const Format& format = writable_format(output.format);
  const ValueId weights = find_entry(output, output.weights_entry.value()).value();
  const auto is_foreign = [&](const auto& item) {
    return is_native_to_another(output.tree, item.second, output.format);
  };
  const Items* items = output.tree.items(weights);
  if (!items || std::ranges::none_of(*items, is_foreign)) return format.lay_out(output, options);
  Checkpoint rest = output;  // No writer's layout refers back to its checkpoint.
  std::erase_if(*rest.tree.items(weights), is_foreign);
  OutputLayout layout = format.lay_out(rest, options);
  for (const auto& item : *items) {
    if (is_foreign(item))
      layout.not_stored.push_back("value " + output.tree.key_text(item.first).value_or(""));
  }
  return layout;
}

// Quantization schemes keep a weight's shape in the data of a tensor. That counts as header.
StoredCheckpoint with_contents(StoredCheckpoint stored) {
  Checkpoint& checkpoint = stored.checkpoint;
  std::set<TensorId> found;
  for (ValueId node = 0; checkpoint.has_data && node < std::ssize(checkpoint.tree); ++node) {
    const Items* items = checkpoint.tree.items(node);
    for (size_t i = 0; items && i < items->size(); ++i) {
      const auto* tensor = checkpoint.tree.get<value::Tensor>((*items)[i].second);
      if (tensor && holds_weight_shape(checkpoint.tree.text((*items)[i].first).value_or(""),
                                       checkpoint.tensors[tensor->id]))
        found.insert(tensor->id);
    }
  }
  if (found.empty()) return stored;
  const std::unique_ptr<Source> source = make_source(stored);
  const std::vector<TensorId> ids(found.begin(), found.end());
  for_each_index(ids.size(), source->is_remote(), [&](size_t i) {
    TensorInfo& info = checkpoint.tensors[ids[i]];
    std::string bytes(info.size_bytes(), '\0');
    source->read(ids[i], whole_box(info.shape), reinterpret_cast<std::byte*>(bytes.data()));
    info.content = std::make_shared<const std::string>(std::move(bytes));
  });
  return stored;
}

}  // namespace

StoredCheckpoint open_checkpoint(const Location& path) { return open_checkpoint(probe_path(path)); }

StoredCheckpoint open_checkpoint(const Probe& probe) {
  const Format* format = format_by_content(probe);
  if (!format) {
    const auto member = probe.file ? std::nullopt : find_in_archive(probe.path);
    if (!member) refuse(probe);
    return open_checkpoint(*member);
  }
  StoredCheckpoint stored = format->read(probe);
  refuse_deepspeed_rank(stored.checkpoint);
  // A member has its checksum checked, even if all its tensors lie in other files.
  if (probe.file && probe.path.storage().archive()) stored.records.push_back({.file = probe.file});
  return with_contents(std::move(stored));
}

std::string_view recognized_format(const Probe& probe) {
  const Format* format = format_by_content(probe);
  return format ? format->name : "";
}

bool checkpoint_exists(const Location& path) {
  if (path.status().kind != FileStatus::Kind::absent || is_tensorflow({.path = path})) return true;
  const std::optional<Location> member = find_in_archive(path);
  return member && checkpoint_exists(*member);
}

bool is_checkpoint_folder(const Location& folder) {
  return std::ranges::any_of(kFormats, [&](const Format& format) {
    return format.is_folder && format.recognize({folder, true});
  });
}

std::vector<std::string> writable_formats() {
  std::vector<std::string> names;
  for (const Format& format : kFormats) {
    if (format.lay_out) names.emplace_back(format.name);
  }
  return names;
}

bool has_checkpoint_ending(std::string_view file_name) {
  const Format* named = format_by_ending(file_name);
  const auto has_other = [&](const Format& each) {
    return has_ending(file_name, each.other_ending);
  };
  return (named && named->lay_out && !named->is_export) || std::ranges::any_of(kFormats, has_other);
}

std::optional<std::string_view> unreadable_format_name(std::string_view file_name) {
  const Format* named = format_by_ending(file_name);
  return named && !named->read && !named->name.empty() ? std::optional(named->name) : std::nullopt;
}

bool is_exported_model(std::string_view file_name) {
  const Format* named = format_by_ending(file_name);
  return named && named->is_export;
}

OutputFormat choose_output_format(const std::optional<std::string>& named,
                                  const std::optional<Location>& output, const Checkpoint& source) {
  const Format& format =
      writable_format(named ? lower_case(*named) : default_format(output, source));
  return {std::string(format.name), named.has_value(), format.holds_entries, format.is_folder};
}

OutputLayout lay_out(const Checkpoint& output, const WriteOptions& options) {
  OutputLayout layout = lay_out_own_values(output, options);
  // Only a pickle holds a state dict's `_metadata`, and a folder knows whether it writes one.
  if (output.format != "torch" && output.format != "huggingface")
    leave_out_module_versions(output, layout);
  if (output.format != "dcp" && output.format_details.contains(kDcpAttributesDetail))
    layout.not_stored.emplace_back("the trainer's own attributes in .metadata");
  lay_out_side_files(output, options.path.has_value(), layout);
  return layout;
}

}  // namespace regraft
