#include "tests/unit/driver/training_state.h"

namespace regraft::testing {
namespace {

// Four versions of a model. Only in their natural order do the steps fit one another.
struct ChainBench : Workbench {
  ChainBench() {
    for (size_t i = 0; i < versions.size(); ++i)
      write(fmt::format("migrations/v{}.yaml", i), versions[i]);
    write("migrations/1-name.yaml", "source: {like: v0.yaml}\nrules: [{rename: qk}]");
    write("migrations/2-turn.yaml", "source: {like: v1.yaml}\nrules: [{transpose: true}]");
    write("migrations/10-split.yaml", "source: {like: v2.yaml}\nrules: [{split: {into: [q, k]}}]");
  }

  static Arrays halves(const Array& qk) { return {{"q", rows(qk, 0, 2)}, {"k", rows(qk, 2, 4)}}; }

  const Names versions = {weights_of({{"w", {3, 4}}}), weights_of({{"qk", {3, 4}}}),
                          weights_of({{"qk", {4, 3}}}), weights_of({{"{q,k}", {2, 3}}})};
};

TEST_CASE_FIXTURE(ChainBench, "a chain's steps are fused, so the data is read once") {
  const Contents old = save("old.pt", versions[0]);
  storage->take_fetches();
  Request first_two = request("migrations", "old.pt", "new.pt");
  first_two.to = "2-turn";
  require_ok(run(first_two));

  int64_t data_bytes = 0;
  for (const MemoryStorage::Fetch& fetch : storage->take_fetches()) {
    for (const auto& range : fetch.ranges) data_bytes += fetch.is_batch ? range.count_bytes : 0;
  }
  CHECK(data_bytes == 3 * 4 * 4);
  CHECK(Contents(at("new.pt")).tensors == Arrays{{"qk", transposed(old["w"])}});
}

TEST_CASE_FIXTURE(ChainBench, "a checkpoint with no stamp of a chain joins it by its shapes") {
  SUBCASE("before the first step") {
    const Contents old = save("old.pt", versions[0]);
    const Contents result = migrate("migrations", "old.pt", "new.pt");
    CHECK(result.tensors == halves(transposed(old["w"])));
    CHECK(result.stamp == Names{"save.yaml", "1-name.yaml", "2-turn.yaml", "10-split.yaml"});
  }
  SUBCASE("before the second") {
    const Contents old = save("old.pt", versions[1]);
    CHECK(migrate("migrations", "old.pt", "new.pt").tensors == halves(transposed(old["qk"])));
  }
  SUBCASE("before the last") {
    const Contents old = save("old.pt", versions[2]);
    CHECK(migrate("migrations", "old.pt", "new.pt").tensors == halves(old["qk"]));
  }
  SUBCASE("after the last") {
    const Contents old = save("old.pt", versions[3]);
    CHECK(migrate("migrations", "old.pt", "new.pt").tensors == old.tensors);
  }
  SUBCASE("or not at all") {
    save("old.pt", weights_of({{"qk", {5, 5}}}));
    CHECK(refusal(request("migrations", "old.pt", "new.pt")) == "ambiguous-start");
  }
}

TEST_CASE_FIXTURE(Workbench, "a stamp tells apart versions that have the same shapes") {
  const std::string square = weights_of({{"w", {2, 2}}});
  write("square.yaml", square);
  write("steps/1.yaml", "source: {like: ../square.yaml}\nrules: [{transpose: true}]");
  write("steps/2.yaml", "source: {like: ../square.yaml}\nrules: [{flip: [0]}]");
  REQUIRE(save("old.pt", square)["w"].values == std::vector<double>{1, 2, 3, 4});
  Request first = request("steps", "old.pt", "middle.pt");
  first.from = first.to = "1";
  CHECK(migrate(first)["w"].values == std::vector<double>{1, 3, 2, 4});

  const Contents last = migrate("steps", "middle.pt", "new.pt");
  CHECK(last["w"].values == std::vector<double>{2, 4, 1, 3});
  CHECK(last.stamp == Names{"save.yaml", "1.yaml", "2.yaml"});

  const Contents again = migrate("steps", "new.pt", "newer.pt");
  CHECK(again.tensors == last.tensors);
  CHECK(again.stamp == last.stamp);
}

TEST_CASE_FIXTURE(ChainBench, "a step that was applied may gain a comment, but not change") {
  const Contents old = save("old.pt", versions[0]);
  Request first = request("migrations", "old.pt", "middle.pt");
  first.to = "1-name";
  migrate(first);

  write("migrations/1-name.yaml", "source: {like: v0.yaml}\nrules: [{rename: qk}]  # Fused.");
  CHECK(migrate("migrations", "middle.pt", "new.pt").tensors == halves(transposed(old["w"])));
  write("migrations/1-name.yaml", "source: {like: v0.yaml}\nrules: [{rename: qk, flip: [0]}]");
  CHECK(refusal(request("migrations", "middle.pt", "other.pt")) == "changed-recipe");
}

TEST_CASE_FIXTURE(ChainBench, "--reverse undoes a chain, or its steps from one on") {
  const Contents old = save("old.pt", versions[0]);
  migrate("migrations", "old.pt", "new.pt");

  const Contents back = migrate(reversal("migrations", "new.pt", "back.pt"));
  CHECK(back.tensors == old.tensors);
  CHECK(back.stamp == old.stamp);

  Request partial = reversal("migrations", "new.pt", "middle.pt");
  partial.from = "2-turn";
  const Contents middle = migrate(partial);
  CHECK(middle.tensors == Arrays{{"qk", old["w"]}});
  CHECK(middle.stamp == Names{"save.yaml", "1-name.yaml"});
}

TEST_CASE_FIXTURE(Workbench, "an optimizer and an EMA follow through every step of a chain") {
  const Contents old = save("old.pt", training_checkpoint());
  write("old.yaml", weights_of(kParameters));
  const std::string source = "source: {weights: model, follow: [optimizer, ema]";
  write("steps/1.yaml", source + ", like: ../old.yaml}" + kMoves);
  write("steps/2.yaml", source + "}\nrules: [{match: mlp, transpose: true}]");

  const Contents result = migrate("steps", "old.pt", "new.pt");
  CHECK(result["model/mlp"] == transposed(joined(old["model/up"], old["model/gate"])));
  CHECK(result["ema/mlp"] == transposed(joined(old["ema/up"], old["ema/gate"])));
  CHECK(result["optimizer/state/4/exp_avg"] ==
        transposed(joined(old["optimizer/state/4/exp_avg"], old["optimizer/state/3/exp_avg"])));
}

}  // namespace
}  // namespace regraft::testing
