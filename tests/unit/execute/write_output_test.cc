#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "engine/core/errors.h"
#include "engine/storage/local/local_storage.h"
#include "tests/unit/execute/test_plans.h"
#include "tests/unit/storage/test_disks.h"

using namespace regraft;
using namespace regraft::testing;

namespace {

// Rewrites a file in place: a tensor that is long enough to be written directly, after its
// checksum, and a side file.
struct InPlace : TestPlan {
  TemporaryFolder folder;
  WatchedDisk disk;
  std::shared_ptr<Storage> storage = std::make_shared<LocalStorage>(disk);
  OutputLayout layout{{storage, folder / ""}, false, ChecksumKind::crc32c};
  Files before;
  Files after;

  explicit InPlace(int64_t count = 100'000, int shards = 1) {
    std::vector<int32_t> values(count);
    std::iota(values.begin(), values.end(), 0);
    folder.put("0", bytes_of(values));
    folder.put("notes", "side");
    after = before = folder.files();
    const Expr source = input((layout.folder / "0").open(), {count}, DType::int32, {1});
    std::ranges::reverse(values);
    for (int i = 0; i < shards; ++i) {
      const TensorId tensor = output(graph.slice(source, 0, count - 1, count, -1));
      layout.files.push_back(
          {std::to_string(i), 8 + (4 * count), {{tensor, 8}}, [=](std::span<const uint32_t> sums) {
             return std::vector{Patch{0, fmt::format("{:08x}", sums[tensor])}};
           }});
      const std::string bytes = bytes_of(values);
      after[std::to_string(i)] =
          fmt::format("{:08x}", checksum(layout.checksum_kind, bytes)) + bytes;
    }
    layout.files.push_back({.name = "copy", .size_bytes = 4, .copy_from = layout.folder / "notes"});
    after["copy"] = "side";
    options.force = true;
  }
  InPlace(const InPlace&) = delete;
  InPlace& operator=(const InPlace&) = delete;
  ~InPlace() { stored = {}; }  // Its files were opened on `disk`.

  void write(bool accepted = true) {
    const std::unique_ptr<Source> source = make_source(stored);
    const Source* const sources[] = {source.get()};
    write_output(plan, sources, layout, options, [&](const Diagnostics&) { return accepted; });
  }
};

}  // namespace

TEST_CASE("threads share a large tensor, and its checksum comes out right") {
  InPlace run(3'000'000);
  run.write();
  CHECK((run.folder.files() == run.after));
}

TEST_CASE("shards are closed as they fill") {
  InPlace run(10, 200);
  std::atomic<size_t> most_open = 0;
  run.disk.before = [&](std::string_view) {
    using std::filesystem::directory_iterator;
    const size_t open = std::distance(directory_iterator("/proc/self/fd"), directory_iterator());
    if (open > most_open) most_open = open;
    return 0;
  };
  run.write();
  CHECK(run.folder.files() == run.after);
  CHECK(most_open < 60);
}

TEST_CASE("each read, write, sync and rename may fail, and nothing is lost") {
  for (const std::string_view kind : {"read", "write", "allocate", "sync", "rename"}) {
    for (int number = 0;; ++number) {
      INFO(kind, " ", number);
      InPlace run;
      std::atomic<int> calls = 0;
      run.disk.before = [&](std::string_view call) {
        return call == kind && calls++ == number ? (number % 2 == 0 ? ENOSPC : EIO) : 0;
      };
      try {
        run.write();
      } catch (const OutsideFailure&) {
        CHECK((run.folder.files() == run.before));
        continue;
      }
      CHECK(calls == number);
      CHECK(number > 0);
      CHECK((run.folder.files() == run.after));
      break;
    }
  }
}

TEST_CASE("short counts, interrupted calls and refused fast paths change nothing") {
  InPlace run;
  run.disk.most_bytes = 1001;
  std::atomic<int> calls = 0;
  run.disk.before = [&](std::string_view call) {
    if (call == "copy") return EXDEV;
    return (call == "read" || call == "write") && ++calls % 3 == 0 ? EINTR : 0;
  };
  run.write();
  CHECK((run.folder.files() == run.after));
}

TEST_CASE("too little space is reported before anything is written") {
  InPlace run;
  run.disk.room_bytes = 400'000;
  run.disk.before = [](std::string_view call) { return call == "write" ? EIO : 0; };
  CHECK_THROWS_WITH_AS(run.write(), doctest::Contains("not enough free space"), OutsideFailure);
  CHECK((run.folder.files() == run.before));
}

TEST_CASE("a refusal, or a throw from the progress callback, leaves the old output") {
  InPlace run;
  run.write(false);
  CHECK((run.folder.files() == run.before));
  for (const bool at_end : {false, true}) {
    run.options.progress = [&](int64_t done, int64_t total) {
      if (!at_end || done == total) throw OutsideFailure("stopped");
    };
    CHECK_THROWS_WITH(run.write(), "stopped");
    CHECK((run.folder.files() == run.before));
  }
}

TEST_CASE("a source that is written to during the run is an error") {
  InPlace run;
  run.stored.records[0].checksum_kind = ChecksumKind::none;
  run.disk.before = [&](std::string_view call) {
    if (call == "allocate") last_write_time(run.folder / "0", {});
    return 0;
  };
  CHECK_THROWS_WITH_AS(run.write(), doctest::Contains("changed while"), BadInput);
  CHECK((run.folder.files() == run.before));
}
