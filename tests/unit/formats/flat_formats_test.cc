#include <random>

#include "engine/formats/reading.h"
#include "tests/unit/formats/samples.h"

namespace regraft::samples {
namespace {

using doctest::Contains;
using namespace std::string_literals;

std::string safetensors_of(const std::string& json, size_t data_bytes = 8) {
  return number_bytes(json.size(), 8) + json + std::string(data_bytes, '\0');
}

std::string npy_of(const std::string& dict, size_t data_bytes = 8) {
  return "\x93NUMPY\x01\x00"s + number_bytes(dict.size(), 2) + dict + std::string(data_bytes, '\0');
}

TEST_CASE("a safetensors header that lies is refused") {
  const std::string row = R"("w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]})";
  const auto with = [&](const char* from, const std::string& to) {
    return refusal(safetensors_of("{" + replaced(row, from, to) + "}"));
  };
  CHECK(with("]}", R"(],"later":{"shape":[null]}})") == "not refused");
  CHECK(with("F32", "F31") == Contains("unknown dtype F31"));
  CHECK(with("[2]", "[3]") == Contains("do not fit"));
  CHECK(with("[2]", "[-2]") == Contains("impossible shape"));
  CHECK(with("[2]", "[4611686018427387904,8]") == Contains("impossible shape"));
  CHECK(with("[2]", "[2.0]") == Contains("wrong kind"));
  CHECK(with("[2]", "[[2]]") == Contains("wrong kind"));
  CHECK(with("[2]", "[" + repeated("1,", 100) + "2]") == Contains("axes"));
  CHECK(with("[0,8]", "[8,0]") == Contains("do not fit"));
  CHECK(with("[0,8]", "[0]") == Contains("lacks"));
  CHECK(with("[0,8]", "[4,12]") == Contains("gap"));
  CHECK(with(R"("F32","shape":[2])", R"("F4","shape":[16,1])") == Contains("whole bytes"));
  CHECK(with("]}", "]}," + row) == Contains("two tensors named w"));
  CHECK(with("]}", "]}," + replaced(row, "w", "v")) == Contains("overlaps"));
  CHECK(with("]}", R"(]},"__metadata__":{"n":1})") == Contains("wrong kind"));
  CHECK(with("]}", R"(],"x":)" + repeated("[", 100'000)) == Contains("nesting"));
  CHECK(with("]}", repeated(R"("data_offsets":)", 1'000'000)) ==
        Contains("limit of 1000000 tensors"));
  CHECK(with("]}", "]") == Contains("not valid JSON"));
  CHECK(refusal(safetensors_of("{" + row + "}", 7)) == Contains("cut off"));
  CHECK(refusal(safetensors_of("{" + row + "}", 9)) == Contains("follow its last tensor"));
  CHECK(refusal(number_bytes(99, 8) + "{") == Contains("ends inside its header"));
  CHECK(refusal(number_bytes(200'000'000, 8) + "{") == Contains("bytes of header"));
  CHECK(refusal(number_bytes(UINT64_MAX, 8) + "{" + row + "\1", "a.safetensors") ==
        Contains("header's length"));
}

TEST_CASE("float6 counts values in the file and bytes here") {
  const std::string row = R"("w":{"dtype":"F6_E2M3","shape":[2,4],"data_offsets":[0,6]})";
  Checkpoint checkpoint = open_bytes(safetensors_of("{" + row + "}", 6)).checkpoint;
  CHECK(checkpoint.tensors.at(0).shape == Shape{2, 3});
  CHECK(file_bytes(lay_out(checkpoint, {}).files.at(0)).find(row) != std::string::npos);
  checkpoint.format = "torch";
  CHECK(refusal_of([&] { lay_out(checkpoint, {}); }) == Contains("float6"));
}

TEST_CASE("an array's header that lies is refused") {
  const std::string dict = "{'descr': '<f4', 'fortran_order': False, 'shape': (2L,), }";
  const auto with = [&](const char* from, const char* to) {
    return refusal(zip_of({{"w.npy", npy_of(replaced(dict, from, to))}}));
  };
  CHECK(with("<f4", ">i4") == "not refused");
  CHECK(with("2L", "3") == Contains("shorter than its shape"));
  CHECK(with("2L", "-2") == Contains("impossible shape"));
  CHECK(with("2L", "two") == Contains("malformed"));
  CHECK(with("False", "0") == Contains("malformed"));
  CHECK(with("descr", "kind") == Contains("malformed"));
  CHECK(refusal(zip_of({{"w.npy", "some other text"}})) == Contains("no NumPy array"));
  CHECK(refusal(zip_of({{"w.npy", npy_of(dict)}, {"notes.txt", ""}})) == Contains("notes.txt"));
  CHECK(refusal(npy_of(replaced(dict, "<f4", "|O"))) == Contains("its pickle"));
  CHECK(refusal(npy_of(dict).substr(0, 30)) == Contains("cut off"));
  CHECK(refusal("\x93NUMPY\x02\x00\xff\xff\xff\xff"s) == Contains("limit"));
}

TEST_CASE("what is no checkpoint is refused by name") {
  const std::string padding(600, '\1');
  const std::pair<std::string, const char*> cases[] = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\xef\xbb\xbf\r\n<!DocType HTML>", "HTML"},
      {R"({"error":"Repository not found"})", "error message"},
      {"Entry not found", "text, not a checkpoint"},
      {"version: 1\nrules: []\n", "a recipe"},
      {"\x89HDF\r\n\x1a\n" + padding, "HDF5"},
      {"\x08\x07\x12\x07pytorch" + padding, "ONNX"},
      {"\x1f\x8b" + padding, "gzip"},
      {padding.substr(0, 257) + "ustar\0"s, "tar archive"},
      {"\x80\x04\x95" + padding, "its pickle"},
      {std::string(600, '\0'), "zeros"},
      {"\1\2", "only 2 bytes"},
      {padding, "no format"},
  };
  for (const auto& [content, message] : cases) {
    CHECK(refusal(content, "model.bin") == Contains(message));
    CHECK(refusal(content, "model.bin") == Contains("model.bin"));
  }
}

TEST_CASE("boxes tile a shape just if they hold each place once") {
  std::mt19937 random(3);
  const Shape shape{3, 2};
  int tilings = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<Chunk> chunks(1 + random() % 3);
    std::vector<int> held(6);
    for (Chunk& chunk : chunks) {
      Box& box = chunk.box;
      for (const int64_t size : shape) {
        box.start.push_back(random() % 2 == 0 ? 0 : static_cast<int64_t>(random() % size));
        box.size.push_back(1 + static_cast<int64_t>(random() % (size - box.start.back())));
      }
      for (int64_t i = 0; i < element_count(box.size); ++i) {
        ++held[(box.start[0] + i / box.size[1]) * 2 + box.start[1] + i % box.size[1]];
      }
    }
    const bool tiles = held == std::vector<int>(6, 1);
    tilings += tiles;
    CHECK((refusal_of([&] { check_tiling("sample", "w", shape, chunks); }) == "not refused") ==
          tiles);
  }
  CHECK(tilings > 50);
}

}  // namespace
}  // namespace regraft::samples
