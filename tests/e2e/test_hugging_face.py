"""Folders of save_pretrained, with transformers and PEFT as the judges."""

import json
import os

import pytest
import torch
from workbench import assert_bits, codes, numbered

COPY = "rules: []"
SHARDED = "rules: []\noutput: {shard-size: 2KB}"


def tiny_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 20, "hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, tie_word_embeddings=True))


def assert_loads_as(model, folder, **options):
    loaded, info = type(model).from_pretrained(folder, output_loading_info=True, **options)
    assert not info["missing_keys"] and not info["unexpected_keys"]
    assert_bits(loaded.state_dict(), model.state_dict())


def listing(folder):
    return sorted(
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()
    )


def test_a_tied_state_dict_becomes_a_folder_that_stores_the_embedding(bench):
    model = tiny_model()
    model.config.save_pretrained(bench / "new")
    source = bench.save(dict(reversed(model.state_dict().items())))
    bench.run(bench.recipe(SHARDED), source, "-o", "new", "--format", "huggingface", "--force")
    stored = bench.load("new")
    assert set(model.state_dict()) - set(stored) == {"lm_head.weight"}
    index = json.loads((bench / "new/model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in stored.values())
    assert_loads_as(model, bench / "new")


def test_pickled_weights_stay_pickled_unless_the_format_is_named(bench):
    model = tiny_model()
    model.config.save_pretrained(bench / "old")
    bench.save(model.state_dict(), "old/pytorch_model.bin")
    bench.run(bench.recipe(SHARDED), "old", "-o", "shards")
    assert (bench / "shards/pytorch_model.bin.index.json").exists()
    assert_loads_as(model, bench / "shards")
    bench.run(bench.recipe(COPY), "shards", "-o", "safe", "--format", "huggingface")
    assert listing(bench / "safe") == ["config.json", "model.safetensors"]
    assert_loads_as(model, bench / "safe")


def test_a_variant_keeps_its_name_and_several_need_a_choice(bench):
    model = tiny_model()
    model.save_pretrained(bench / "old", variant="fp32")
    bench.run(bench.recipe(SHARDED), "old", "-o", "new")
    assert_loads_as(model, bench / "new", variant="fp32")
    bench.save({"w": numbered(1)}, "new/model.fp16.safetensors")
    assert "model.fp16.safetensors" in bench.run("migrate.yaml", "new", "-n", status=2).stderr
    bench.run(bench.recipe(COPY), "new/model.safetensors.index.fp32.json", "-o", "chosen")
    assert_loads_as(model, bench / "chosen", variant="fp32")


def test_a_config_that_names_the_weights_follows_them(bench):
    model = tiny_model()
    model.save_pretrained(bench / "old")
    (bench / "old/model.safetensors").rename(bench / "old/mine.safetensors")
    config = json.loads((bench / "old/config.json").read_text())
    bench.write(
        "old/config.json", json.dumps(config | {"transformers_weights": "mine.safetensors"})
    )
    bench.run(bench.recipe(SHARDED), "old", "-o", "new")
    assert (bench / "new/mine.safetensors.index.json").exists()
    assert_loads_as(model, bench / "new")


def test_an_adapter_stays_one_file(bench):
    import peft

    config = peft.LoraConfig(r=16, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(tiny_model(), config)
    adapted.save_pretrained(bench / "old", save_embedding_layers=False)
    bench.run(bench.recipe(SHARDED), "old", "-o", "new")
    loaded = peft.PeftModel.from_pretrained(tiny_model(), bench / "new")
    states = [
        peft.get_peft_model_state_dict(m, save_embedding_layers=False) for m in (loaded, adapted)
    ]
    assert_bits(*states)


def test_side_files_are_carried_and_other_weights_are_not(bench):
    bench.save({"w": numbered(2)}, "old/diffusion_pytorch_model.safetensors")
    carried = [".gitattributes", "1_Pooling/config.json", "tokenizer.model", "training_args.bin"]
    copies = ["diffusion_pytorch_model.bin", "tf_model.h5", "model.safetensors.index.fp16.json"]
    listed = ["checkpoint-5/model.safetensors", "checkpoint-5/state.json", "head.safetensors"]
    for name in [*carried, *copies, *listed, ".git/HEAD"]:
        bench.write(f"old/{name}", name)
    (bench / "old/linked.txt").symlink_to("../" + bench.write("blob", "content"))
    report = bench.json(bench.recipe(COPY), "old", "-o", "new")
    assert listing(bench / "new") == sorted(
        [*carried, "linked.txt", "diffusion_pytorch_model.safetensors"]
    )
    assert not (bench / "new/linked.txt").is_symlink()
    assert list(codes(report, "warning")) == ["not-stored"]
    assert all(name in json.dumps(report) for name in ["checkpoint-5/", "head.safetensors"])


def test_old_shards_go_and_a_preferred_leftover_is_an_error(bench):
    bench.save({f"w{i}": numbered(400) for i in range(3)}, "old/model.safetensors")
    bench.run(bench.recipe(SHARDED), "old", "-o", "new")
    assert len(listing(bench / "new")) == 4
    bench.run(bench.recipe(COPY), "old", "-o", "new", "--force")
    assert listing(bench / "new") == ["model.safetensors"]
    before = bench.contents()["new/model.safetensors"]
    result = bench.run(bench.recipe(SHARDED), "old", "-o", "new", "--force", status=2)
    assert "new/model.safetensors would be loaded instead" in result.stderr
    assert (bench / "new/model.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("weight_map", "message"),
    [
        ({"w": "/etc/hostname"}, "outside its folder"),
        ({"w": "inner/../../a.safetensors"}, "outside its folder"),
        ({"w": "absent.safetensors"}, "absent.safetensors is missing"),
        ({"w": "pointer.safetensors"}, "Git LFS"),
        ({"w": "a.safetensors", "v": "a.safetensors"}, "lists v in a.safetensors"),
        ({"w": 3}, "no file for w"),
        (None, "no weight_map"),
    ],
)
def test_an_index_that_is_wrong(bench, weight_map, message):
    bench.save({"w": numbered(1)}, "old/a.safetensors")
    bench.write("old/pointer.safetensors", "version https://git-lfs.github.com/spec/v1\n")
    bench.write("old/model.safetensors.index.json", json.dumps({"weight_map": weight_map}))
    assert message in bench.run("describe", "old", status=2).stderr


def test_an_old_index_cannot_have_files_removed_elsewhere(bench):
    bench.save({"w": numbered(1)}, "old/model.safetensors")
    victims = [bench.write("other.safetensors", "mine"), bench.write("new/notes.txt", "mine")]
    weight_map = {"a": "../other.safetensors", "b": "notes.txt"}
    bench.write("new/model.safetensors.index.json", json.dumps({"weight_map": weight_map}))
    bench.run(bench.recipe(COPY), "old", "-o", "new", "--force")
    assert all(os.path.exists(bench / name) for name in victims)


def test_a_folder_without_a_checkpoint_says_what_it_has(bench):
    bench.write("pipeline/model_index.json", "{}")
    bench.save({"w": torch.ones(1)}, "pipeline/unet/diffusion_pytorch_model.safetensors")
    assert "it has unet" in bench.run("describe", "pipeline", status=2).stderr
    bench.save({"w": torch.ones(1)}, "run/best.pt")
    assert "it has best.pt" in bench.run("describe", "run", status=2).stderr
