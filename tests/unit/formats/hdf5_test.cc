#include "engine/formats/hdf5/listing.h"
#include "tests/unit/formats/samples.h"

namespace regraft::samples {
namespace {

hdf5::Listing listing_of_group(const std::string& path) {
  const Json group = {{"path", path}, {"group", true}, {"attributes", Json::object()}};
  const std::vector<std::string> lines = {"started", group.dump(), R"({"done": true})"};
  size_t next = 0;
  return hdf5::list_contents({.file = memory_input("model.h5", "")},
                             [&](std::string_view) { return lines.at(next++); });
}

TEST_CASE("an HDF5 path with an empty step is refused") {
  for (const char* path : {"", "a", "a/b"}) CHECK(listing_of_group(path).groups.contains(path));
  for (const char* path : {"/", "/a", "a/", "a//b"})
    CHECK_THROWS_WITH_AS(listing_of_group(path), doctest::Contains("impossible name"), BadInput);
}

}  // namespace
}  // namespace regraft::samples
