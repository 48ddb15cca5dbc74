#include "engine/storage/local/staging.h"

#include <doctest/doctest.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "engine/core/errors.h"
#include "tests/unit/storage/test_disks.h"

using namespace regraft;
using namespace regraft::testing;
using doctest::Contains;

namespace {

struct Publishing {
  std::string title;
  Files before;
  Destination destination;  // Relative to the temporary folder. Its entry point is "index".
  bool atomic = true;
  bool exchanges = true;

  void run(const TemporaryFolder& folder, WatchedDisk& disk) const {
    disk.exchanges = exchanges;
    Destination placed = destination;
    placed.folder = folder / destination.folder;
    placed.replace = true;
    Staging staging(placed, disk, {});
    for (const DestinationFile& file : placed.files) {
      const std::unique_ptr<OutputFile> written = staging.open(file.name, 3);
      written->write(0, std::as_bytes(std::span(std::string_view("new"))));
      written->sync([] {});
    }
    staging.publish();
  }

  Files after() const {
    const TemporaryFolder folder(before);
    for (const std::string& name : destination.obsolete) remove(folder / destination.folder / name);
    for (const DestinationFile& file : destination.files) {
      folder.put(destination.folder / file.name, "new");
    }
    return folder.files();
  }
};

std::vector<Publishing> publishings() {
  const Files folder{{"out/index", "old"},
                     {"out/a", "old"},
                     {"out/b", "old"},
                     {"out/notes", "own"},
                     {"out/step-5/index", "own"}};
  const std::vector<DestinationFile> files{{"a"}, {"c"}, {"step-5/d"}, {"index", true}};
  // The plain POSIX path cannot exchange two folders, as NFS cannot.
  const bool can_exchange = platform::exchange_names("", "") != 0 && errno != ENOTSUP;
  return {
      {"a file", folder, {"out", false, {{"index"}}}},
      {"a file in new folders", {}, {"x/y", false, {{"index"}}}},
      {"a new folder", {}, {"out", true, files}},
      {"a folder", folder, {"out", true, files, {"index", "a", "b"}}, can_exchange},
      {"a folder on NFS", folder, {"out", true, files, {"index", "a", "b"}}, false, false},
      {"a prefix", folder, {"out", false, files, {"b"}}, false},
  };
}

Files without_staging(Files files) {
  std::erase_if(files,
                [](const auto& file) { return file.first.find(".regraft") != std::string::npos; });
  return files;
}

// Folders that were made for an output may outlive a kill.
Files without_folders(Files files) {
  std::erase_if(files, [](const auto& file) { return file.second == "/"; });
  return files;
}

int count_holding(const Files& files, const std::string& content) {
  return std::ranges::count(files, content, &Files::value_type::second);
}

// False if the run ended before its call of this number.
bool kill_at(int number, const Publishing& publishing, const TemporaryFolder& folder) {
  const pid_t child = ::fork();
  if (child == 0) {
    WatchedDisk disk;
    disk.before = [&](std::string_view) { return number-- == 0 ? ::raise(SIGKILL) : 0; };
    publishing.run(folder, disk);
    ::_exit(0);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  REQUIRE((status == 0 || WTERMSIG(status) == SIGKILL));
  return status != 0;
}

}  // namespace

TEST_CASE("a kill at any call leaves the old output or the new, and the next run clears up") {
  for (const Publishing& publishing : publishings()) {
    const Files before = without_folders(publishing.before);
    const Files after = publishing.after();
    for (int number = 0;; ++number) {
      INFO(publishing.title, ", call ", number);
      const TemporaryFolder folder(publishing.before);
      if (!kill_at(number, publishing, folder)) {
        CHECK(folder.files() == after);
        CHECK(number > 8);
        break;
      }
      const auto is_whole = [&] {
        const Files seen = without_folders(without_staging(folder.files()));
        return seen == before || seen == without_folders(after);
      };
      WatchedDisk disk;
      if (!is_whole()) {
        CHECK_FALSE(publishing.atomic);
        CHECK_FALSE(exists(folder / "out/index"));
        CHECK(count_holding(folder.files(), "old") == count_holding(before, "old"));
        CHECK(count_holding(folder.files(), "new") >= count_holding(after, "new"));
        LocalStorage(disk).finish_interrupted_runs(
            folder / (publishing.destination.is_folder ? "out" : "out/index"));
        CHECK(folder.files() == after);
      }
      publishing.run(folder, disk);
      CHECK(folder.files() == after);
    }
  }
}

TEST_CASE("a failure of any call leaves the output as it was, or is got around") {
  for (const Publishing& publishing : publishings()) {
    const Files after = publishing.after();
    for (int number = 0, calls = 1; number < calls; ++number) {
      INFO(publishing.title, ", call ", number);
      const TemporaryFolder folder(publishing.before);
      const Files before = folder.files();
      WatchedDisk disk;
      std::string failed;
      calls = 0;
      disk.before = [&](std::string_view call) {
        if (calls++ != number) return 0;
        failed = call;
        return EIO;
      };
      bool thrown = false;
      try {
        publishing.run(folder, disk);
      } catch (const OutsideFailure&) {
        thrown = true;
      }
      INFO(failed);
      CHECK((thrown || (failed != "write" && failed != "sync")));
      const Files seen = failed == "remove" ? without_staging(folder.files()) : folder.files();
      CHECK(seen == (thrown ? before : after));
      calls = std::max(calls, failed.empty() ? 0 : number + 2);
    }
  }
}

TEST_CASE("a disk that fails for good during a swap loses neither version") {
  const Publishing publishing = publishings().back();
  for (int number = 0; number < 8; ++number) {
    const TemporaryFolder folder(publishing.before);
    WatchedDisk disk;
    int renames = 0;
    disk.before = [&](std::string_view call) {
      return call == "rename" && renames++ >= number ? EIO : 0;
    };
    CHECK_THROWS_AS(publishing.run(folder, disk), OutsideFailure);
    CHECK(count_holding(folder.files(), "old") == 3);
    WatchedDisk mended;
    publishing.run(folder, mended);
    CHECK(folder.files() == publishing.after());
  }
}

TEST_CASE("an interrupted swap is not finished over what was saved since") {
  const Publishing publishing = publishings().back();
  for (int number = 0;; ++number) {
    const TemporaryFolder folder(publishing.before);
    REQUIRE(kill_at(number, publishing, folder));
    if (exists(folder / "out/index")) continue;
    folder.put("out/index", "newer still");
    CHECK_THROWS_WITH_AS(LocalStorage(real_disk()).finish_interrupted_runs(folder / "out/index"),
                         Contains("index has been written since"), BadInput);
    CHECK(folder.files().at("out/index") == "newer still");
    break;
  }
}

TEST_CASE("a second run on one output is refused, and disturbs nothing") {
  const TemporaryFolder folder;
  const Destination destination{folder / "", false, {{"a"}}, {}, true};
  {
    Staging first(destination, real_disk(), {});
    first.open("a", 0);
    CHECK_THROWS_WITH_AS(Staging(destination, real_disk(), {}), Contains("another run"), BadInput);
    first.publish();
  }
  CHECK(folder.files() == Files{{"a", ""}});
}

TEST_CASE("a replaced folder is still the same folder, and a private file stays private") {
  const Publishing publishing = publishings()[3];
  const TemporaryFolder folder(publishing.before);
  ::chmod((folder / "out/a").c_str(), 0600);
  const auto facts = [&](const char* name) {
    struct stat found{};
    ::stat((folder / name).c_str(), &found);
    return found;
  };
  const ino_t inode = facts("out").st_ino;
  WatchedDisk disk;
  publishing.run(folder, disk);
  CHECK(facts("out").st_ino == inode);
  CHECK((facts("out/a").st_mode & 0777) == 0600);
}

TEST_CASE("an output that appears during the run is not replaced without leave") {
  const TemporaryFolder folder;
  for (const auto& files : {std::vector<DestinationFile>{{"a"}}, {{"b"}, {"c", true}}}) {
    Staging staging({folder / "", false, files}, real_disk(), {});
    for (const DestinationFile& file : files) staging.open(file.name, 0);
    folder.put(files[0].name, "theirs");
    CHECK_THROWS_AS(staging.publish(), BadInput);
  }
  CHECK(folder.files() == Files{{"a", "theirs"}, {"b", "theirs"}});
}

TEST_CASE("names cannot lead out of the output's folder") {
  const TemporaryFolder folder;
  for (const char* name : {"../a", "/a", "b/../../a", "", "."}) {
    CHECK_THROWS_AS(LocalStorage(real_disk()).check_destination({folder / "out", true, {{name}}}),
                    BadInput);
    CHECK_THROWS_AS(
        LocalStorage(real_disk()).check_destination({folder / "out", true, {{"a"}}, {name}}),
        BadInput);
  }
}

TEST_CASE("a rank of a failed job cannot write into the next job's files") {
  const TemporaryFolder folder(Files{});
  WatchedDisk disk;
  const Destination destination{.folder = folder / "out", .is_folder = true, .files = {{"shard"}}};
  const auto write = [](OutputFile& file, std::string_view text) {
    file.write(0, std::as_bytes(std::span(text)));
    file.sync([] {});
  };
  auto failed = std::make_unique<Staging>(destination, disk, SharedJob{"first", true});
  Staging late(destination, disk, SharedJob{"first", false});
  const std::unique_ptr<OutputFile> still_open = late.open("shard", 3);
  failed.reset();
  {
    Staging next(destination, disk, SharedJob{"second", true});
    write(*next.open("shard", 3), "new");
    write(*still_open, "old");
    CHECK_THROWS_WITH_AS(late.open("shard", 5), Contains("taken over"), OutsideFailure);
    next.publish();
  }
  CHECK(folder.files().at("out/shard") == "new");
}
