#include "tests/unit/driver/training_state.h"

namespace regraft::testing {
namespace {

const Names kOldOrder = {"embed", "kernel", "qk", "gate", "up"};

// One kind of an optimizer's state, given to the parameters by position, as PyTorch loads it.
Arrays state_by_name(const Contents& contents, const std::string& prefix, const Names& parameters,
                     const std::string& kind) {
  Arrays state;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::string id = contents.plain.at(fmt::format("{}param_groups/0/params/{}", prefix, i));
    state[parameters[i]] = contents[fmt::format("{}state/{}/{}", prefix, id, kind)];
  }
  CHECK(contents.under(prefix).size() == 3 * parameters.size());
  return state;
}

void check_adam_moved(const Contents& old, const Contents& result, const std::string& prefix,
                      const Names& new_order) {
  for (const std::string kind : {"exp_avg", "exp_avg_sq"}) {
    CAPTURE(kind);
    CHECK(state_by_name(result, prefix, new_order, kind) ==
          moved(state_by_name(old, prefix, kOldOrder, kind)));
  }
  const Arrays steps = state_by_name(old, prefix, kOldOrder, "step");
  CHECK(state_by_name(result, prefix, new_order, "step") == Arrays{{"tokens", steps.at("embed")},
                                                                   {"kernel", steps.at("kernel")},
                                                                   {"q", steps.at("qk")},
                                                                   {"k", steps.at("qk")},
                                                                   {"mlp", steps.at("up")}});
  CHECK(result.plain.at(prefix + "param_groups/0/lr") == "0.5");
}

TEST_CASE_FIXTURE(Workbench,
                  "moments and an EMA follow a rename, a transpose, a split and a join") {
  const Contents old = save("old.pt", training_checkpoint());
  std::string recipe = "source: {weights: model, follow: [optimizer, ema]}" + kMoves;
  Names new_order = {"tokens", "kernel", "q", "k", "mlp"};
  SUBCASE("in the source's order") {}
  SUBCASE("in a target's order") {
    new_order = {"k", "mlp", "tokens", "q", "kernel"};
    write("new.yaml", weights_of({{"k", {2, 2}},
                                  {"mlp", {8, 2}},
                                  {"tokens", {5, 2}},
                                  {"q", {4, 2}},
                                  {"kernel", {3, 2}}}));
    recipe += "target: new.yaml";
  }
  write("migrate.yaml", recipe);

  const Contents result = migrate("migrate.yaml", "old.pt", "new.pt");
  CHECK(result.under("model/") == moved(old.under("model/")));
  CHECK(result.under("ema/") == moved(old.under("ema/")));
  check_adam_moved(old, result, "optimizer/", new_order);
  CHECK(result.plain.at("epoch") == "7");
}

TEST_CASE_FIXTURE(Workbench, "a padded parameter's moments get zeros, and its EMA the fill") {
  const Contents old = save("old.pt", training_checkpoint());
  write("migrate.yaml", R"(
source: {weights: model, follow: [optimizer, ema]}
rules: [{match: embed, resize: {shape: [7, 2], fill: ones}}])");

  const Contents result = migrate("migrate.yaml", "old.pt", "new.pt");
  const std::string moment = "optimizer/state/0/exp_avg";
  CHECK(result[moment] == joined(old[moment], filled({2, 2}, 0)));
  CHECK(result["ema/embed"] == joined(old["ema/embed"], filled({2, 2}, 1)));
}

TEST_CASE_FIXTURE(Workbench, "an entry that would go stale is refused") {
  save("old.pt", training_checkpoint());
  for (const std::string followed : {"optimizer", "ema"}) {
    CAPTURE(followed);
    write("migrate.yaml", "source: {weights: model, follow: [" + followed + "]}" + kMoves);
    CHECK(refusal(request("migrate.yaml", "old.pt", "new.pt")) == "stale-entry");
  }
}

TEST_CASE_FIXTURE(Workbench, "a stale entry can be dropped, or carried as it is") {
  const Contents old = save("old.pt", training_checkpoint());
  write("migrate.yaml",
        "source: {weights: model}\noutput: {drop: [optimizer], carry: [ema]}" + kMoves);

  const Contents result = migrate("migrate.yaml", "old.pt", "new.pt");
  CHECK(result.under("optimizer/").empty());
  CHECK(result.under("ema/") == old.under("ema/"));
}

TEST_CASE_FIXTURE(Workbench, "a rename leaves an optimizer that goes by position as it is") {
  const Contents old = save("old.pt", training_checkpoint());
  write("migrate.yaml",
        "source: {weights: model, follow: [ema]}\nrules: [{rename: 'net.${name}'}]");

  const Contents result = migrate("migrate.yaml", "old.pt", "new.pt");
  CHECK(result.under("optimizer/") == old.under("optimizer/"));
  CHECK(result.under("ema/net.") == old.under("ema/"));
}

TEST_CASE_FIXTURE(Workbench, "the optimizer.pt of a Trainer's folder") {
  const Contents weights = save("old", weights_of(kParameters), "huggingface");
  // A description must have weights, so the first parameter's state stands in for them.
  const Contents optimizer =
      save("old/optimizer.pt", "weights: state/0\ntensors: " + adam_table(kParameters[0].second) +
                                   "\nentries: " + adam_entry("weights"));
  storage->put("old/trainer_state.json", R"({"global_step": 7})");
  write("old.yaml", weights_of(kParameters));

  SUBCASE("follows, in the order that `like` gives") {
    write("migrate.yaml", "source: {like: old.yaml, follow: [optimizer.pt]}" + kMoves);
    CHECK(migrate("migrate.yaml", "old", "new").tensors == moved(weights.tensors));
    check_adam_moved(optimizer, Contents(at("new/optimizer.pt")), "",
                     {"tokens", "kernel", "q", "k", "mlp"});
    CHECK(storage->get("new/trainer_state.json") == R"({"global_step": 7})");
  }
  SUBCASE("cannot follow without that order") {
    write("migrate.yaml", "source: {follow: [optimizer.pt]}" + kMoves);
    CHECK(refusal(request("migrate.yaml", "old", "new")) == "ambiguous-state");
  }
  SUBCASE("is stale if it does not follow") {
    write("migrate.yaml", "source: {like: old.yaml}" + kMoves);
    CHECK(refusal(request("migrate.yaml", "old", "new")) == "stale-entry");
  }
}

}  // namespace
}  // namespace regraft::testing
