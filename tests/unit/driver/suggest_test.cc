#include "frontends/driver/suggest.h"

#include "tests/unit/driver/workbench.h"

namespace regraft::testing {
namespace {

struct SuggestBench : Workbench {
  // Leaves the draft in a folder apart, from which its paths have to lead back.
  suggest::Suggestion draft(const std::string& source, const std::string& target) const {
    suggest::Suggestion suggestion = suggest_recipe(at(source), at(target), {}, at("drafts"));
    storage->put("drafts/migrate.yaml", suggestion.text);
    return suggestion;
  }
};

TEST_CASE_FIXTURE(SuggestBench, "a draft from two descriptions gives the target") {
  const std::string old_model = weights_of({{"module.encoder.{0,1}.mlp.kernel", {4, 6}},
                                            {"module.encoder.{0,1}.attn.qkv.weight", {9, 4}},
                                            {"module.encoder.{0,1}.ln.gamma", {4}},
                                            {"module.critic.weight", {7, 7}}});
  write("models/old.yaml", old_model);
  write("models/new.yaml", weights_of({{"blocks.{0,1}.mlp.weight", {6, 4}},
                                       {"blocks.{0,1}.attn.{q,k,v}.weight", {3, 4}},
                                       {"blocks.{0,1}.norm.weight", {4}}}));
  const suggest::Suggestion suggestion = draft("models/old.yaml", "models/new.yaml");
  INFO(suggestion.text);
  CHECK(suggestion.placed == 10);

  const Contents old = save("old.pt", old_model);
  Arrays expected;
  for (const std::string layer : {"0.", "1."}) {
    const Arrays from = old.under("module.encoder." + layer);
    const std::string to = "blocks." + layer;
    expected[to + "mlp.weight"] = transposed(from.at("mlp.kernel"));
    expected[to + "attn.q.weight"] = rows(from.at("attn.qkv.weight"), 0, 3);
    expected[to + "attn.k.weight"] = rows(from.at("attn.qkv.weight"), 3, 6);
    expected[to + "attn.v.weight"] = rows(from.at("attn.qkv.weight"), 6, 9);
    expected[to + "norm.weight"] = from.at("ln.gamma");
  }
  CHECK(migrate("drafts/migrate.yaml", "old.pt", "new.pt").tensors == expected);
}

TEST_CASE_FIXTURE(SuggestBench, "a draft from two checkpoints finds what shapes cannot show") {
  const Contents old = save("old.pt", weights_of({{"attn.{q,k,v}.weight", {3, 4}},
                                                  {"mix.weight", {5, 5}},
                                                  {"{first,second}.bias", {6}}}));
  write("script.yaml", R"(
rules:
  - {match: '\.(q|k|v)\.', concat: {into: .qkv., order: [v, q, k]}}
  - {match: mix, transpose: true}
  - rename: {first: right, second: left})");
  migrate("script.yaml", "old.pt", "target.pt");
  const suggest::Suggestion suggestion = draft("old.pt", "target.pt");
  INFO(suggestion.text);

  CHECK(migrate("drafts/migrate.yaml", "old.pt", "new.pt").tensors ==
        Arrays{{"attn.qkv.weight",
                joined(joined(old["attn.v.weight"], old["attn.q.weight"]), old["attn.k.weight"])},
               {"mix.weight", transposed(old["mix.weight"])},
               {"right.bias", old["first.bias"]},
               {"left.bias", old["second.bias"]}});
}

TEST_CASE_FIXTURE(SuggestBench, "a draft does not run while a target tensor has no source") {
  save("old.pt", weights_of({{"body.weight", {4, 6}}}));
  write("new.yaml", weights_of({{"body.weight", {4, 6}}, {"head.bias", {5}}}));

  CHECK(draft("old.pt", "new.yaml").unplaced == 1);
  CHECK(refusal(request("drafts/migrate.yaml", "old.pt", "new.pt")) == "missing");
}

}  // namespace
}  // namespace regraft::testing
