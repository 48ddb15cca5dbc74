#include "engine/backend/hdf5/datasets.h"

#include <array>
#include <string>
#include <vector>

#include "engine/backend/hdf5/calls.h"

namespace regraft::lister {
namespace {

using Sizes = std::vector<hsize_t>;

constexpr size_t kChunksInOneMessage = 1024;

std::string float_name(hid_t type, size_t bits) {
  size_t sign_at = 0;
  size_t exponent_at = 0;
  size_t exponent = 0;
  size_t mantissa_at = 0;
  size_t mantissa = 0;
  checked(H5Tget_fields(type, &sign_at, &exponent_at, &exponent, &mantissa_at, &mantissa));
  if (sign_at != bits - 1 || mantissa_at != 0 || exponent_at != mantissa ||
      exponent + mantissa != sign_at || H5Tget_norm(type) != H5T_NORM_IMPLIED)
    return "odd floats";
  const auto is = [&](size_t all_bits, size_t exponent_bits) {
    return bits == all_bits && exponent == exponent_bits &&
           H5Tget_ebias(type) == (size_t{1} << (exponent_bits - 1)) - 1;
  };
  if (is(16, 5) || is(32, 8) || is(64, 11)) return "float" + std::to_string(bits);
  return is(16, 8) ? "bfloat16" : "odd floats";
}

// Whether the two members of an enumeration or a record have these names.
bool has_members(hid_t type, const char* first, const char* second) {
  return H5Tget_nmembers(type) == 2 && H5Tget_member_index(type, first) == 0 &&
         H5Tget_member_index(type, second) == 1;
}

// PyTorch's name for the type, or else some words for it.
std::string type_name(hid_t type) {
  const size_t bits = 8 * H5Tget_size(type);
  const H5T_class_t kind = checked(H5Tget_class(type));
  if (kind == H5T_STRING) return "text";
  if (kind == H5T_REFERENCE) return "references";
  if (kind == H5T_OPAQUE) return "opaque" + std::to_string(bits);
  if (kind == H5T_ENUM) {  // h5py's booleans are one.
    const std::string base = type_name(Handle(H5Tget_super(type)));
    return base == "int8" && has_members(type, "FALSE", "TRUE") ? "bool" : base;
  }
  if (kind == H5T_COMPOUND && has_members(type, "r", "i")) {  // And so are its complex numbers.
    const Handle part(H5Tget_member_type(type, 0));
    if (type_name(part) == "float" + std::to_string(bits / 2) &&
        H5Tequal(part, Handle(H5Tget_member_type(type, 1))) > 0 &&
        H5Tget_member_offset(type, 0) == 0 && H5Tget_member_offset(type, 1) == bits / 16)
      return "complex" + std::to_string(bits);
  }
  if (kind != H5T_INTEGER && kind != H5T_FLOAT) return "records or sequences";
  const H5T_order_t order = H5Tget_order(type);
  if (H5Tget_precision(type) != bits || H5Tget_offset(type) != 0 ||
      (order != H5T_ORDER_LE && order != H5T_ORDER_BE))
    return "padded numbers";
  if (kind == H5T_FLOAT) return float_name(type, bits);
  return (H5Tget_sign(type) == H5T_SGN_NONE ? "uint" : "int") + std::to_string(bits);
}

std::vector<uint8_t> fill_value(hid_t settings, hid_t type) {
  std::vector<uint8_t> bytes(H5Tget_size(type));
  H5D_fill_value_t state{};
  checked(H5Pfill_value_defined(settings, &state));
  if (state == H5D_FILL_VALUE_USER_DEFINED)
    checked(H5Pget_fill_value(settings, type, bytes.data()));
  return bytes;
}

Json filters_of(hid_t settings) {
  Json filters = Json::array();
  for (int i = 0; i < checked(H5Pget_nfilters(settings)); ++i) {
    unsigned first_value = 0;
    size_t count = 1;
    std::array<char, 64> name{};
    const H5Z_filter_t id = checked(H5Pget_filter2(settings, i, nullptr, &count, &first_value,
                                                   name.size() - 1, name.data(), nullptr));
    filters.push_back({id, first_value, name.data()});
  }
  return filters;
}

// Moves to the next chunk in row-major order. Returns false after the last.
bool advance(Sizes& start, const Sizes& chunk, const Sizes& shape) {
  for (size_t axis = shape.size(); axis-- > 0; start[axis] = 0) {
    start[axis] += chunk[axis];
    if (start[axis] < shape[axis]) return true;
  }
  return false;
}

// Chunks are looked up as a read would, since H5Dget_chunk_info goes through the whole index for
// each, and 1.10 has no H5Dchunk_iter.
void tell_chunks(hid_t dataset, hid_t space, hid_t settings, const Sizes& shape,
                 const Sizes& chunk) {
  hsize_t left = 0;
  checked(H5Dget_num_chunks(dataset, space, &left));
  unsigned options = 0;
  checked(H5Pget_chunk_opts(settings, &options));
  Json rows = Json::array();
  Sizes start(shape.size());
  for (uint64_t index = 0, more = 1; left > 0 && more;
       ++index, more = advance(start, chunk, shape)) {
    hsize_t size_bytes = 0;
    if (H5Dget_chunk_storage_size(dataset, start.data(), &size_bytes) < 0 || size_bytes == 0)
      continue;
    uint32_t skipped = 0;
    const haddr_t offset_bytes = offset_read_by([&](void* buffer) {
#if H5_VERSION_GE(2, 0, 0)
      size_t room_bytes = size_bytes;
      checked(H5Dread_chunk2(dataset, H5P_DEFAULT, start.data(), &skipped, buffer, &room_bytes));
#else
      checked(H5Dread_chunk(dataset, H5P_DEFAULT, start.data(), &skipped, buffer));
#endif
    });
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const bool is_partial = start[axis] + chunk[axis] > shape[axis];
      if (is_partial && (options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) != 0) skipped = UINT32_MAX;
    }
    rows.push_back({index, offset_bytes, size_bytes, skipped});
    if (--left > 0 && rows.size() < kChunksInOneMessage) continue;
    tell({{"chunks", rows}});
    rows.clear();
  }
  if (left > 0) throw std::runtime_error("its index has chunks that cannot be found");
}

}  // namespace

