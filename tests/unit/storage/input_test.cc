#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "engine/core/errors.h"
#include "engine/storage/inflate.h"
#include "engine/storage/storage.h"
#include "tests/unit/storage/test_disks.h"

using namespace regraft;
using namespace regraft::testing;
using doctest::Contains;

TEST_CASE("what is no readable file is refused by name, without waiting") {
  const TemporaryFolder folder(Files{{"inner/a", "abc"}});
  REQUIRE(::mkfifo((folder / "pipe").c_str(), 0600) == 0);
  create_symlink(folder / "gone", folder / "link");
  CHECK_THROWS_WITH_AS(Location(folder / "b").open(), Contains("b does not exist"), BadInput);
  CHECK_THROWS_WITH_AS(Location(folder / "inner").open(), Contains("is a folder"), BadInput);
  CHECK_THROWS_WITH_AS(Location(folder / "pipe").open(), Contains("is a pipe"), BadInput);
  CHECK_THROWS_WITH_AS(Location(folder / "link").open(), Contains("is a link to"), BadInput);
  CHECK_THROWS_AS(Location(folder / "inner/a").open()->read_string(1, INT64_MAX), BadInput);
}

TEST_CASE("more files than there are descriptors can be read, and each notices a change") {
  const TemporaryFolder folder;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit low{64, limit.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &low);
  std::vector<std::shared_ptr<InputFile>> files;
  for (int i = 0; i < 200; ++i) {
    folder.put(std::to_string(i), "old");
    files.push_back(Location(folder / std::to_string(i)).open());
  }
  for (const auto& file : files) {
    CHECK(file->read_string(0, 3) == "old");
    last_write_time(file->path().path(),
                    last_write_time(file->path().path()) + std::chrono::seconds(1));
    CHECK_THROWS_WITH_AS(file->check_unchanged(), Contains("changed"), BadInput);
    resize_file(file->path().path(), 1);
    CHECK_THROWS_WITH_AS(file->read_string(0, 3), Contains("changed"), BadInput);
  }
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

TEST_CASE("a deflate stream is read at any offset, and may not end early") {
  // zlib's raw stream for "abc" a hundred times.
  const std::string stream = "\x4b\x4c\x4a\x4e\x1c\x45\xc4\x21";
  const auto file = memory_input("a.zip", "--" + stream + '\0');
  CHECK(inflate_prefix(*file, 2, 9, 4) == "abca");
  CHECK(InflatedFiles().add(file, "w", 2, 9, 300)->read_string(296, 4) == "cabc");
  CHECK_THROWS_WITH_AS(InflatedFiles().add(file, "w", 2, 9, 301)->read_string(0, 1),
                       Contains("a.zip is damaged: w ends too early"), BadInput);
  CHECK_THROWS_AS(inflate_prefix(*file, 2, 4, int64_t{1} << 40), BadInput);
}
