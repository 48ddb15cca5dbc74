#include "engine/formats/numpy/npz.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/native_value.h"
#include "engine/formats/numpy/array_pickle.h"
#include "engine/formats/numpy/npy.h"
#include "engine/formats/reading.h"
#include "engine/formats/writing.h"
#include "engine/formats/zip/zip_fields.h"
#include "engine/formats/zip/zip_reader.h"
#include "engine/formats/zip/zip_writer.h"

namespace regraft {
namespace {

constexpr std::string_view kArrayExtension = ".npy";
// The stamp goes in the zip comment, after this prefix. As a member, np.load would list it.
constexpr std::string_view kStampComment = "regraft:";

void add_array(StoredCheckpoint& stored, const std::string& name, const NpyHeader& header,
               int64_t header_bytes, Record record) {
  TensorInfo info{*header.dtype, header.shape};
  if (header_bytes + info.size_bytes() > record.size_bytes) {
    fail_cut_off(stored.checkpoint.path, fmt::format("{} is shorter than its shape", name));
  }
  Chunk chunk = add_record(stored, std::move(record), whole_box(info.shape));
  chunk.offset_bytes = header_bytes;
  chunk.big_endian = header.big_endian;
  if (header.fortran_order) {
    chunk.strides = row_major_strides(Shape(info.shape.rbegin(), info.shape.rend()));
    std::ranges::reverse(chunk.strides);
  }
  add_weight(stored.checkpoint, name,
             value::Tensor{add_tensor(stored, std::move(info), {std::move(chunk)})});
}

}  // namespace

bool is_npz(const Probe& probe) {
  if (probe.head.starts_with(zip::kEnd)) return true;
  if (!probe.head.starts_with(zip::kLocalHeader) ||
      std::ssize(probe.head) < zip::kLocalHeaderBytes) {
    return false;
  }
  const auto name_bytes = static_cast<int64_t>(little_endian(probe.head.substr(26, 2)));
  return zip::kLocalHeaderBytes + name_bytes <= probe.file->size_bytes() &&
         probe.file->read_string(zip::kLocalHeaderBytes, name_bytes).ends_with(kArrayExtension);
}

StoredCheckpoint read_npz(const Probe& probe) {
  const ZipReader zip(probe.file);
  const Location& path = probe.path;
  StoredCheckpoint stored = flat_checkpoint(path, "npz");
  int64_t other_bytes = 0;
  for (const ZipMember& member : zip.members()) {
    zip.check_name(member);
    if (member.name.ends_with('/')) continue;
    if (!member.name.ends_with(kArrayExtension)) {
      throw BadInput(
          fmt::format("{} holds {}, which is no NumPy array", path.string(), member.name),
          "save the arrays alone with np.savez");
    }
    const std::string name = member.name.substr(0, member.name.size() - kArrayExtension.size());
    const int64_t header_bytes =
        npy_header_bytes(zip.read_start(member, kNpyPreambleBytes), path, name);
    const NpyHeader header = parse_npy_header(zip.read_start(member, header_bytes), path, name);
    if (header.dtype) {
      add_array(stored, name, header, header_bytes, zip.locate(member));
    } else {
      // An array of strings or objects is carried along as the raw bytes of its .npy file.
      other_bytes += member.size_bytes;
      if (other_bytes > kMaxTextBytes)
        fail_past_limit(path, kMaxTextBytes, "bytes of strings and objects");
      Tree& tree = stored.checkpoint.tree;
      add_weight(stored.checkpoint, name,
                 native_value(tree, "npz", tree.add(value::Bytes{zip.read(member)})));
    }
  }
  if (zip.comment().starts_with(kStampComment)) {
    stored.checkpoint.stamp =
        parse_stamp(zip.comment().substr(kStampComment.size()), path.string());
  }
  return stored;
}

OutputLayout lay_out_npz(const Checkpoint& output, const WriteOptions& options) {
  OutputLayout layout = layout_beside(options);
  layout.checksum_kind = ChecksumKind::crc32;
  ZipWriter zip;
  for (const Weight& weight : flat_weights(output, layout)) {
    if (!is_utf8(weight.name) || weight.name.find('\0') != std::string::npos) {
      throw BadInput(fmt::format("npz cannot hold the name {}", weight.name), "rename the tensor");
    }
    std::string member = weight.name + std::string(kArrayExtension);
    const auto* bytes = output.tree.get<value::Bytes>(native_content(output.tree, weight.value));
    if (weight.tensor) {
      const TensorInfo& info = output.tensors[*weight.tensor];
      zip.add(std::move(member), make_npy_header(info, weight.name), *weight.tensor,
              info.size_bytes());
    } else if (bytes && bytes->bytes.starts_with(kNpyMagic)) {
      zip.add(std::move(member), bytes->bytes);
    } else if (!is_carried_unseen(output, weight, "npz")) {
      layout.not_stored.push_back("value " + weight.name);
    }
  }
  leave_out_metadata(output, layout);
  const std::string comment =
      output.stamp.empty() ? "" : std::string(kStampComment) + stamp_json(output.stamp);
  layout.files.push_back(std::move(zip).finish(output_name(options), comment));
  layout.files.back().entry_point = true;
  return layout;
}

bool is_npy(const Probe& probe) { return probe.head.starts_with(kNpyMagic); }

StoredCheckpoint read_npy(const Probe& probe) {
  const Location& path = probe.path;
  const int64_t size_bytes = probe.file->size_bytes();
  const int64_t header_bytes = npy_header_bytes(probe.head, path, "it");
  if (header_bytes > size_bytes) fail_cut_off(path, "it ends inside its header");
  const NpyHeader header =
      parse_npy_header(probe.file->read_string(0, header_bytes), path, "its array");
  if (header.holds_objects) return read_array_pickle_at(probe, header_bytes);
  if (!header.dtype) {
    throw BadInput(path.string() + " holds strings or records, not numbers",
                   "load it with NumPy, and save its numbers with np.savez");
  }
  StoredCheckpoint stored = flat_checkpoint(path, "npz");
  add_array(stored, "tensor", header, header_bytes,
            {.file = probe.file, .name = "its array", .size_bytes = size_bytes});
  return stored;
}

}  // namespace regraft
