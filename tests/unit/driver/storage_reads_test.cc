// What a migration asks of a storage, where each request is dear.

#include "tests/unit/driver/workbench.h"

namespace regraft::testing {
namespace {

TEST_CASE("a dry run reads no tensor data") {
  // Telling a format takes a file's first bytes, and finding a zip's directory its last 64 KiB.
  // The tensors on either side keep those away from this one.
  const std::string model = weights_of({{"a", {128, 160}}, {"m", {128, 160}}, {"z", {128, 160}}});
  for (const std::string& format : writable_formats()) {
    if (format == "diffusers") continue;  // It needs a pipeline's index.
    CAPTURE(format);
    Workbench bench;
    bench.save("old", model, format);
    const StoredCheckpoint stored = open_checkpoint(bench.at("old"));
    const Tree& tree = stored.checkpoint.tree;
    const TensorId id = tree.get<value::Tensor>(tree.find(stored.checkpoint.root, "m").value())->id;
    const Chunk& chunk = stored.chunks[id].at(0);
    const Record& record = stored.records[chunk.record];
    const int64_t start_bytes = record.offset_bytes + chunk.offset_bytes;
    const int64_t end_bytes = start_bytes + (128 * 160 * 4);

    bench.write("migrate.yaml", "rules: [{transpose: true}, {cast: float16}]");
    Request dry_run = bench.request("migrate.yaml", "old", "new");
    dry_run.dry_run = true;
    const Names keys = bench.storage->keys_under("");
    bench.storage->take_fetches();
    require_ok(Workbench::run(dry_run));
    CHECK(bench.storage->keys_under("") == keys);

    int header_reads = 0;
    for (const MemoryStorage::Fetch& fetch : bench.storage->take_fetches()) {
      CHECK_FALSE(fetch.is_batch);
      header_reads += fetch.key.starts_with("old") ? 1 : 0;
      if (bench.at(fetch.key).string() != record.file->path().string()) continue;
      const MemoryStorage::Range range = fetch.ranges.at(0);
      INFO(fmt::format("{} bytes at {}, and m is from {} to {}", range.count_bytes,
                       range.offset_bytes, start_bytes, end_bytes));
      CHECK((range.offset_bytes + range.count_bytes <= start_bytes ||
             range.offset_bytes >= end_bytes));
    }
    CHECK(header_reads > 0);
  }
}

TEST_CASE_FIXTURE(Workbench, "a strided read arrives in batches of ranges") {
  // The rows are too far apart to read through the gaps. Safetensors has no checksum, for which the
  // rest would be read too.
  constexpr int64_t kRows = 1100;
  constexpr int64_t kColumns = 300;
  save("old.safetensors", weights_of({{"w", {kRows, kColumns}}}), "safetensors");
  write("migrate.yaml", "rules: [{slice: {dim: 1, start: 5, stop: 7}}]");
  Migration migration(request("migrate.yaml", "old.safetensors", "new.pt"));
  storage->take_fetches();
  migration.apply();
  require_ok(migration.report());

  const std::vector<MemoryStorage::Fetch> fetches = storage->take_fetches();
  std::vector<int64_t> sizes_bytes;
  for (const MemoryStorage::Fetch& fetch : fetches) {
    CHECK(fetch.is_batch);
    for (const auto& range : fetch.ranges) sizes_bytes.push_back(range.count_bytes);
  }
  CHECK(fetches.size() <= 4);
  CHECK(sizes_bytes == std::vector<int64_t>(kRows, 8));

  Array expected{{0, 2}, {}};
  for (int64_t row = 0; row < kRows; ++row)
    expected = joined(std::move(expected), counting({1, 2}, (row * kColumns) + 6));
  CHECK(Contents(at("new.pt"))["w"] == expected);
}

}  // namespace
}  // namespace regraft::testing
