#include "engine/formats/formats.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/dcp/dcp.h"
#include "engine/formats/description/description.h"
#include "engine/formats/folder.h"
#include "engine/formats/huggingface/huggingface.h"
#include "engine/formats/numpy/npz.h"
#include "engine/formats/refusals.h"
#include "engine/formats/safetensors/safetensors.h"
#include "engine/formats/tensorflow/tensorflow.h"
#include "engine/formats/torch/torch.h"

namespace regraft {
namespace {

struct Format {
  std::string_view name;
  bool (*recognize)(const Probe&);
  StoredCheckpoint (*read)(const Probe&);
  OutputLayout (*lay_out)(const Checkpoint&, const WriteOptions&) = nullptr;
  std::array<std::string_view, 6> endings{};  // Of an output's name.
  bool holds_entries = false;
  bool is_folder = false;
};

// The first that recognizes an input reads it.
constexpr Format kFormats[] = {
    {"safetensors", is_safetensors, read_safetensors, lay_out_safetensors, {".safetensors"}},
    {"npz", is_npz, read_npz, lay_out_npz, {".npz"}},
    {"npy", is_npy, read_npy},
    {"torch",
     is_torch_zip,
     read_torch_zip,
     lay_out_torch,
     {".pt", ".pth", ".bin", ".ckpt", ".pt.tar", ".pth.tar"},
     true},
    {"legacy torch", is_legacy_torch, read_legacy_torch},
    {"huggingface", is_huggingface, read_huggingface, lay_out_huggingface, {}, false, true},
    {"dcp", is_dcp, read_dcp, lay_out_dcp, {}, true, true},
    {"tensorflow", is_tensorflow, read_tensorflow, lay_out_tensorflow},
    {"description", is_description, read_description},
};

// Whoever names an output so expects a format that is not written.
constexpr std::string_view kForeignEndings[] = {".gguf",  ".h5",      ".hdf5", ".json",
                                                ".keras", ".msgpack", ".npy",  ".onnx",
                                                ".pb",    ".tflite",  ".yaml", ".yml"};

const Format* writable_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &Format::name);
  return found != std::end(kFormats) && found->lay_out ? found : nullptr;
}

}  // namespace

StoredCheckpoint open_checkpoint(const Path& path) { return open_checkpoint(probe_path(path)); }

StoredCheckpoint open_checkpoint(const Probe& probe) {
  for (const Format& format : kFormats) {
    if (format.recognize(probe)) return format.read(probe);
  }
  refuse(probe);
}

bool checkpoint_exists(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) || is_tensorflow({.path = path});
}

std::vector<std::string> writable_formats() {
  std::vector<std::string> names;
  for (const Format& format : kFormats) {
    if (format.lay_out) names.emplace_back(format.name);
  }
  return names;
}

bool format_holds_entries(std::string_view name) {
  const Format* format = writable_format(name);
  return format && format->holds_entries;
}

bool format_is_folder(std::string_view name) {
  const Format* format = writable_format(name);
  return format && format->is_folder;
}

std::string default_format(const std::optional<Path>& output, const Checkpoint& source) {
  const std::string name = lower_case(output.value_or("").filename().string());
  const auto ends_name = [&](std::string_view end) { return !end.empty() && name.ends_with(end); };
  if (ends_name(".ckpt") && source.format == "tensorflow") return source.format;
  for (const Format& format : kFormats) {
    if (std::ranges::any_of(format.endings, ends_name)) return std::string(format.name);
  }
  if (std::ranges::any_of(kForeignEndings, ends_name)) {
    throw BadInput(fmt::format("{} is named for a format that cannot be written", output->string()),
                   "end its name with .safetensors, .pt or .npz, or give --format");
  }
  return writable_format(source.format) ? source.format : "torch";
}

OutputLayout lay_out(const Checkpoint& output, const WriteOptions& options) {
  const Format* format = writable_format(output.format);
  if (!format) {
    throw BadInput(fmt::format("there is no output format {}", output.format),
                   spelling_help(output.format, writable_formats()));
  }
  OutputLayout layout = format->lay_out(output, options);
  lay_out_side_files(output, options.path.has_value(), layout);
  return layout;
}

}  // namespace regraft
