#include "engine/formats/hdf5/listing.h"

#include <fmt/format.h>

#include "engine/checkpoint/boxes.h"
#include "engine/core/errors.h"
#include "engine/core/json.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/hdf5/filters.h"
#include "engine/formats/reading.h"

namespace regraft::hdf5 {
namespace {

constexpr int64_t kMaxChunks = 16'000'000;
constexpr size_t kMaxFilters = 32;

class ListingReader {
 public:
  explicit ListingReader(const Record& whole) : whole_(whole), path_(whole.file->path()) {}

  // Takes in a message, and returns the answer to it.
  std::string take(const Json& message) {
    if (message.contains("read")) {
      const auto [offset_bytes, size_bytes] = range_of(message["read"], 0);
      if (size_bytes == 0) fail("is read in parts of no size");
      return whole_.file->read_string(whole_.offset_bytes + offset_bytes, size_bytes);
    }
    if (message.contains("path")) add_object(message);
    if (message.contains("chunks")) add_chunks(message["chunks"]);
    return "\n";
  }

  Listing finish() && {
    for (const auto& [reason, names] : passed_) {
      listing_.notes.push_back(fmt::format("what {} is left out: {}", reason, list_text(names)));
    }
    return std::move(listing_);
  }

 private:
  [[noreturn]] void fail(std::string_view what) const {
    fail_damaged_hdf5(path_,
                      fmt::format("{} {}", name_.empty() ? "header" : "object " + name_, what));
  }

  [[noreturn]] void refuse_object(std::string_view what, std::string help) const {
    throw BadInput(fmt::format("{}: the HDF5 object {} {}", path_.string(), name_, what),
                   std::move(help));
  }

  std::pair<int64_t, int64_t> range_of(const Json& row, size_t first) const {
    const auto offset_bytes = row.at(first).get<int64_t>();
    const auto size_bytes = row.at(first + 1).get<int64_t>();
    if (offset_bytes < 0 || size_bytes < 0 || size_bytes > whole_.size_bytes - offset_bytes)
      fail("lies past the end of the file");
    return {offset_bytes, size_bytes};
  }

  void add_object(const Json& message) {
    name_ = message["path"].get<std::string>();
    chunked_ = nullptr;
    if (++object_count_ > 4 * kMaxTensors) fail_past_limit(path_, 4 * kMaxTensors, "HDF5 objects");
    if (std::ssize(name_) > kMaxNameBytes) fail_past_limit(path_, kMaxNameBytes, "bytes to a name");
    if (std::ranges::count(name_, '/') > kMaxNesting)
      fail_past_limit(path_, kMaxNesting, "levels of HDF5 groups");
    if (message.contains("error")) fail("cannot be read: " + message["error"].get<std::string>());
    if (message.contains("outside")) {
      refuse_object(fmt::format("is {}, which may lead to any other file",
                                message["outside"].get<std::string>()),
                    "if you trust it, copy its values into one file with h5py");
    }
    // A group with an empty name would lie inside itself.
    if (!name_.empty() && ("/" + name_ + "/").find("//") != std::string::npos)
      fail("has an impossible name");
    if (message.contains("passed"))
      return passed_[message["passed"].get<std::string>()].push_back(name_);
    auto attributes = message.at("attributes").get<Attributes>();
    if (listing_.groups.contains(name_) || listing_.datasets.contains(name_)) fail("occurs twice");
    if (message.contains("group")) {
      listing_.groups[name_] = std::move(attributes);
    } else {
      add_dataset(message, attributes["dtype"]);
    }
  }

