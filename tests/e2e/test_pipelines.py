"""A diffusers pipeline as one source. tests/peers has diffusers itself judge the results."""

import json
import random

import pytest
import torch
from workbench import assert_bits, codes, numbered

COPY = "rules: []"
UNET = "unet/diffusion_pytorch_model.safetensors"
TEXT = "text_encoder/model.safetensors"
WIDEN = "rules: [{match: '^unet/conv_in', resize: {shape: [-1, '${config.unet.in_channels + 5}']}}]"
WIDENED = WIDEN + "\noutput: {config: {unet/in_channels: 9}}"
INDEX = {
    "_class_name": "Pipeline",
    "unet": ["diffusers", "UNet"],
    "text_encoder": ["transformers", "Encoder"],
    "tokenizer": ["transformers", "Tokenizer"],
    "scheduler": ["diffusers", "Scheduler"],
    "safety_checker": [None, None],
    "requires_safety_checker": False,
}
TENSORS = {
    "unet": {"conv_in.weight": numbered(6, 4), "conv_out.weight": numbered(3, 6)},
    "text_encoder": {"embed.weight": numbered(10, 4), "fc.weight": numbered(4, 4)},
}


def config(bench, name):
    return json.loads((bench / name).read_text())


def names_in(bench, folder):
    return {str(p.relative_to(bench / folder)) for p in (bench / folder).rglob("*") if p.is_file()}


def warnings_of(bench, body, *arguments):
    report = bench.json(bench.recipe(body), "old", *(arguments or ["-n"]))
    return [row["message"] for row in report["diagnostics"]]


@pytest.fixture(autouse=True)
def pipeline(bench):
    bench.save(TENSORS["unet"], f"old/{UNET}", metadata={"format": "pt", "author": "me"})
    bench.save(TENSORS["text_encoder"], f"old/{TEXT}")
    for name, content in {
        "model_index.json": INDEX,
        "unet/config.json": {"_class_name": "UNet", "in_channels": 4},
        "text_encoder/config.json": {"hidden_size": 4, "vocab_size": 10, "dtype": "float32"},
        "scheduler/scheduler_config.json": {"steps": 4},
        "tokenizer/vocab.json": {"one": 1},
    }.items():
        bench.write(f"old/{name}", json.dumps(content))


def test_a_copy_has_every_file_as_it_was(bench):
    report = bench.json(bench.recipe(COPY), "old", "-o", "new", "--strict")
    assert {row["name"] for row in report["tensors"]} == {
        f"{part}/{name}" for part in TENSORS for name in TENSORS[part]
    }
    assert names_in(bench, "new") == names_in(bench, "old")
    for name in names_in(bench, "old") - {UNET, TEXT}:
        assert (bench / "new" / name).read_bytes() == (bench / "old" / name).read_bytes()
    assert [b'"author"' in (bench / "new" / name).read_bytes() for name in (UNET, TEXT)] == [1, 0]
    bench.run("diff", "old", "new")


def test_each_config_is_edited_and_checked_by_itself(bench):
    [said] = warnings_of(bench, WIDEN)
    assert said.startswith("unet: in_channels in config.json may be stale")
    [said] = warnings_of(bench, WIDEN + "\noutput: {config: {unet/in_channels: 8}}")
    assert "it is set to 8" in said
    edits = "{unet/in_channels: 9, scheduler/steps: 7, model_index/_class_name: Inpaint}"
    bench.run(bench.recipe(f"{WIDEN}\noutput: {{config: {edits}}}"), "old", "-o", "new", "--strict")
    assert config(bench, "new/unet/config.json")["in_channels"] == 9
    assert config(bench, "new/scheduler/scheduler_config.json") == {"steps": 7}
    assert config(bench, "new/model_index.json") == INDEX | {"_class_name": "Inpaint"}


@pytest.mark.parametrize("key", ["in_channels", "unet", "vae/in_channels"])
def test_a_key_needs_its_component(bench, key):
    recipe = bench.recipe(f"{COPY}\noutput: {{config: {{{key}: 9}}}}")
    assert "NAME/KEY" in bench.run(recipe, "old", "-n", status=1).stderr


def test_a_cast_sets_the_dtype_of_its_own_component(bench):
    for part, dtype in [("unet", "float32"), ("text_encoder", "float16")]:
        bench.run(bench.recipe(f"rules: [{{match: ^{part}/, cast: float16}}]"), "old", "-o", part)
        assert config(bench, f"{part}/text_encoder/config.json")["dtype"] == dtype


