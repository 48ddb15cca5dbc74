#include "engine/formats/numpy/pickled_arrays.h"

#include <algorithm>
#include <numeric>

#include "engine/checkpoint/objects.h"
#include "engine/core/limits.h"
#include "engine/formats/bytes.h"
#include "engine/formats/file_cursor.h"
#include "engine/formats/numpy/npy.h"
#include "engine/formats/reading.h"
#include "engine/storage/decoded.h"

namespace regraft {
namespace {

struct PickledArray {
  ValueId shape = 0;
  ValueId dtype = 0;
  ValueId data = 0;
  bool is_fortran = false;
  std::optional<ValueId> axes{};  // If so, `shape` is that in memory, and these permute it.
};

std::optional<PickledArray> as_pickled_array(const Tree& tree, ValueId node) {
  const auto* object = tree.get<value::Object>(node);
  const auto* arguments = object ? tree.elements(object->arguments) : nullptr;
  if (!arguments) return std::nullopt;
  const std::string name = tree.class_name(node);
  const std::vector<ValueId>& given = *arguments;
  if (name.starts_with("numpy.") && name.ends_with("._frombuffer") && given.size() >= 4) {
    const bool has_axes = tree.text(given[3]) == "K" && given.size() > 4;
    return PickledArray{given[2], given[1], given[0], tree.text(given[3]) == "F",
                        has_axes ? std::optional(given[4]) : std::nullopt};
  }
  // JAX passes on what NumPy would be given: a function, its arguments and the state.
  const bool is_jax = name.starts_with("jax.") && name.find("reconstruct") != std::string::npos &&
                      given.size() == 4;
  const std::optional<ValueId> state = is_jax                                       ? given[2]
                                       : name.ends_with(".multiarray._reconstruct") ? object->state
                                                                                    : std::nullopt;
  const auto* fields = state ? tree.elements(*state) : nullptr;
  if (!fields || fields->size() != 5) return std::nullopt;
  const auto* flag = tree.get<bool>((*fields)[3]);
  return PickledArray{(*fields)[1], (*fields)[2], (*fields)[4], flag && *flag};
}

void decode_latin1(const InputFile& file, const LeftData& text,
                   const std::function<void(uint8_t)>& put) {
  FileCursor cursor(file, "pickle");
  cursor.skip(text.offset_bytes);
  cursor.within(text.size_bytes, [&] {
    while (!cursor.done()) {
      const uint8_t first = cursor.byte();
      const uint8_t second = first < 0x80 ? 0x80 : cursor.byte();
      if ((first >= 0x80 && (first & 0xfe) != 0xc2) || (second & 0xc0) != 0x80)
        cursor.fail("has a character that is no byte");
      put(first < 0x80 ? first : static_cast<uint8_t>(first << 6 | (second & 0x3f)));
    }
  });
}

class ArrayFinder {
 public:
  ArrayFinder(Pickle& pickle, const std::shared_ptr<InputFile>& file, StoredCheckpoint& stored)
      : pickle_(pickle), tree_(pickle.tree), file_(file), stored_(stored) {}

  void run() {
    for (ValueId node = 0; node < std::ssize(tree_); ++node) {
      if (const std::optional<PickledArray> array = as_pickled_array(tree_, node))
        replace(node, *array);
    }
    const std::shared_ptr<InputFile> short_arrays =
        memory_input(file_->path(), std::move(short_bytes_));
    for (Record& record : stored_.records) {
      if (!record.file) record.file = short_arrays;
    }
    int64_t bytes_left = kMaxHeaderBytes;
    for (const ValueId node : reachable_nodes(tree_, {pickle_.root})) {
      const auto left = pickle_.left.find(node);
      if (left == pickle_.left.end()) continue;
      bytes_left -= left->second.size_bytes;
      if (bytes_left < 0)
        fail_past_limit(file_->path(), kMaxHeaderBytes, "bytes in a pickle, beside its arrays");
      load(node, left->second);
    }
  }

 private:
  [[noreturn]] void fail() const {
    fail_damaged(file_->path(), "its pickle has an array whose data does not fit its shape");
  }

  Shape integers(ValueId node) const {
    if (!tree_.elements(node)) fail();
    Shape numbers;
    for (const ValueId item : *tree_.elements(node))
      numbers.push_back(tree_.get<int64_t>(item) ? *tree_.get<int64_t>(item) : -1);
    check_shape(file_->path(), "an array in its pickle", numbers);
    return numbers;
  }

