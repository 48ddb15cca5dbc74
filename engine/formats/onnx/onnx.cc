// Finds the initializers in ONNX's protobuf, without reading their data.

#include "engine/formats/onnx/onnx.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/file_cursor.h"
#include "engine/formats/folder.h"
#include "engine/formats/reading.h"
#include "engine/storage/decoded.h"

namespace regraft {
namespace {

constexpr const char* kOnnxPart = "ONNX protobuf";

struct OnnxType {
  uint64_t code;
  DType dtype;
  uint64_t list;  // The field that holds its values, if they are not raw.
};
enum OnnxList : uint8_t {
  kFloats = 4,
  kInt32s = 5,
  kInt64s = 7,
  kRaw = 9,
  kDoubles = 10,
  kUint64s = 11
};
constexpr OnnxType kOnnxTypes[] = {
    {1, DType::float32, kFloats},
    {2, DType::uint8, kInt32s},
    {3, DType::int8, kInt32s},
    {4, DType::uint16, kInt32s},
    {5, DType::int16, kInt32s},
    {6, DType::int32, kInt32s},
    {7, DType::int64, kInt64s},
    {9, DType::boolean, kInt32s},
    {10, DType::float16, kInt32s},
    {11, DType::float64, kDoubles},
    {12, DType::uint32, kUint64s},
    {13, DType::uint64, kUint64s},
    {14, DType::complex64, kFloats},
    {15, DType::complex128, kDoubles},
    {16, DType::bfloat16, kInt32s},
    {17, DType::float8_e4m3fn, kInt32s},
    {18, DType::float8_e4m3fnuz, kInt32s},
    {19, DType::float8_e5m2, kInt32s},
    {20, DType::float8_e5m2fnuz, kInt32s},
    {24, DType::float8_e8m0fnu, kInt32s},
};

// Calls `visit` with each field's number and size, with the cursor confined to its content. The
// size of a lone varint is not known, so that comes as `integer` and with no content.
void for_each_onnx_field(FileCursor& cursor,
                         const std::function<void(uint64_t number, uint64_t size_bytes,
                                                  std::optional<uint64_t> integer)>& visit) {
  while (!cursor.done()) {
    const uint64_t tag = cursor.varint();
    const uint64_t type = tag & 7;
    if (tag < 8 || (type > 2 && type != 5)) cursor.fail("has a field of no known kind");
    const std::optional<uint64_t> integer =
        type == 0 ? std::optional(cursor.varint()) : std::nullopt;
    const uint64_t size_bytes = type == 0 ? 0 : type == 2 ? cursor.varint() : type == 1 ? 8 : 4;
    cursor.within(size_bytes, [&] { visit(tag >> 3, size_bytes, integer); });
  }
}

// A repeated number may come packed, or as a field for each.
void for_each_integer(FileCursor& cursor, std::optional<uint64_t> lone,
                      const std::function<void(uint64_t)>& visit) {
  if (lone) visit(*lone);
  while (!cursor.done()) visit(cursor.varint());
}

struct OnnxTensor {
  struct Data {
    int64_t offset_bytes = 0;  // Of the last part.
    int64_t size_bytes = 0;
    int64_t parts = 0;
  };
  int64_t start_bytes = 0;
  int64_t size_bytes = 0;
  std::string name{};
  Shape shape{};
  uint64_t type = 0;
  std::map<uint64_t, Data> data{};
  std::map<std::string, std::string> external{};
  bool is_external = false;
};

class OnnxReader {
 public:
  OnnxReader(const Probe& probe, StoredCheckpoint& stored)
      : file_(probe.file), cursor_(*probe.file, kOnnxPart), stored_(stored) {}

  void read_model() {
    bool has_graph = false;
    for_each_onnx_field(cursor_, [&](uint64_t number, uint64_t, auto) {
      has_graph |= number == 7;
      if (number == 7) read_graph();
    });
    if (!has_graph) cursor_.fail("has no graph, or it is another kind of protobuf");
    if (constants_ > 0)
      stored_.checkpoint.notes.push_back(
          fmt::format("the values of {} are left out, since only initializers are read",
                      counted(constants_, "large Constant node")));
  }

 private:
  void read_graph() {
    for_each_onnx_field(cursor_, [&](uint64_t number, uint64_t size_bytes, auto) {
      if (number == 1) read_node();
      if (number == 5) add_initializer(read_tensor(size_bytes));
      if (number == 15) refuse_tensor("a sparse initializer");
    });
  }

  // Exporters put many shapes and scalars into constants, and some put weights there.
  void read_node() {
    constexpr uint64_t kLargeConstantBytes = 256;
    for_each_onnx_field(cursor_, [&](uint64_t field, uint64_t, auto) {
      if (field != 5) return;
      for_each_onnx_field(cursor_, [&](uint64_t number, uint64_t size_bytes, auto) {
        if (number == 6 || number == 11) read_graph();
        if (number == 5 && size_bytes > kLargeConstantBytes) ++constants_;
      });
    });
  }

