#include "engine/storage/archive/decompress.h"

#include <isa-l/igzip_lib.h>

#include <algorithm>

#include "engine/platform/open_file.h"
#include "engine/storage/archive/libarchive.h"

namespace regraft {
namespace {

constexpr int64_t kUnpackStepBytes = int64_t{1} << 20;

struct Compression {
  std::string_view signature;
  std::string_view kind;
  LibarchivePass::Support Libarchive::* filter = nullptr;
};

constexpr Compression kCompressions[] = {
    {"\x1f\x8b", "a gzip archive"},  // libarchive's filter for it passes over the checksum.
    {"BZh", "a bzip2 archive", &Libarchive::read_support_filter_bzip2},
    {"\xfd\x37zXZ", "an xz archive", &Libarchive::read_support_filter_xz},
    {"\x28\xb5\x2f\xfd", "a Zstandard archive", &Libarchive::read_support_filter_zstd},
    {"P*M\x18", "a Zstandard archive", &Libarchive::read_support_filter_zstd},  // pzstd
};

const Compression* compression_of(std::string_view head) {
  const auto* found = std::ranges::find_if(
      kCompressions, [&](const Compression& each) { return head.starts_with(each.signature); });
  return found == std::end(kCompressions) ? nullptr : found;
}

// One or more gzip streams, which zeros may follow.
class GzipReader {
 public:
  GzipReader(const InputFile& file, std::string_view kind) : file_(file), kind_(kind) {
    isal_inflate_init(state_.get());
    state_->crc_flag = ISAL_GZIP;
  }

  // Fills `out` unless the file ends, and returns the count of bytes.
  size_t read(std::span<std::byte> out) {
    state_->next_out = reinterpret_cast<uint8_t*>(out.data());
    state_->avail_out = static_cast<uint32_t>(out.size());
    while (state_->avail_out > 0 && (state_->block_state != ISAL_BLOCK_FINISH || start_next())) {
      refill();
      const auto progress = [&] {
        return std::tuple(state_->avail_in, state_->avail_out, state_->block_state);
      };
      const auto before = progress();
      const int status = isal_inflate(state_.get());
      if (status == ISAL_INCORRECT_CHECKSUM) fail("it does not match its checksum");
      if (status != ISAL_DECOMP_OK) fail("it is no valid stream");
      if (progress() == before) fail("it ends too early");
    }
    return out.size() - state_->avail_out;
  }

 private:
  // Returns whether there is any input.
  bool refill() {
    if (state_->avail_in == 0 && next_bytes_ < file_.size_bytes()) {
      ThreadPoll::check();
      input_.resize(std::min(4 * kUnpackStepBytes, file_.size_bytes() - next_bytes_));
      file_.read(next_bytes_, input_);
      next_bytes_ += std::ssize(input_);
      state_->next_in = reinterpret_cast<uint8_t*>(input_.data());
      state_->avail_in = static_cast<uint32_t>(input_.size());
    }
    return state_->avail_in > 0;
  }

  bool start_next() {
    for (; refill() && *state_->next_in == 0; ++state_->next_in) --state_->avail_in;
    if (!refill()) return false;
    isal_inflate_reset(state_.get());
    state_->crc_flag = ISAL_GZIP;
    return true;
  }

  [[noreturn]] void fail(std::string_view cause) const { fail_archive(file_.path(), kind_, cause); }

  const InputFile& file_;
  std::string_view kind_;
  int64_t next_bytes_ = 0;
  std::vector<std::byte> input_;
  std::unique_ptr<inflate_state> state_ = std::make_unique<inflate_state>();
};

class UnpackedFile : public InputFile {
 public:
  explicit UnpackedFile(std::shared_ptr<InputFile> packed)
      : InputFile(packed->path()), packed_(std::move(packed)) {}

  template <class Reader>
  void fill(Reader& reader, const std::function<void(std::string_view)>& check_head) {
    std::vector<std::byte> buffer(kUnpackStepBytes);
    size_t count = reader.read(buffer);
    check_head({reinterpret_cast<const char*>(buffer.data()), count});
    for (; count > 0; count = reader.read(buffer)) {
      ThreadPoll::check();
      file_.write(size_bytes_, std::span(buffer).first(count));
      size_bytes_ += static_cast<int64_t>(count);
    }
  }

  int64_t size_bytes() const override { return size_bytes_; }
  int64_t packed_bytes() const override { return packed_->packed_bytes(); }
  Version version() const override { return packed_->version(); }
  void check_unchanged() const override { packed_->check_unchanged(); }
  void read(int64_t offset_bytes, std::span<std::byte> out) const override {
    check_range(offset_bytes, std::ssize(out));
    if (!file_.read(offset_bytes, out)) throw_system_failure("read", file_.path());
  }

 private:
  std::shared_ptr<InputFile> packed_;
  OpenFile file_ = OpenFile::open_temporary("an unpacked archive");
  int64_t size_bytes_ = 0;
};

}  // namespace

bool starts_compressed(std::string_view head) { return compression_of(head) != nullptr; }

std::shared_ptr<InputFile> decompress(std::shared_ptr<InputFile> file,
                                      const std::function<void(std::string_view)>& check_head) {
  const InputFile& packed = *file;
  const Compression& compression =
      *compression_of(packed.read_string(0, std::min<int64_t>(8, packed.size_bytes())));
  const auto unpacked = std::make_shared<UnpackedFile>(std::move(file));
  if (compression.filter) {
    LibarchivePass pass(packed, compression.kind,
                        {libarchive().*compression.filter, libarchive().read_support_format_raw});
    pass.next_entry();
    unpacked->fill(pass, check_head);
  } else {
    GzipReader reader(packed, compression.kind);
    unpacked->fill(reader, check_head);
  }
  return unpacked;
}

}  // namespace regraft
