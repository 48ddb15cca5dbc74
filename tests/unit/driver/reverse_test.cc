#include "tests/unit/driver/training_state.h"

namespace regraft::testing {
namespace {

TEST_CASE_FIXTURE(Workbench, "--reverse undoes each move, for weights that it never saw") {
  write("old.yaml", weights_of(kParameters));
  write("migrate.yaml", "source: {like: old.yaml}" + kMoves);
  const Contents trained = save_unstamped(
      "new.pt",
      weights_of(
          {{"tokens", {5, 2}}, {"kernel", {3, 2}}, {"q", {4, 2}}, {"k", {2, 2}}, {"mlp", {8, 2}}}));

  const Contents back = migrate(reversal("migrate.yaml", "new.pt", "back.pt"));
  CHECK(back.tensors == Arrays{{"embed", trained["tokens"]},
                               {"kernel", transposed(trained["kernel"])},
                               {"qk", joined(trained["q"], trained["k"])},
                               {"gate", rows(trained["mlp"], 4, 8)},
                               {"up", rows(trained["mlp"], 0, 4)}});
  CHECK(back.order == Names{"embed", "kernel", "qk", "gate", "up"});
}

TEST_CASE_FIXTURE(Workbench, "--reverse moves followed entries back, and removes the last stamp") {
  const Contents old = save("old.pt", training_checkpoint());
  write("old.yaml", weights_of(kParameters));
  write("migrate.yaml",
        "source: {like: old.yaml, weights: model, follow: [optimizer, ema]}" + kMoves);
  CHECK(migrate("migrate.yaml", "old.pt", "new.pt").stamp == Names{"save.yaml", "migrate.yaml"});

  const Contents back = migrate(reversal("migrate.yaml", "new.pt", "back.pt"));
  Arrays expected = old.tensors;
  // The join kept only the step of its first member.
  expected["optimizer/state/3/step"] = old["optimizer/state/4/step"];
  CHECK(back.tensors == expected);
  CHECK(back.plain == old.plain);
  CHECK(back.stamp == old.stamp);
}

TEST_CASE_FIXTURE(Workbench, "--reverse takes what was dropped from a target, or refuses") {
  write("old.yaml", weights_of({{"body", {2, 3}}, {"head", {3}}}));
  write("migrate.yaml", R"(
source: {like: old.yaml}
rules: [{match: head, drop: true}, {transpose: true}])");
  const Contents old = save("old.pt", weights_of({{"body", {2, 3}}, {"head", {3}}}));
  const Contents trained = save_unstamped("new.pt", weights_of({{"body", {3, 2}}}));

  Request back = reversal("migrate.yaml", "new.pt", "back.pt");
  CHECK(refusal(back) == "irreversible");
  back.target = at("old.pt");
  CHECK(migrate(back).tensors ==
        Arrays{{"body", transposed(trained["body"])}, {"head", old["head"]}});
}

TEST_CASE_FIXTURE(Workbench, "--reverse leaves out padding and new tensors") {
  write("old.yaml", weights_of({{"embed", {5, 2}}}));
  write("migrate.yaml", R"(
source: {like: old.yaml}
rules: [{resize: {shape: [7, 2], at: start}}, {add: {name: scale, shape: [2], method: ones}}])");
  const Contents trained =
      save_unstamped("new.pt", weights_of({{"embed", {7, 2}}, {"scale", {2}}}));

  CHECK(migrate(reversal("migrate.yaml", "new.pt", "back.pt")).tensors ==
        Arrays{{"embed", rows(trained["embed"], 2, 7)}});
}

TEST_CASE_FIXTURE(Workbench, "--reverse undoes a copy only while the two are equal") {
  write("old.yaml", weights_of({{"embed", {5, 2}}}));
  write("migrate.yaml", "source: {like: old.yaml}\nrules: [{copy: head}]");
  const Contents old = save("old.pt", weights_of({{"embed", {5, 2}}}));
  migrate("migrate.yaml", "old.pt", "new.pt");
  CHECK(migrate(reversal("migrate.yaml", "new.pt", "back.pt")).tensors == old.tensors);

  save_unstamped("trained.pt", weights_of({{"embed", {5, 2}}, {"head", {5, 2}}}));
  CHECK(refusal(reversal("migrate.yaml", "trained.pt", "lossy.pt")) == "not-equal");
}

}  // namespace
}  // namespace regraft::testing