def test_a_tokenizer_goes_with_its_encoder(bench):
    body = "rules: [{match: embed, flip: [0]}]"
    assert any(
        "tokenizer/vocab.json may no longer fit" in each for each in warnings_of(bench, body)
    )


def test_the_index_is_held_against_the_components(bench):
    drop = "rules: [{match: ^text_encoder/, drop: true}]"
    assert "lists text_encoder" in warnings_of(bench, drop)[0]
    output = "{drop: [text_encoder], config: {model_index/text_encoder: [null, null]}}"
    assert not warnings_of(bench, f"{drop}\noutput: {output}", "-o", "new")
    assert not (bench / "new/text_encoder").exists()
    said = " ".join(warnings_of(bench, "rules: [{match: ^unet/, rename: prior/}]"))
    assert all(part in said for part in ["lists unet", "does not list prior", "no config.json"])
    (bench / "old" / TEXT).unlink()
    assert "lists text_encoder" in warnings_of(bench, COPY)[0]
    bench.run(bench.recipe("rules: [{match: ^unet/, rename: ''}]"), "old", "-n", status=2)


def test_other_weights_are_not_lost_in_silence(bench):
    bench.save(TENSORS["unet"], "old/unet_ema/diffusion_pytorch_model.safetensors")
    bench.save(TENSORS["unet"], "old/unet/lora.safetensors")
    [said] = warnings_of(bench, COPY)
    assert "unet_ema/" in said
    assert "unet/lora.safetensors" in said
    assert (
        "--format diffusers"
        in bench.run("migrate.yaml", "old", "-n", "--format=huggingface").stderr
    )


def test_variants(bench):
    variant = UNET.replace(".safe", ".fp16.safe")
    bench.save({key: value.half() for key, value in TENSORS["unet"].items()}, f"old/{variant}")
    assert not warnings_of(bench, WIDENED, "-o", "new")
    assert names_in(bench, "new") == names_in(bench, "old") - {variant}
    assert variant in warnings_of(bench, WIDENED, "-o", "old", "--force")[0]
    (bench / "old" / UNET).unlink()
    assert not warnings_of(bench, COPY, "-o", "lone")
    assert names_in(bench, "lone") == names_in(bench, "old")


def test_pickles_that_diffusers_loads_are_not_sharded(bench):
    (bench / "old" / UNET).unlink()
    name = bench.save(TENSORS["unet"], "old/unet/diffusion_pytorch_model.bin")
    bench.run(bench.recipe(COPY + "\noutput: {shard-size: 1}"), "old", "-o", "new")
    assert_bits(bench.load(name.replace("old", "new")), TENSORS["unet"])


def test_ties(bench):
    shared = numbered(4, 4)
    for name in ["unet/diffusion_pytorch_model.bin", "text_encoder/pytorch_model.bin"]:
        bench.save({"embed.weight": shared, "lm_head.weight": shared}, f"old/{name}")
    for name in [UNET, TEXT]:
        (bench / "old" / name).unlink()
    bench.run(bench.recipe(COPY), "old", "-o", "same", "--strict")
    assert names_in(bench, "same") == names_in(bench, "old")
    tied = bench.load("same/text_encoder/pytorch_model.bin")
    assert tied["embed.weight"].data_ptr() == tied["lm_head.weight"].data_ptr()
    bench.run("migrate.yaml", "old", "-o", "new", "--format=diffusers", "--strict")
    assert set(bench.load(f"new/{TEXT}")) == {"embed.weight"}
    assert set(bench.load(f"new/{UNET}")) == {"embed.weight", "lm_head.weight"}


def test_a_recipe_for_one_component_and_one_for_all(bench):
    body = "source: {find: unet}\nrules: [{compute: x * config.in_channels}]"
    bench.run(bench.recipe(body, "one.yaml"), "old", "-o", "old", "--force", "--strict")
    assert_bits(bench.load(f"old/{UNET}")["conv_in.weight"], numbered(6, 4) * 4)
    bench.run(bench.recipe("rules: [{compute: x + 1}]", "all.yaml"), "old", "-o", "new", "--strict")
    stamps = [bench.run("describe", f"new/{part}").stdout for part in TENSORS]
    assert [("one.yaml" in each, "all.yaml" in each) for each in stamps] == [(1, 1), (0, 1)]
    assert "already-applied" in codes(bench.json("all.yaml", "new", "-n", status=1))


