#include "engine/formats/hdf5/filters.h"

#include <fmt/format.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>

#include "engine/formats/bytes.h"
#include "engine/formats/hdf5/derived_file.h"

namespace regraft::hdf5 {
namespace {

constexpr int64_t kDeflateFilter = 1;
constexpr int64_t kShuffleFilter = 2;
constexpr int64_t kFletcherFilter = 3;
constexpr int64_t kSumBytes = 4;

[[noreturn]] void fail_chunk(const Record& chunk, std::string_view what) {
  chunk.file->check_unchanged();
  fail_damaged(chunk.file->path(), fmt::format("{} {}", chunk.name, what));
}

// Shuffling stores the first byte of every element, then the second, and so on. Bytes that make
// no whole element stay at the end.
class UnshuffledFile : public DerivedFile {
 public:
  UnshuffledFile(const Record& shuffled, int64_t element_bytes)
      : DerivedFile(shuffled.file, shuffled.size_bytes),
        start_bytes_(shuffled.offset_bytes),
        width_(element_bytes) {}

  void read(int64_t offset_bytes, std::span<std::byte> out) const override {
    const int64_t count = size_bytes() / width_;
    const int64_t shuffled_bytes =
        std::clamp<int64_t>((count * width_) - offset_bytes, 0, std::ssize(out));
    std::vector<std::byte> plane;
    for (int64_t first = 0; first < std::min(width_, shuffled_bytes); ++first) {
      const int64_t at = offset_bytes + first;
      plane.resize(((shuffled_bytes - first - 1) / width_) + 1);
      inner()->read(start_bytes_ + (at % width_ * count) + (at / width_), plane);
      for (int64_t i = 0; i < std::ssize(plane); ++i) out[first + (i * width_)] = plane[i];
    }
    if (shuffled_bytes < std::ssize(out))
      inner()->read(start_bytes_ + offset_bytes + shuffled_bytes, out.subspan(shuffled_bytes));
  }

 private:
  int64_t start_bytes_;
  int64_t width_;
};

// Over big-endian words. A sum that is a multiple of 65535 is 0 only if all the words are.
uint32_t fletcher32(const Record& record) {
  uint64_t low = 0;
  uint64_t high = 0;
  for_each_step(record, [&](std::span<const std::byte> bytes) {
    for (size_t at = 0; at < bytes.size(); at += 2) {
      low += static_cast<uint64_t>(bytes[at]) << 8;
      if (at + 1 < bytes.size()) low += static_cast<uint64_t>(bytes[at + 1]);
      high += low;
    }
    for (uint64_t* sum : {&low, &high}) *sum = *sum == 0 ? 0 : ((*sum - 1) % 65535) + 1;
  });
  return (high << 16) | low;
}

// Removes a checksum from the end of a record, and returns it.
uint32_t take_sum(Record& record) {
  if (record.size_bytes < kSumBytes) fail_chunk(record, "is too short");
  record.size_bytes -= kSumBytes;
  return little_endian(
      record.file->read_string(record.offset_bytes + record.size_bytes, kSumBytes));
}

// A zlib stream is two bytes of header, a deflate stream, and the big-endian Adler-32 of its
// content.
void inflate_chunk(Record& chunk, int64_t size_bytes, InflatedFiles& inflated) {
  constexpr int64_t kHeaderBytes = 2;
  const uint32_t wanted = __builtin_bswap32(take_sum(chunk));
  chunk.file = inflated.add(chunk.file, chunk.name, chunk.offset_bytes + kHeaderBytes,
                            chunk.size_bytes - kHeaderBytes, size_bytes);
  chunk.offset_bytes = 0;
  chunk.size_bytes = size_bytes;
  uint32_t sum = 1;
  for_each_step(chunk, [&](std::span<const std::byte> bytes) {
    sum = isal_adler32(sum, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  });
  if (sum != wanted) fail_chunk(chunk, "does not match its Adler-32 checksum");
}

}  // namespace

bool can_undo(std::span<const Filter> filters) {
  return std::ranges::all_of(filters, [&](const Filter& filter) {
    const bool is_known = filter.id == kDeflateFilter || filter.id == kFletcherFilter ||
                          (filter.id == kShuffleFilter && filter.value > 0);
    return is_known && std::ranges::count(filters, filter.id, &Filter::id) == 1;
  });
}

Record undo_filters(Record stored, std::span<const Filter> filters, uint32_t skipped_filters,
                    int64_t size_bytes, InflatedFiles& inflated) {
  std::vector<Filter> applied;
  for (size_t i = 0; i < filters.size(); ++i) {
    if ((skipped_filters >> i & 1) == 0) applied.push_back(filters[i]);
  }
  while (!applied.empty()) {
    const Filter filter = applied.back();
    applied.pop_back();
    if (filter.id == kDeflateFilter) {
      const int64_t sums = std::ranges::count(applied, kFletcherFilter, &Filter::id);
      inflate_chunk(stored, size_bytes + (sums * kSumBytes), inflated);
    } else if (filter.id == kShuffleFilter) {
      stored.file = std::make_shared<UnshuffledFile>(stored, filter.value);
      stored.offset_bytes = 0;
    } else if (const uint32_t wanted = take_sum(stored); fletcher32(stored) != wanted) {
      fail_chunk(stored, "does not match its Fletcher-32 checksum");
    }
  }
  if (stored.size_bytes != size_bytes) fail_chunk(stored, "has the wrong size");
  return stored;
}

void for_each_step(const Record& record,
                   const std::function<void(std::span<const std::byte>)>& visit) {
  std::vector<std::byte> buffer(std::min(kReadStepBytes, record.size_bytes));
  for (int64_t at = 0; at < record.size_bytes; at += kReadStepBytes) {
    ThreadPoll::check();
    const auto step = std::span(buffer).first(std::min(kReadStepBytes, record.size_bytes - at));
    record.file->read(record.offset_bytes + at, step);
    visit(step);
  }
}

}  // namespace regraft::hdf5