void tell_dataset(hid_t dataset, Json message) {
  const Handle settings(H5Dget_create_plist(dataset));
  const H5D_layout_t layout = checked(H5Pget_layout(settings));
  // This comes first, since even the shape of a virtual dataset is looked up in other files.
  if (layout == H5D_VIRTUAL || checked(H5Pget_external_count(settings)) > 0) {
    message["outside"] = layout == H5D_VIRTUAL ? "a virtual dataset" : "in external storage";
    return tell(message);
  }
  const Handle type(H5Dget_type(dataset));
  const Handle space(H5Dget_space(dataset));
  const std::string name = type_name(type);
  if (H5Sget_simple_extent_type(space) == H5S_NULL || name == "text" || name == "references") {
    message["passed"] = "holds no numbers";
    return tell(message);
  }
  Sizes shape(checked(H5Sget_simple_extent_ndims(space)));
  checked(H5Sget_simple_extent_dims(space, shape.data(), nullptr));
  message["type"] = name;
  message["shape"] = shape;
  if (name.find(' ') != std::string::npos) return tell(message);  // The parent refuses it.
  message["big_endian"] = H5Tget_order(type) == H5T_ORDER_BE;
  message["fill"] = fill_value(settings, type);

  if (layout == H5D_CHUNKED) {
    Sizes chunk(shape.size());
    if (H5Pget_chunk(settings, static_cast<int>(chunk.size()), chunk.data()) != std::ssize(chunk))
      throw std::runtime_error("its chunks have another rank than it has");
    message["chunk"] = chunk;
    message["filters"] = filters_of(settings);
    tell(message);
    return tell_chunks(dataset, space, settings, shape, chunk);
  }
  const hsize_t size_bytes = H5Dget_storage_size(dataset);
  if (layout == H5D_COMPACT) {
    if (size_bytes != H5Tget_size(type) * checked(H5Sget_simple_extent_npoints(space)))
      throw std::runtime_error("its size is not that of its shape");
    std::vector<uint8_t> bytes(size_bytes);
    if (size_bytes > 0)
      checked(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
    message["content"] = bytes;
  } else if (size_bytes > 0) {
    message["range"] = {H5Dget_offset(dataset), size_bytes};
  }
  tell(message);
}

}  // namespace regraft::lister