  // numpy.dtype is called with a code, or with a class of ml_dtypes.
  std::optional<DType> dtype_of(const value::Object& dtype) const {
    const auto* arguments = tree_.elements(dtype.arguments);
    if (!arguments || arguments->empty()) return std::nullopt;
    const auto* kind = tree_.get<value::Global>(arguments->front());
    if (!kind) return numpy_dtype(tree_.text(arguments->front()).value_or(""));
    return kind->name == "bfloat16" || kind->name.starts_with("float8_") ? parse_dtype(kind->name)
                                                                         : std::nullopt;
  }

  Record data_of(ValueId node, int64_t size_bytes) {
    const auto* bytes = tree_.get<value::Bytes>(node);
    if (!bytes) fail();
    Record record{.file = nullptr, .name = "an array", .size_bytes = size_bytes};
    const auto left = pickle_.left.find(node);
    if (left == pickle_.left.end()) {
      if (std::ssize(bytes->bytes) != size_bytes) fail();
      record.offset_bytes = std::ssize(short_bytes_);
      short_bytes_ += bytes->bytes;
      if (std::ssize(short_bytes_) > kMaxHeaderBytes)
        fail_past_limit(file_->path(), kMaxHeaderBytes, "bytes of header");
      return record;
    }
    const LeftData data = left->second;
    if (data.is_latin1 ? data.size_bytes < size_bytes : data.size_bytes != size_bytes) fail();
    const auto decode = [data](const InputFile& file, const auto& put) {
      decode_latin1(file, data, put);
    };
    record.file =
        data.is_latin1 ? decoded_.add(file_, "an array in its pickle", size_bytes, decode) : file_;
    record.offset_bytes = data.is_latin1 ? 0 : data.offset_bytes;
    return record;
  }

  void replace(ValueId node, const PickledArray& array) {
    const Shape stored_shape = integers(array.shape);
    // np.save wraps a dict, or a list of arrays of several sizes, in an array of objects.
    if (const auto* objects = tree_.elements(array.data);
        objects && node == pickle_.root && stored_shape.size() < 2) {
      pickle_.root = stored_shape.empty() && objects->size() == 1 ? objects->front() : array.data;
      return;
    }
    const auto* spelling = tree_.get<value::Object>(array.dtype);
    const std::optional<DType> dtype = spelling ? dtype_of(*spelling) : std::nullopt;
    if (!dtype) return;
    TensorInfo info{*dtype, stored_shape};
    Chunk chunk =
        add_record(stored_, data_of(array.data, info.size_bytes()), whole_box(info.shape));
    const auto* state = spelling->state ? tree_.elements(*spelling->state) : nullptr;
    chunk.big_endian = state && state->size() > 1 && tree_.text((*state)[1]) == ">";
    if (array.is_fortran) {
      chunk.strides = row_major_strides(Shape(stored_shape.rbegin(), stored_shape.rend()));
      std::ranges::reverse(chunk.strides);
    }
    if (array.axes) {
      const Shape axes = integers(*array.axes);
      Shape in_order(stored_shape.size());
      std::iota(in_order.begin(), in_order.end(), 0);
      if (!std::ranges::is_permutation(axes, in_order)) fail();
      const Shape strides = chunk.strides;
      for (size_t i = 0; i < axes.size(); ++i)
        std::tie(info.shape[i], chunk.strides[i]) =
            std::pair(stored_shape[axes[i]], strides[axes[i]]);
      chunk.box = whole_box(info.shape);
    }
    tree_[node] = value::Tensor{add_tensor(stored_, std::move(info), {std::move(chunk)})};
  }

  void load(ValueId node, const LeftData& data) {
    auto* bytes = std::get_if<value::Bytes>(&tree_[node]);
    std::string& content = bytes ? bytes->bytes : std::get<std::string>(tree_[node]);
    if (!data.is_latin1) content = file_->read_string(data.offset_bytes, data.size_bytes);
    if (data.is_latin1)
      decode_latin1(*file_, data, [&](uint8_t byte) { content += static_cast<char>(byte); });
  }

  Pickle& pickle_;
  Tree& tree_;
  const std::shared_ptr<InputFile>& file_;
  StoredCheckpoint& stored_;
  DecodedFiles decoded_;
  std::string short_bytes_;
};

}  // namespace

StoredCheckpoint with_arrays_as_tensors(Pickle pickle, const std::shared_ptr<InputFile>& file) {
  StoredCheckpoint stored;
  stored.checkpoint.path = file->path();
  ArrayFinder(pickle, file, stored).run();
  stored.checkpoint.tree = reachable_part(std::move(pickle.tree), pickle.root, file->path());
  return stored;
}

}  // namespace regraft