  OnnxTensor read_tensor(uint64_t whole_bytes) {
    OnnxTensor tensor{cursor_.offset_bytes(), static_cast<int64_t>(whole_bytes)};
    for_each_onnx_field(
        cursor_, [&](uint64_t number, uint64_t size_bytes, std::optional<uint64_t> integer) {
          if (number == 1) {
            for_each_integer(cursor_, integer, [&](uint64_t size) {
              if (std::ssize(tensor.shape) <= kMaxRank)
                tensor.shape.push_back(static_cast<int64_t>(size));
            });
          } else if (number == 2) {
            tensor.type = integer.value_or(0);
          } else if (number == 3) {
            refuse_tensor("an initializer in segments");
          } else if (number == 8) {
            tensor.name = cursor_.take(size_bytes);
          } else if (number == 13) {
            std::array<std::string, 2> pair;
            for_each_onnx_field(cursor_, [&](uint64_t side, uint64_t size, auto) {
              pair[side == 1 ? 0 : 1] = cursor_.take(size);
            });
            tensor.external[pair[0]] = pair[1];
          } else if (number == 14) {
            tensor.is_external = integer == 1;
          } else if (number <= kUint64s) {
            OnnxTensor::Data& data = tensor.data[number];
            data = {cursor_.offset_bytes(), static_cast<int64_t>(size_bytes), data.parts + 1};
          }
        });
    return tensor;
  }

  [[noreturn]] void refuse_tensor(const std::string& what) const {
    throw BadInput(fmt::format("{} is an ONNX model with {}, which cannot be read",
                               file_->path().string(), what),
                   "convert it with onnx.numpy_helper, and save the arrays as safetensors");
  }

  Record external_data(OnnxTensor& tensor, int64_t size_bytes) {
    const auto number = [&](const char* key, int64_t fallback) {
      const std::string& text = tensor.external[key];
      if (!text.empty() && std::from_chars(text.data(), text.data() + text.size(), fallback).ptr !=
                               text.data() + text.size())
        fallback = -1;
      return fallback;
    };
    std::shared_ptr<InputFile>& file = files_[tensor.external["location"]];
    if (!file) file = open_named_file(file_->path(), tensor.external["location"]);
    const int64_t offset_bytes = number("offset", 0);
    if (offset_bytes < 0 || number("length", size_bytes) != size_bytes)
      cursor_.fail("gives no fitting place for " + tensor.name);
    if (size_bytes > file->size_bytes() - offset_bytes)
      fail_cut_off(file->path(), "it ends inside the ONNX initializer " + tensor.name);
    return {file, tensor.name, offset_bytes, size_bytes};
  }

  // Of each varint, the low bytes are the value, or a float's bits.
  Record listed_data(const OnnxTensor& tensor, const OnnxType& type, int64_t size_bytes) {
    const auto decode = [start = tensor.start_bytes, whole = tensor.size_bytes, type](
                            const InputFile& file, const auto& put) {
      FileCursor cursor(file, kOnnxPart);
      cursor.skip(start);
      cursor.within(whole, [&] {
        for_each_onnx_field(cursor, [&](uint64_t number, uint64_t, std::optional<uint64_t> lone) {
          if (number != type.list) return;
          while ((number == kFloats || number == kDoubles) && !cursor.done()) put(cursor.byte());
          for_each_integer(cursor, lone, [&](uint64_t bits) {
            for (int64_t i = 0; i < regraft::size_bytes(type.dtype); ++i)
              put(static_cast<uint8_t>(bits >> (8 * (i % 8))));
          });
        });
      });
    };
    if (element_count(tensor.shape) > tensor.size_bytes)
      cursor_.fail("has too few values for " + tensor.name);
    return {decoded_.add(file_, "the ONNX initializer " + tensor.name, size_bytes, decode),
            tensor.name, 0, size_bytes};
  }

  void add_initializer(OnnxTensor tensor) {
    const auto* type = std::ranges::find(kOnnxTypes, tensor.type, &OnnxType::code);
    if (type == std::end(kOnnxTypes))
      refuse_tensor(fmt::format("{}, of the data type {}", tensor.name, tensor.type));
    check_shape(file_->path(), "the ONNX initializer " + tensor.name, tensor.shape);
    TensorInfo info{type->dtype, tensor.shape};
    const bool is_raw = tensor.data.contains(kRaw);
    const OnnxTensor::Data data = tensor.data[is_raw ? uint64_t{kRaw} : type->list];
    Record record{file_, tensor.name, data.offset_bytes, data.size_bytes};
    if (tensor.is_external) {
      record = external_data(tensor, info.size_bytes());
    } else if (!is_raw && (data.parts > 1 || (type->list != kFloats && type->list != kDoubles))) {
      record = listed_data(tensor, *type, info.size_bytes());
    }
    if (record.size_bytes != info.size_bytes())
      cursor_.fail(fmt::format("has data for {} that does not fit its shape", tensor.name));
    Chunk chunk = add_record(stored_, std::move(record), whole_box(info.shape));
    add_weight(stored_.checkpoint, tensor.name,
               value::Tensor{add_tensor(stored_, std::move(info), {std::move(chunk)})});
  }

  std::shared_ptr<InputFile> file_;
  FileCursor cursor_;
  StoredCheckpoint& stored_;
  DecodedFiles decoded_;
  std::map<std::string, std::shared_ptr<InputFile>> files_;
  int64_t constants_ = 0;
};

}  // namespace

// A ModelProto starts with its IR version, and then one of its other fields.
bool is_onnx(const Probe& probe) {
  return probe.head.size() > 2 && probe.head[0] == '\x08' &&
         std::string_view("\x12\x1a\x22\x28\x32\x3a\x42").find(probe.head[2]) !=
             std::string_view::npos;
}

StoredCheckpoint read_onnx(const Probe& probe) {
  StoredCheckpoint stored = flat_checkpoint(probe.path, "onnx");
  stored.checkpoint.has_order = false;
  OnnxReader(probe, stored).read_model();
  return stored;
}

}  // namespace regraft