def test_a_chain_upgrades_the_whole_in_place(bench):
    fresh = (bench / "old" / TEXT).read_bytes()
    bench.recipe(WIDENED, "chain/001-widen.yaml")
    upgrade = ["upgrade", "old", "--chain=chain", "--force"]
    bench.run(*upgrade, "--at=start", "--strict")
    assert bench.load(f"old/{UNET}")["conv_in.weight"].shape == (6, 9)
    first = (bench / "old" / UNET).read_bytes()
    (bench / "old" / TEXT).write_bytes(fresh)
    bench.recipe("rules: [{compute: x + 1}]", "chain/002-add.yaml")
    done = bench.run(*upgrade)
    assert "the stamp of text_encoder lacks 001-widen.yaml" in done.stdout + done.stderr
    bench.run("status", "old", "--chain=chain", "--strict")
    (bench / "old" / UNET).write_bytes(first)
    assert "ambiguous-start" in codes(bench.json("chain", "old", "-n", status=1))


@pytest.mark.parametrize("body", [WIDEN, WIDENED, "rules: [{cast: float16}]"])
def test_a_description_gives_the_same_dry_run(bench, body):
    bench.run("describe", "old", "-o", "old.yaml")
    real, described = (bench.json(bench.recipe(body), each, "-n") for each in ["old", "old.yaml"])
    for key in ["tensors", "diagnostics", "entry_changes"]:
        assert real[key] == described[key]


def test_a_target_makes_a_pipeline_of_one_file(bench):
    flat = {f"{part}.{key}": -value for part in TENSORS for key, value in TENSORS[part].items()}
    bench.recipe(r"rules: [{match: '^(\w+)\.', rename: '\1/'}]")
    job = ["migrate.yaml", bench.save(flat, "one.safetensors"), "--format=diffusers", "-o", "new"]
    assert "model_index.json" in bench.run(*job, status=2).stderr
    bench.run(*job, "--target=old", "--strict")
    assert names_in(bench, "new") == names_in(bench, "old")
    assert_bits(bench.load(f"new/{UNET}"), {key: -value for key, value in TENSORS["unet"].items()})


def test_backwards_the_pipeline_keeps_its_own_configs(bench):
    bench.run("describe", "old", "-o", "old.yaml")
    bench.write("old/scheduler/scheduler_config.json", '{"steps": 50}')
    bench.run(bench.recipe("source: {like: old.yaml}\n" + WIDENED), "old", "-o", "new")
    bench.run("migrate.yaml", "new", "--reverse", "-o", "back", "--strict")
    bench.run("diff", "old", "back")
    for name in names_in(bench, "old") - {UNET, TEXT}:
        assert config(bench, f"back/{name}") == config(bench, f"old/{name}")


def test_a_component_is_quantized_by_itself(bench):
    bench.save({"fc.weight": torch.randn(64, 64)}, f"old/{UNET}")
    bench.run(bench.recipe("rules: [{match: ^unet/, quantize: nf4}]"), "old", "-o", "new")
    has_table = [
        "quantization_config" in config(bench, f"new/{part}/config.json") for part in TENSORS
    ]
    assert has_table == [True, False]
    bench.run("dequantize", "new", "-o", "back", "--strict")
    assert config(bench, "back/unet/config.json") == config(bench, "old/unet/config.json")


@pytest.mark.parametrize("seed", range(4))
def test_random_shards_give_what_one_component_at_a_time_gives(bench, seed):
    chance = random.Random(seed)
    for name in [UNET, TEXT]:
        count = chance.randrange(1, 6)
        bench.save(
            {f"w{i}": torch.randn(chance.randrange(1, 9), 4) for i in range(count)}, f"old/{name}"
        )
    for turn in range(3):
        body = (
            f"rules: [{{compute: x + {turn}}}]\noutput: {{shard-size: {chance.randrange(1, 400)}}}"
        )
        for part in TENSORS:
            bench.run(bench.recipe(body), f"old/{part}", "-o", f"{turn}/{part}")
        bench.run("migrate.yaml", "old", "-o", "old", "--force", "--strict")
        for part in TENSORS:
            assert names_in(bench, f"old/{part}") == names_in(bench, f"{turn}/{part}")
            assert_bits(bench.load(f"old/{part}"), bench.load(f"{turn}/{part}"))
