#include "tests/fuzz/exercise.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "engine/checkpoint/plain_data.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/writing.h"

namespace regraft {
namespace {

constexpr int64_t kSmallBytes = 1 << 16;

void require(bool promise, const std::string& what) {
  if (promise) return;
  std::fprintf(stderr, "broken promise: %s\n", what.c_str());
  std::abort();
}

void unless_refused(const std::function<void()>& step) {
  try {
    step();
  } catch (const BadInput& refusal) {
    require(refusal.what()[0] != '\0', "a refusal has a message");
  }
}

StoredCheckpoint reopen(std::string content) {
  try {
    return open_checkpoint(probe_file(memory_input("again", std::move(content))));
  } catch (const BadInput& refusal) {
    require(false, std::string("what we write can be read: ") + refusal.what());
    throw;
  }
}

void require_same_weights(const Checkpoint& a, const Weights& weights, const Checkpoint& b) {
  Diagnostics diagnostics;
  const std::optional<Weights> again = find_weights(b, {{weights.entry}}, diagnostics);
  require(again && again->items.size() == weights.items.size(), "the weights are found again");
  for (size_t i = 0; i < weights.items.size(); ++i) {
    const Weight& one = weights.items[i];
    const Weight& other = again->items[i];
    require(one.name == other.name, "names survive");
    require(one.tensor.has_value() == other.tensor.has_value(), "tensors stay tensors");
    if (!one.tensor) continue;
    require(a.tensors[*one.tensor].shape == b.tensors[*other.tensor].shape, "shapes survive");
    require(dtypes_agree(a.tensors[*one.tensor].dtype, b.tensors[*other.tensor].dtype),
            "dtypes survive");
  }
}

// The file with zeros for its tensors.
std::string framed(const Checkpoint& output, const FileLayout& file) {
  std::string content(file.size_bytes, '\0');
  for (const Patch& patch : file.framing(std::vector<uint32_t>(output.tensors.size()))) {
    require(patch.offset_bytes + std::ssize(patch.bytes) <= file.size_bytes, "patches fit");
    content.replace(patch.offset_bytes, patch.bytes.size(), patch.bytes);
  }
  return content;
}

void write_everywhere(Checkpoint output, const Weights& weights) {
  if (!output.tree.items(weights.node)) return;
  output.weights_entry = weights.entry;
  const bool has_tensor = std::ranges::any_of(
      weights.items, [](const Weight& weight) { return weight.tensor.has_value(); });
  for (const std::string& format : writable_formats()) {
    output.format = format;
    unless_refused([&] {
      const OutputLayout layout = lay_out(output, {});
      Weights stored = weights;
      std::erase_if(stored.items, [&](const Weight& weight) {
        return !weight.tensor && std::ranges::count(layout.not_stored, "value " + weight.name) > 0;
      });
      for (const FileLayout& file : layout.files) {
        if (file.size_bytes > kSmallBytes || file.copy_from) continue;
        std::string content = framed(output, file);
        if (format == "torch" && file.entry_point && output.has_data && has_tensor) {
          require_same_weights(output, stored, reopen(std::move(content)).checkpoint);
        }
      }
    });
  }
}

void read_small_tensors(const Source& source) {
  const std::vector<TensorInfo>& tensors = source.checkpoint().tensors;
  for (TensorId id = 0; id < std::min<int64_t>(std::ssize(tensors), 16); ++id) {
    const int64_t size_bytes = tensors[id].size_bytes();
    if (size_bytes == 0 || size_bytes > kSmallBytes) continue;
    std::vector<std::byte> values(size_bytes);
    source.read(id, whole_box(tensors[id].shape), values.data());
  }
}

}  // namespace

void exercise(const std::function<StoredCheckpoint()>& open) {
  unless_refused([&] {
    const std::unique_ptr<Source> source = make_source(open());
    const Checkpoint& checkpoint = source->checkpoint();
    if (checkpoint.has_data) unless_refused([&] { read_small_tensors(*source); });
    Diagnostics diagnostics;
    const std::optional<Weights> weights = find_weights(checkpoint, {}, diagnostics);
    // A few braces can name a million tensors, which is allowed, and too slow to try here.
    if (!weights || checkpoint.tree.size() > 5000) return;
    plain_entries(checkpoint, *weights);
    const bool as_json = checkpoint.tree.size() % 2 == 0;
    require_same_weights(checkpoint, *weights,
                         reopen(describe(checkpoint, *weights, as_json)).checkpoint);
    write_everywhere(checkpoint, *weights);
  });
}

void exercise_file(std::string content, bool (*recognize)(const Probe&)) {
  const Probe probe = probe_file(memory_input("/nonexistent/input", std::move(content)));
  if (recognize(probe)) exercise([&] { return open_checkpoint(probe); });
}

}  // namespace regraft
