#include "engine/storage/inflate.h"

#include <fmt/format.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "engine/core/errors.h"
#include "engine/platform/open_file.h"

namespace regraft {

class Inflater {
 public:
  Inflater(const InputFile& file, std::string name, int64_t offset_bytes, int64_t stored_bytes)
      : file_(file),
        name_(std::move(name)),
        next_bytes_(offset_bytes),
        left_bytes_(stored_bytes),
        input_(std::clamp<int64_t>(stored_bytes, 0, int64_t{64} << 10)) {
    isal_inflate_init(state_.get());
  }

  void read(std::span<std::byte> out) {
    state_->next_out = reinterpret_cast<uint8_t*>(out.data());
    state_->avail_out = static_cast<uint32_t>(out.size());
    while (state_->avail_out > 0) {
      if (state_->avail_in == 0) refill();
      const std::pair before(state_->avail_in, state_->avail_out);
      if (isal_inflate(state_.get()) < 0) fail("is not a valid deflate stream");
      if (std::pair(state_->avail_in, state_->avail_out) == before) fail("ends too early");
    }
  }

 private:
  void refill() {
    const int64_t count = std::clamp<int64_t>(left_bytes_, 0, std::ssize(input_));
    file_.read(next_bytes_, std::span(input_).first(count));
    next_bytes_ += count;
    left_bytes_ -= count;
    state_->next_in = reinterpret_cast<uint8_t*>(input_.data());
    state_->avail_in = static_cast<uint32_t>(count);
  }

  [[noreturn]] void fail(std::string_view cause) const {
    throw BadInput(fmt::format("{} is damaged: {} {}", file_.path().string(), name_, cause),
                   "download or copy it again");
  }

  const InputFile& file_;
  std::string name_;
  int64_t next_bytes_;
  int64_t left_bytes_;
  std::vector<std::byte> input_;
  std::unique_ptr<inflate_state> state_ = std::make_unique<inflate_state>();
};

namespace {

constexpr int64_t kInflateStepBytes = int64_t{256} << 10;

}  // namespace

std::string inflate_prefix(const InputFile& file, int64_t offset_bytes, int64_t stored_bytes,
                           int64_t size_bytes) {
  Inflater inflater(file, "a compressed record", offset_bytes, stored_bytes);
  // The buffer grows in steps, so that a false size in a header cannot cause a huge allocation.
  std::string bytes;
  while (std::ssize(bytes) < size_bytes) {
    const int64_t done = std::ssize(bytes);
    bytes.resize(std::min(size_bytes, done + kInflateStepBytes));
    inflater.read(std::as_writable_bytes(std::span(bytes)).subspan(done));
  }
  return bytes;
}

class InflatedFiles::Spill {
 public:
  int64_t reserve(int64_t size_bytes) { return end_bytes_.fetch_add(size_bytes); }

  const OpenFile& file() {
    const std::scoped_lock lock(mutex_);
    if (!file_) file_ = OpenFile::open_temporary("inflated tensors");
    return *file_;
  }

 private:
  std::atomic<int64_t> end_bytes_ = 0;
  std::mutex mutex_;
  std::optional<OpenFile> file_;
};

class InflatedFiles::Member : public InputFile {
 public:
  Member(std::shared_ptr<Spill> spill, std::shared_ptr<InputFile> file, std::string name,
         int64_t offset_bytes, int64_t stored_bytes, int64_t size_bytes)
      : InputFile(file->path()),
        spill_(std::move(spill)),
        file_(std::move(file)),
        name_(std::move(name)),
        offset_bytes_(offset_bytes),
        stored_bytes_(stored_bytes),
        size_bytes_(size_bytes) {}

  int64_t size_bytes() const override { return size_bytes_; }
  void check_unchanged() const override { file_->check_unchanged(); }

  void read(int64_t offset_bytes, std::span<std::byte> out) const override {
    const int64_t spill_offset_bytes = inflate_to(offset_bytes + std::ssize(out));
    if (!spill_->file().read(spill_offset_bytes + offset_bytes, out)) {
      throw BadInput(fmt::format("{} is damaged: {} ends too early", path().string(), name_));
    }
  }

 private:
  // Returns where the member starts in the spill file.
  int64_t inflate_to(int64_t end_bytes) const {
    const std::scoped_lock lock(mutex_);
    if (end_bytes <= done_bytes_) return spill_offset_bytes_;
    // The inflater is moved out, so that after an exception the next reader starts over.
    std::unique_ptr<Inflater> inflater = std::move(inflater_);
    if (!inflater) {
      inflater = std::make_unique<Inflater>(*file_, name_, offset_bytes_, stored_bytes_);
      spill_offset_bytes_ = spill_->reserve(size_bytes_);
      done_bytes_ = 0;
    }
    // Reading ahead lets small members finish, which frees their inflater's memory.
    end_bytes = std::min(size_bytes_, end_bytes + (16 * kInflateStepBytes));
    std::vector<std::byte> buffer(std::min(kInflateStepBytes, size_bytes_));
    while (done_bytes_ < end_bytes) {
      const auto step =
          std::span(buffer).first(std::min(std::ssize(buffer), end_bytes - done_bytes_));
      inflater->read(step);
      spill_->file().write(spill_offset_bytes_ + done_bytes_, step);
      done_bytes_ += std::ssize(step);
    }
    if (done_bytes_ < size_bytes_) inflater_ = std::move(inflater);
    return spill_offset_bytes_;
  }

  std::shared_ptr<Spill> spill_;
  std::shared_ptr<InputFile> file_;
  std::string name_;
  int64_t offset_bytes_;
  int64_t stored_bytes_;
  int64_t size_bytes_;

  mutable std::mutex mutex_;
  mutable std::unique_ptr<Inflater> inflater_;
  mutable int64_t spill_offset_bytes_ = 0;
  mutable int64_t done_bytes_ = 0;
};

InflatedFiles::InflatedFiles() : spill_(std::make_shared<Spill>()) {}

std::shared_ptr<InputFile> InflatedFiles::add(std::shared_ptr<InputFile> file, std::string name,
                                              int64_t offset_bytes, int64_t stored_bytes,
                                              int64_t size_bytes) {
  return std::make_shared<Member>(spill_, std::move(file), std::move(name), offset_bytes,
                                  stored_bytes, size_bytes);
}

}  // namespace regraft
