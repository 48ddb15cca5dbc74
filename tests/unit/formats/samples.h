#pragma once

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <string>
#include <vector>

#include "engine/core/errors.h"
#include "engine/formats/bytes.h"
#include "engine/formats/formats.h"
#include "engine/formats/zip/zip_writer.h"

// Files made by hand, to be wrong in one way each.
namespace regraft::samples {

inline StoredCheckpoint open_bytes(std::string content, const Path& name = "sample") {
  return open_checkpoint(probe_file(memory_input(name, std::move(content))));
}

inline Weights weights_of(const Checkpoint& checkpoint,
                          const std::vector<std::string>& choices = {}) {
  Diagnostics diagnostics;
  std::optional<Weights> weights = find_weights(checkpoint, choices, diagnostics);
  if (!weights) throw BadInput(diagnostics.at(0));
  return std::move(*weights);
}

inline std::vector<std::string> names_of(const Checkpoint& checkpoint) {
  std::vector<std::string> names;
  for (const Weight& weight : weights_of(checkpoint).items) names.push_back(weight.name);
  return names;
}

// The message and help with which a step is refused.
template <class Step>
doctest::String refusal_of(Step step) {
  try {
    step();
  } catch (const BadInput& refusal) {
    return (refusal.what() + (" | " + refusal.diagnostic.help)).c_str();
  }
  return "not refused";
}

inline doctest::String refusal(std::string content, const Path& name = "sample") {
  return refusal_of([&] { weights_of(open_bytes(std::move(content), name).checkpoint); });
}

inline std::string number_bytes(uint64_t number, int size_bytes) {
  std::string bytes;
  append_little_endian(bytes, number, size_bytes);
  return bytes;
}

inline std::string repeated(std::string_view text, size_t count) {
  std::string all;
  for (size_t i = 0; i < count; ++i) all += text;
  return all;
}

inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

// The file, with zeros for its tensors and their checksums.
inline std::string file_bytes(const FileLayout& file) {
  std::string content(file.size_bytes, '\0');
  for (const Patch& patch : file.framing(std::vector<uint32_t>(100))) {
    content.replace(patch.offset_bytes, patch.bytes.size(), patch.bytes);
  }
  return content;
}

inline std::string zip_of(const std::vector<std::pair<std::string, std::string>>& members) {
  ZipWriter zip;
  for (const auto& [name, content] : members) zip.add(name, content);
  return file_bytes(std::move(zip).finish("sample"));
}

// Pickles are written with the text opcodes, to be readable. This is a view of storage 0, which has
// four float32.
inline std::string tensor_pickle(std::string_view view = "I0\n(I4\nt(I1\nt") {
  return fmt::format(
      "ctorch._utils\n_rebuild_tensor_v2\n((Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI4\ntQ{}"
      "I00\n}}tR",
      view);
}

inline std::string torch_of(const std::string& pickle) {
  return zip_of({{"a/data.pkl", pickle + "."}, {"a/data/0", std::string(16, '\1')}});
}

}  // namespace regraft::samples
