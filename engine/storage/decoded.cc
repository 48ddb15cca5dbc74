#include "engine/storage/decoded.h"

#include <fmt/format.h>

#include <mutex>

#include "engine/core/errors.h"
#include "engine/platform/open_file.h"

namespace regraft {

struct DecodedFiles::Store {
  std::mutex mutex;
  std::optional<OpenFile> file;
  int64_t end_bytes = 0;
};

class DecodedFiles::Decoded : public InputFile {
 public:
  Decoded(std::shared_ptr<Store> store, std::shared_ptr<InputFile> file, std::string name,
          int64_t size_bytes, Decoder decoder)
      : InputFile(file->path()),
        store_(std::move(store)),
        file_(std::move(file)),
        name_(std::move(name)),
        size_bytes_(size_bytes),
        decoder_(std::move(decoder)) {}

  int64_t size_bytes() const override { return size_bytes_; }
  Version version() const override { return file_->version(); }
  void check_unchanged() const override { file_->check_unchanged(); }

  void read(int64_t offset_bytes, std::span<std::byte> out) const override {
    check_range(offset_bytes, std::ssize(out));
    std::unique_lock lock(store_->mutex);
    if (!store_->file) store_->file = OpenFile::open_temporary("decoded tensors");
    const OpenFile& spill = *store_->file;
    if (start_bytes_ < 0) decode(spill);
    lock.unlock();
    if (!spill.read(start_bytes_ + offset_bytes, out)) fail();
  }

 private:
  void decode(const OpenFile& spill) const {
    constexpr size_t kStepBytes = 256 << 10;
    std::vector<std::byte> bytes;
    int64_t done_bytes = 0;
    const auto flush = [&] {
      spill.write(store_->end_bytes + done_bytes, bytes);
      done_bytes += std::ssize(bytes);
      bytes.clear();
    };
    decoder_(*file_, [&](uint8_t byte) {
      bytes.push_back(std::byte{byte});
      if (bytes.size() == kStepBytes) flush();
    });
    flush();
    if (done_bytes != size_bytes_) fail();
    start_bytes_ = std::exchange(store_->end_bytes, store_->end_bytes + size_bytes_);
  }

  [[noreturn]] void fail() const {
    throw BadInput(fmt::format("{} is damaged: {} has not as many values as its shape",
                               path().string(), name_),
                   "download or copy it again");
  }

  std::shared_ptr<Store> store_;
  std::shared_ptr<InputFile> file_;
  std::string name_;
  int64_t size_bytes_;
  Decoder decoder_;
  mutable int64_t start_bytes_ = -1;
};

DecodedFiles::DecodedFiles() : store_(std::make_shared<Store>()) {}

std::shared_ptr<InputFile> DecodedFiles::add(std::shared_ptr<InputFile> file, std::string name,
                                             int64_t size_bytes, Decoder decoder) {
  return std::make_shared<Decoded>(store_, std::move(file), std::move(name), size_bytes,
                                   std::move(decoder));
}

}  // namespace regraft
