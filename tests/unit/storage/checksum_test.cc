#include "engine/storage/checksum.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>
#include <vector>

using namespace regraft;

TEST_CASE("checksums have their standard check values") {
  CHECK(checksum(ChecksumKind::crc32, "123456789") == 0xcbf43926);
  CHECK(checksum(ChecksumKind::crc32c, "123456789") == 0xe3069283);
  CHECK(checksum(ChecksumKind::crc32c, "6789", checksum(ChecksumKind::crc32c, "12345")) ==
        0xe3069283);
}

TEST_CASE("parts in any order give the checksum of the whole") {
  std::mt19937 random(1);
  std::vector<std::byte> bytes(300'000);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  std::vector<std::span<std::byte>> parts;
  for (std::span rest(bytes); !rest.empty(); rest = rest.subspan(parts.back().size())) {
    parts.push_back(rest.first(std::min<size_t>(rest.size(), 1 + (random() % 9000))));
  }
  std::ranges::shuffle(parts, random);
  for (const ChecksumKind kind : {ChecksumKind::crc32, ChecksumKind::crc32c}) {
    std::vector sums(2, PartialChecksum(kind));
    for (const auto part : parts) sums[random() % 2].add(part.data() - bytes.data(), part);
    CHECK_FALSE(sums[0].covers(std::ssize(bytes)));
    sums[0].merge(sums[1]);
    CHECK(sums[0].covers(std::ssize(bytes)));
    CHECK(sums[0].value() == checksum(kind, bytes));
  }
}

TEST_CASE("one half read twice is not the whole") {
  const std::vector<std::byte> bytes(2000);
  int mistaken = 0;
  for (int64_t half = 1; half < std::ssize(bytes); ++half) {
    for (const int64_t offset : {int64_t{0}, half}) {
      PartialChecksum sum(ChecksumKind::crc32);
      for (int time = 0; time < 2; ++time) sum.add(offset, std::span(bytes).first(half));
      mistaken += static_cast<int>(sum.covers(2 * half));
    }
  }
  CHECK(mistaken == 0);
}
