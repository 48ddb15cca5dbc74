// What a migration publishes, in a storage that is no disk.

#include "tests/unit/driver/workbench.h"

namespace regraft::testing {
namespace {

const std::string kTwoTensors = weights_of({{"a", {2, 3}}, {"b", {4}}});
const std::string kTurnFirst = "rules: [{match: a, transpose: true}]\n";

TEST_CASE("each writable format is written, read back and replaced in a storage") {
  for (const std::string& format : writable_formats()) {
    if (format == "diffusers") continue;  // It needs a pipeline's index.
    for (const std::string name : {"model", "runs/1/model"}) {
      INFO(format, " as ", name);
      Workbench bench;
      const Contents old = bench.save(name, kTwoTensors, format);
      CHECK(old.format == format);
      CHECK(old.tensors == Arrays{{"a", counting({2, 3}, 1)}, {"b", counting({4}, 7)}});

      bench.write("migrate.yaml", kTurnFirst);
      Request in_place = bench.request("migrate.yaml", name, name);
      CHECK(bench.refusal(in_place) == "bad-input");
      in_place.execution.force = true;
      const Contents result = Workbench::migrate(in_place);
      CHECK(result.format == format);
      CHECK(result.tensors == Arrays{{"a", {{3, 2}, {1, 4, 2, 5, 3, 6}}}, {"b", counting({4}, 7)}});
      CHECK(result.stamp == Names{"save.yaml", "migrate.yaml"});
    }
  }
}

TEST_CASE_FIXTURE(Workbench, "shards are read through their index, and go when it is replaced") {
  const Contents old = save("old", kTwoTensors, "huggingface");
  write("shard.yaml", "rules: []\noutput: {shard-size: 24}");
  CHECK(migrate("shard.yaml", "old", "new").tensors == old.tensors);
  CHECK(storage->keys_under("new/") == Names{"model-00001-of-00002.safetensors",
                                             "model-00002-of-00002.safetensors",
                                             "model.safetensors.index.json"});

  write("migrate.yaml", kTurnFirst);
  Request in_place = request("migrate.yaml", "new", "new");
  in_place.execution.force = true;
  CHECK(migrate(in_place)["a"] == transposed(old["a"]));
  CHECK(storage->keys_under("new/") == Names{"model.safetensors"});
}

TEST_CASE_FIXTURE(Workbench, "a TensorFlow state file in a storage names the latest checkpoint") {
  save("run/ckpt-1", kTwoTensors, "tensorflow");
  const Contents latest = save("run/ckpt-2", kTwoTensors, "tensorflow");

  CHECK(Contents(at("run")).tensors == latest.tensors);
  CHECK(storage->get("run/checkpoint").find("ckpt-1") != std::string::npos);
}

TEST_CASE_FIXTURE(Workbench, "side files are carried, edited, added and dropped in a storage") {
  save("old", kTwoTensors, "huggingface");
  storage->put("old/config.json", R"({"width": 3})");
  storage->put("old/tokenizer/vocab.txt", "a b");
  storage->put("old/notes.txt", "old");
  storage->put("old/.cache/lock", "");
  storage->put("recipes/card.md", "# New");
  write("recipes/migrate.yaml", kTurnFirst + R"(
output:
  config: {height: '${config.width}', width: null}
  files: {README.md: card.md}
  drop: [notes.txt])");

  migrate("recipes/migrate.yaml", "old", "new");
  CHECK(storage->keys_under("new/") ==
        Names{"README.md", "config.json", "model.safetensors", "tokenizer/vocab.txt"});
  CHECK(storage->get("new/config.json") == "{\n  \"height\": 3\n}\n");
  CHECK(storage->get("new/README.md") == "# New");
  CHECK(storage->get("new/tokenizer/vocab.txt") == "a b");
}

TEST_CASE_FIXTURE(Workbench, "`output.file` and `output.copy` make a folder in a storage") {
  const Contents old = save("old/best.pt", kTwoTensors);
  storage->put("old/args.json", "{}");
  write("migrate.yaml", kTurnFirst + "output: {file: weights/last.pt, copy: [args.json]}");

  require_ok(run(request("migrate.yaml", "old/best.pt", "new")));
  CHECK(storage->keys_under("new/") == Names{"args.json", "weights/last.pt"});
  CHECK(Contents(at("new/weights/last.pt"))["a"] == transposed(old["a"]));
}

TEST_CASE_FIXTURE(Workbench,
                  "the recipe, the source and the output may each have their own storage") {
  const Workbench recipes("recipes");
  const Workbench outputs("outputs");
  const Contents old = save("model", kTwoTensors, "huggingface");
  storage->put("model/vocab.txt", "a b");
  recipes.write("migrate.yaml", kTurnFirst);

  Request across = outputs.request("", "", "model");
  across.recipe = recipes.at("migrate.yaml");
  across.sources = {at("model")};
  CHECK(migrate(across)["a"] == transposed(old["a"]));
  CHECK(outputs.storage->get("model/vocab.txt") == "a b");
  CHECK(Contents(at("model")).tensors == old.tensors);
}

TEST_CASE_FIXTURE(Workbench, "a run that fails on the data publishes nothing") {
  save("old.pt", kTwoTensors);
  const std::string before = storage->get("old.pt");
  write("migrate.yaml", "rules: [{compute: 'x * 100000'}, {cast: float16}]");
  Request in_place = request("migrate.yaml", "old.pt", "old.pt");
  in_place.execution.force = true;

  CHECK(refusal(in_place) == "overflow");
  CHECK(storage->get("old.pt") == before);
}

TEST_CASE_FIXTURE(Workbench, "writing over a source in a storage may not lose its entries") {
  save("old.pt", kTwoTensors + "weights: model\nentries: {epoch: 7}");
  write("migrate.yaml", "rules: []\noutput: {format: safetensors}");
  Request in_place = request("migrate.yaml", "old.pt", "old.pt");
  in_place.execution.force = true;

  CHECK(errors_of(run(in_place)) == "not-stored");
  CHECK(Contents(at("old.pt")).plain.contains("epoch"));
}

}  // namespace
}  // namespace regraft::testing
