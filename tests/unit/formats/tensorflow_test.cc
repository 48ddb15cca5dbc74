#include <unistd.h>

#include <fstream>

#include "engine/formats/tensorflow/opaque_variable.h"
#include "engine/formats/tensorflow/protobuf.h"
#include "engine/formats/tensorflow/state_file.h"
#include "engine/formats/tensorflow/table.h"
#include "tests/unit/formats/samples.h"

namespace regraft::samples {
namespace {

using doctest::Contains;
using namespace std::string_literals;

struct BundleFolder {
  BundleFolder() { std::filesystem::create_directories(path); }
  ~BundleFolder() { std::filesystem::remove_all(path); }

  void put(const std::string& name, const std::string& content) const {
    std::ofstream(path / name) << content;
  }

  doctest::String open(TableRows rows, const std::string& data = std::string(8, '\0')) const {
    rows.insert(rows.begin(), {"", bundle_header_message({.shard_count = 1})});
    put("model.index", write_table(rows));
    put("model.data-00000-of-00001", data);
    return refusal_of([&] { open_checkpoint(path / "model"); });
  }

  Path path = std::filesystem::temp_directory_path() / fmt::format("regraft-bundle-{}", getpid());
};

TEST_CASE("a bundle's entries are held against its data") {
  const BundleFolder folder;
  const auto with = [&](const BundleEntry& entry) {
    return folder.open({{"w", bundle_entry_message(entry)}});
  };
  CHECK(with({1, {2}, 0, 0, 8}) == "not refused");
  CHECK(with({1, {3}, 0, 0, 8}) == Contains("does not fit its shape"));
  CHECK(with({1, {-2}, 0, 0, 8}) == Contains("impossible shape"));
  CHECK(with({1, {2}, 1, 0, 8}) == Contains("a shard that it has not"));
  CHECK(with({1, {2}, 0, 1, 8}) == Contains("cut off"));
  CHECK(with({1, {2}, 0, -1, 8}) == Contains("cut off"));
  CHECK(with({11, {8}, 0, 0, 8}) == Contains("quantized"));
  CHECK(with({kTensorflowString, {}, 0, 0, 8}) == Contains("checksum"));
  CHECK(folder.open({{"w", "\x12\x05"}}) == Contains("malformed"));
  CHECK(folder.open({{"b", ""}, {"a", ""}}) == Contains("malformed"));

  const std::string half = proto_bytes(7, proto_bytes(1, proto_integer(2, 1)));
  const std::string whole = bundle_entry_message({1, {2}}) + half;
  CHECK(folder.open({{"w", whole}}) == Contains("lacks a part"));
  CHECK(folder.open({{slice_key("w", {{0}, {1}}), bundle_entry_message({1, {1}, 0, 0, 4})},
                     {"w", whole + half}}) == Contains("overlap or leave a hole"));
  std::filesystem::remove(folder.path / "model.data-00000-of-00001");
  CHECK(refusal_of([&] { open_checkpoint(folder.path); }) ==
        Contains("data-00000-of-00001 is missing"));
}

TEST_CASE("a damaged table is refused") {
  const std::string good = write_table({{"", "header"}});
  CHECK(refusal(replaced(good, "header", "heeder"), "a.index") == Contains("checksum"));
  CHECK(refusal(good.substr(0, good.size() - 1), "a.index") == Contains("cut off"));
  CHECK(refusal(good.substr(good.size() - 48), "a.index") == Contains("malformed"));
  CHECK(refusal(write_table({{"w", ""}}), "a.index") == Contains("no header"));
  CHECK(refusal(good, "model.ckpt") == Contains("V1 format"));
}

TEST_CASE("the numbers in a slice's key take the fewest bytes") {
  CHECK(slice_key("w", {{0, 9000}, {100, -1}}) == "\0w\0\1\1\2\x80\xc0\x64\xe0\x23\x28\x7f"s);
  CHECK(slice_key("w", {{63}, {64}}) == "\0w\0\1\1\1\xbf\xc0\x40"s);
}

TEST_CASE("a state file leads to a checkpoint in its own folder only") {
  const BundleFolder folder;
  folder.open({});
  std::filesystem::create_directory(folder.path / "inner");
  const auto open_state = [&](const std::string& name, const std::string& latest) {
    folder.put(name, state_file_text({latest}));
    return refusal_of([&] { open_checkpoint(folder.path / name); });
  };
  CHECK(open_state("best", "/on/another/machine/model") == "not refused");
  CHECK(open_state("best", "C:\\runs\\model") == "not refused");
  CHECK(open_state("best", "gone") == Contains("those that are there: model"));
  CHECK(open_state("inner/best", "../model") == Contains("not in its folder"));
  CHECK(open_state("inner/best", (folder.path / "model").string()) ==
        Contains("not in its folder"));
  CHECK(read_state_file(probe_file(memory_input(
                            "s", "\xef\xbb\xbfmodel_checkpoint_path: \"\\303\\251\\\"\"\r\n")))
            .latest == "\xc3\xa9\"");
}

}  // namespace
}  // namespace regraft::samples