  void add_dataset(const Json& message, const std::vector<std::string>& keras_dtype) {
    auto type = message.at("type").get<std::string>();
    if (type == "opaque16" && keras_dtype == std::vector<std::string>{"bfloat16"})
      type = "bfloat16";
    const std::optional<DType> dtype = parse_dtype(type);
    if (!dtype || is_block_type(*dtype) || dtype == DType::any_float) {
      refuse_object(fmt::format("holds {}, which no tensor can", type),
                    "copy the other datasets to a new file with h5py");
    }
    Dataset& dataset = listing_.datasets[name_];
    dataset.info = {*dtype, message.at("shape").get<Shape>()};
    check_shape(path_, "the HDF5 dataset " + name_, dataset.info.shape);
    dataset.big_endian = message.at("big_endian").get<bool>();
    dataset.fill = bytes_of(message.at("fill"), size_bytes(*dtype));
    dataset.chunk_shape = dataset.info.shape;
    if (dataset.info.size_bytes() == 0) {
      dataset.offset_bytes = 0;
    } else if (message.contains("range")) {
      const auto [offset_bytes, stored_bytes] = range_of(message["range"], 0);
      if (stored_bytes != dataset.info.size_bytes()) fail("has not the size of its shape");
      dataset.offset_bytes = offset_bytes;
    } else if (message.contains("content")) {
      dataset.content = bytes_of(message["content"], dataset.info.size_bytes());
    } else if (message.contains("chunk")) {
      add_chunking(message, dataset);
    }
  }

  std::string bytes_of(const Json& numbers, int64_t size_bytes) const {
    const auto bytes = numbers.get<std::vector<uint8_t>>();
    if (std::ssize(bytes) != size_bytes) fail("has values of the wrong size");
    return {bytes.begin(), bytes.end()};
  }

  void add_chunking(const Json& message, Dataset& dataset) {
    dataset.chunk_shape = message["chunk"].get<Shape>();
    if (dataset.chunk_shape.size() != dataset.info.shape.size() || !is_valid(dataset.chunk_shape) ||
        element_count(dataset.chunk_shape) == 0 || message.at("filters").size() > kMaxFilters)
      fail("has impossible chunks");
    for (const Json& row : message["filters"]) {
      dataset.filters.push_back({row.at(0).get<int64_t>(), row.at(1).get<int64_t>()});
      if (can_undo(dataset.filters)) continue;
      refuse_object(fmt::format("is stored through the filter {} ({}), which cannot be undone",
                                row.at(2).get<std::string>(), dataset.filters.back().id),
                    "store it with gzip or no compression, as `h5repack -f NONE` does");
    }
    chunked_ = &dataset;
  }

  void add_chunks(const Json& rows) {
    if (!chunked_) fail("has chunks that it has no room for");
    const int64_t count = piece_count(chunked_->info.shape, chunked_->chunk_shape);
    std::vector<StoredChunk>& chunks = chunked_->chunks;
    for (const Json& row : rows) {
      if (++chunk_count_ > kMaxChunks) fail_past_limit(path_, kMaxChunks, "HDF5 chunks");
      const auto index = row.at(0).get<int64_t>();
      if (index >= count || index <= (chunks.empty() ? -1 : chunks.back().index))
        fail("has a chunk out of place");
      const auto [offset_bytes, size_bytes] = range_of(row, 1);
      chunks.push_back({index, offset_bytes, size_bytes, row.at(3).get<uint32_t>()});
    }
  }

  const Record& whole_;
  const Location& path_;
  Listing listing_;
  std::string name_;            // Of the latest object.
  Dataset* chunked_ = nullptr;  // That object, if chunks may follow.
  int64_t object_count_ = 0;
  int64_t chunk_count_ = 0;
  std::map<std::string, std::vector<std::string>> passed_;  // Keyed by the reason.
};

}  // namespace

Listing list_contents(const Record& whole, const Exchange& lister) {
  const Location& path = whole.file->path();
  if (!lister(fmt::format("{}\n", whole.size_bytes))) {
    throw BadInput(fmt::format("{} is an HDF5 file, and regraft-hdf5 did not start", path.string()),
                   "build or install Regraft again");
  }
  ListingReader reader(whole);
  try {
    for (std::string answer = "\n"; const std::optional<std::string> line = lister(answer);) {
      ThreadPoll::check();
      const Json message = Json::parse(*line);
      if (holds_float(message)) fail_damaged_hdf5(path, "headers give a size that is no integer");
      if (message.contains("done")) return std::move(reader).finish();
      answer = reader.take(message);
    }
  } catch (const Json::exception&) {
    fail_damaged_hdf5(path, "headers make libhdf5 answer nonsense");
  }
  fail_damaged_hdf5(path, "headers make libhdf5 crash or hang");
}

void fail_damaged_hdf5(const Location& path, std::string_view what) {
  fail_damaged(path, fmt::format("its HDF5 {}", what));
}

}  // namespace regraft::hdf5
