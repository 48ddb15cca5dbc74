#include "engine/storage/storage.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <semaphore>
#include <thread>

#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"

namespace regraft {
namespace {

class MemoryInputFile : public InputFile {
 public:
  MemoryInputFile(Location path, std::string content)
      : InputFile(std::move(path)), content_(std::move(content)) {}

  int64_t size_bytes() const override { return std::ssize(content_); }
  void read(int64_t offset_bytes, std::span<std::byte> out) const override {
    check_range(offset_bytes, std::ssize(out));
    std::ranges::copy(std::as_bytes(std::span(content_)).subspan(offset_bytes, out.size()),
                      out.begin());
  }

 private:
  std::string content_;
};

Poll& poll_of_thread() {
  thread_local Poll poll;
  return poll;
}

}  // namespace

ThreadPoll::ThreadPoll(Poll poll) : outer_(std::exchange(poll_of_thread(), std::move(poll))) {}
ThreadPoll::~ThreadPoll() { poll_of_thread() = std::move(outer_); }

void ThreadPoll::check() {
  if (poll_of_thread()) poll_of_thread()();
}

void for_each_index(size_t count, bool is_remote, const std::function<void(size_t)>& body) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  std::map<size_t, std::exception_ptr> failures;
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) {
      try {
        body(index);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        failures[index] = std::current_exception();
        next = count;
      }
    }
  };
  {
    // Calls nest, so all of them share one allowance of threads.
    static std::counting_semaphore<> spare(kMaxRequestsAtOnce - 1);
    std::vector<std::jthread> threads;
    while (is_remote && threads.size() + 1 < count && spare.try_acquire()) {
      threads.emplace_back([&] {
        work();
        spare.release();
      });
    }
    work();
  }
  if (!failures.empty()) std::rethrow_exception(failures.begin()->second);
}

void InputFile::check_range(int64_t offset_bytes, int64_t count_bytes) const {
  if (offset_bytes >= 0 && count_bytes >= 0 && offset_bytes <= size_bytes() &&
      count_bytes <= size_bytes() - offset_bytes) {
    return;
  }
  throw BadInput(fmt::format("{} is cut off or damaged: it has {} bytes, but {} are wanted at {}",
                             path().string(), size_bytes(), count_bytes, offset_bytes),
                 "download or copy it again");
}

void InputFile::read_ranges(std::span<const ReadRange> ranges,
                            const std::function<void(const ReadRange&)>& on_read) const {
  for (const ReadRange& range : ranges) {
    read(range.offset_bytes, range.out);
    on_read(range);
  }
}

void InputFile::check_inflation(int64_t held_bytes) const {
  if (held_bytes <= kFreelyInflatedBytes || held_bytes / kMaxInflation <= packed_bytes()) return;
  throw BadInput(fmt::format("{} is past the limit of {} to 1 on inflating a header",
                             path().string(), kMaxInflation),
                 "unpack the archive, if you trust it");
}

std::string InputFile::read_string(int64_t offset_bytes, int64_t count_bytes) const {
  check_range(offset_bytes, count_bytes);
  check_inflation(count_bytes);
  std::string bytes(count_bytes, '\0');
  read(offset_bytes, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void Storage::duplicate(const Path& from, const Path& /*to*/, const std::set<Path>& /*replaced*/) {
  throw BadInput(url_of(from) + " cannot be copied where it lies");
}

std::shared_ptr<InputFile> memory_input(Location path, std::string content) {
  return std::make_shared<MemoryInputFile>(std::move(path), std::move(content));
}

std::shared_ptr<const TextFile> read_text_file(const Location& path) {
  const std::shared_ptr<InputFile> file = path.open();
  if (file->size_bytes() > kMaxTextBytes) {
    throw BadInput(fmt::format("{} has {}, and the limit for a text file is {}", path.string(),
                               size_text(file->size_bytes()), size_text(kMaxTextBytes)),
                   "check that a checkpoint was not given in the place of a recipe");
  }
  return std::make_shared<const TextFile>(
      TextFile{path.string(), decode_text(file->read_all(), path.string())});
}

void write_small_file(const Location& path, std::string_view content) {
  const std::unique_ptr<PendingOutput> output = path.storage().begin_output(
      {.folder = path.path().parent_path(), .files = {{path.filename()}}, .replace = true}, {});
  const std::unique_ptr<OutputFile> file = output->open(path.filename(), std::ssize(content));
  file->write(0, std::as_bytes(std::span(content)));
  file->sync([] {});
  output->publish();
}

void fail_taken_over(const std::string& folder) {
  throw OutsideFailure("another run has taken over the output in " + folder,
                       "let it finish, and start only one run at a time on an output");
}

}  // namespace regraft
