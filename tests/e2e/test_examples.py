"""The conversions in examples/, with a small random model in the place of each download."""

import json
import re

import pytest
import timm
import torch
import transformers
from example_runner import commands, copy_example, follow_readme, run_script
from safetensors.torch import save_file
from torch import nn
from workbench import ROOT, Workbench, assert_bits, codes

EXAMPLES = sorted(path.parent.name for path in (ROOT / "examples").glob("*/README.md"))
SMALL = {"hidden_size": 64, "num_attention_heads": 4, "vocab_size": 100}


def scrambled(model):
    """Biases start at zero and norms at one, which would hide a mix-up among them."""
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            nn.init.uniform_(tensor, *((0.5, 1.5) if name.endswith(("var", "weight")) else (-1, 1)))
    return model


def small_gpt2():
    size = {"vocab_size": 100, "n_positions": 16, "n_embd": 32, "n_head": 4, "n_layer": 2}
    config = transformers.GPT2Config(**size, initializer_range=0.2, bos_token_id=0, eos_token_id=0)
    return scrambled(transformers.GPT2LMHeadModel(config))


def small_vit():
    config = transformers.ViTConfig(
        hidden_size=64,
        num_attention_heads=1,
        num_hidden_layers=2,
        intermediate_size=256,
        initializer_range=0.2,
    )
    return scrambled(transformers.ViTForImageClassification(config))


def small_llama():
    config = transformers.LlamaConfig(
        **SMALL,
        num_key_value_heads=2,
        num_hidden_layers=2,
        intermediate_size=48,
        initializer_range=0.2,
        rope_theta=500.0,
    )
    return scrambled(transformers.LlamaForCausalLM(config))


def saving(example, model):
    """Stands in for `hf download ... --local-dir FOLDER`."""

    def download(arguments):
        folder = example / arguments[-1]
        if isinstance(model, transformers.PreTrainedModel):
            model.save_pretrained(folder)
        else:
            folder.mkdir()
            save_file(model.state_dict(), folder / "model.safetensors")

    return download


def replace_target(example, path, full_size, small):
    """The committed description must be that of the full-size model."""
    with torch.device("meta"):
        example.run("diff", path, example.save(full_size().state_dict(keep_vars=True), "meta.pt"))
    example.describe(small.state_dict(), path)


def without_dry_run(example):
    """The committed source description does not fit a small target."""
    readme = example / "README.md"
    readme.write_text(readme.read_text().replace("migrate --dry-run\n", ""))


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_dry_run_needs_nothing_but_the_folder(name):
    example = Workbench(ROOT / "examples" / name)
    assert commands(example)[0] == ["migrate", "--dry-run"]
    assert example.json("--dry-run")["tensors"]
    assert f"[{name}]({name})" in (ROOT / "examples/README.md").read_text()


def test_options_go_before_those_of_the_check_that_a_dry_run_falls_back_on():
    example = Workbench(ROOT / "examples/deepspeech")
    assert example.json("--dry-run")["summary"]["initialized"] == 7
    report = example.json("--dry-run", "--set=drop_source_layers=0", "--target=english.yaml")
    assert report["summary"]["initialized"] == 0


@pytest.mark.parametrize(
    ("name", "sources"),
    [
        ("lora", "h.{0..11}.attn.c_attn.weight, lora:base_model.model.transformer.h.{0..11}.attn."),
        ("llama", "{0,1}:layers.{0..29}.attention.wq.weight"),
    ],
)
def test_results_with_several_sources_fold_over_layers(name, sources):
    assert sources in Workbench(ROOT / "examples" / name).run("--dry-run").stdout


def test_every_example_passes_a_strict_check():
    Workbench(ROOT).run("check", "examples", "--strict")


def test_demo(bench, capfd):
    follow_readme(copy_example(bench, "demo"))
    printed = capfd.readouterr().out
    assert "blocks.{0..3}.{q,k,v}.weight" in printed
    assert "All keys matched" in printed
    assert "Both models agree" in printed


@pytest.mark.parametrize("name", ["adapter", "pruning", "megatron"])
def test_an_example_that_makes_its_own_models(bench, name):
    follow_readme(copy_example(bench, name))


def test_gpt2(bench, monkeypatch):
    example = copy_example(bench, "gpt2")
    monkeypatch.syspath_prepend(example.folder)
    from plain_gpt import PlainGPT

    small = PlainGPT(100, 16, 32, 4, 2)
    replace_target(example, "plain-gpt.yaml", lambda: PlainGPT(50257, 1024, 768, 12, 12), small)
    without_dry_run(example)
    follow_readme(example, saving(example, small_gpt2()))
    plain = example.load("out/plain.pt")
    assert plain["head.weight"].data_ptr() == plain["tokens.weight"].data_ptr()

    # The comparison notices what no shape can: a square matrix that is not transposed.
    plain["blocks.1.out.weight"] = plain["blocks.1.out.weight"].T
    with pytest.raises(AssertionError):
        judge = str(ROOT / "tests/e2e/judges/gpt2.py")
        run_script(example, judge, "out/gpt2", example.save(plain, "wrong.pt"))


def test_resnet18(bench):
    example = copy_example(bench, "resnet18")
    follow_readme(example, saving(example, scrambled(timm.create_model("resnet18"))))
    example.run("diff", "resnet18.yaml", "out/model.safetensors")
    new = example.load("out/ten-classes.safetensors")
    assert new["fc.weight"].std() == pytest.approx(0.01, rel=0.05)
    assert_bits(new["fc.bias"], torch.zeros(10))


def test_batch_norm(bench):
    example = copy_example(bench, "batch-norm")
    follow_readme(example, saving(example, scrambled(timm.create_model("resnet18"))))
    with torch.device("meta"):
        deeper = example.save(timm.create_model("resnet50").state_dict(), "resnet50.pt")
    assert len(example.json("migrate.yaml", deeper, "--dry-run")["tensors"]) == 2 * 54


@pytest.mark.parametrize("name", ["vit-to-timm", "vit-384"])
def test_vit(bench, name):
    example = copy_example(bench, name)
    replace_target(
        example,
        "../vit-to-timm/timm-vit-base.yaml",
        lambda: timm.create_model("vit_base_patch16_224"),
        timm.models.VisionTransformer(embed_dim=64, depth=2, num_heads=1, num_classes=2),
    )
    without_dry_run(example)
    follow_readme(example, saving(example, small_vit()))


def test_llama(bench):
    example, model = copy_example(bench, "llama"), small_llama()
    follow_readme(example, saving(example, model))
    assert_bits(example.load("out/llama"), model.state_dict())

    # Llama 2 cuts the embedding the other way, and stores the rope's frequencies.
    files = [f"out/meta/consolidated.0{rank}.pth" for rank in range(2)]
    for file, columns in zip(files, model.model.embed_tokens.weight.data.chunk(2, 1), strict=True):
        changes = {"tok_embeddings.weight": columns, "rope.freqs": torch.ones(8)}
        example.save(example.load(file) | changes, file)
    example.run("migrate.yaml", "out/meta", "-o", "out/llama-2")
    assert_bits(example.load("out/llama-2"), model.state_dict())

    example.save(example.load(files[1]) | {"norm.weight": torch.ones(64)}, files[1])
    report = example.json("migrate.yaml", "out/meta", "-o", "out/mixed", status=1)
    assert list(codes(report)) == ["not-equal"]


@pytest.mark.parametrize("layers", [[1], [2], [0, 3]])
def test_quantized(bench, layers):
    example = copy_example(bench, "quantized")
    follow_readme(example)
    example.run("diff", "plain.yaml", "out/plain")
    example.run("diff", "fp8.yaml", "out/fp8")
    example.run("migrate.yaml", "out/fp8", "-o", "out/new", "--strict", f"--set=layers={layers}")

    kept = [i for i in range(4) if i not in layers]
    old, new = example.load("out/fp8"), example.load("out/new")
    for name, tensor in new.items():
        source = re.sub(r"\d+", lambda number: str(kept[int(number[0])]), name)
        assert_bits(tensor, old[source])
    config = json.loads((example / "out/new/config.json").read_text())
    plain = [
        f"model.layers.{kept.index(2)}.mlp.{p}_proj" for p in ("down", "gate", "up") if 2 in kept
    ]
    assert config["quantization_config"]["modules_to_not_convert"] == ["lm_head", *plain]

    load = transformers.AutoModelForCausalLM.from_pretrained
    want = load(example / "out/fp8")
    want.model.layers = nn.ModuleList(want.model.layers[i] for i in kept)
    got, loading = load(example / "out/new", output_loading_info=True)
    assert not any(loading.values()), loading
    ids = torch.arange(32).view(2, 16)
    assert_bits(got(ids, use_cache=False).logits, want(ids, use_cache=False).logits)


def test_experts(bench):
    example = copy_example(bench, "experts")
    follow_readme(example)
    example.run("diff", "mixtral.yaml", "out/mixtral")


def test_lora(bench):
    example = copy_example(bench, "lora")
    follow_readme(example, saving(example, small_gpt2()))
    example.run("migrate.yaml", "out/gpt2", "--input", "lora=out/adapter", "-o", "out/by-recipe")
    assert_bits(example.load("out/by-recipe"), example.load("out/merged"))


def test_ties_merge(bench):
    example = copy_example(bench, "ties-merge")
    follow_readme(example)
    example.run("diff", "llama.yaml", "out/merged")


def test_bert(bench):
    config = transformers.BertConfig(**SMALL, num_hidden_layers=13, intermediate_size=32)
    example = copy_example(bench, "bert")
    follow_readme(example, saving(example, scrambled(transformers.BertForPreTraining(config))))
    written = json.loads((example / "out/student/config.json").read_text())
    assert (written["num_hidden_layers"], written["vocab_size"]) == (7, 106)


def test_tensorflow(bench):
    example = copy_example(bench, "tensorflow")
    follow_readme(example)
    real = example.json("migrate.yaml", "out/run", "--dry-run")
    assert real["tensors"] == example.json("--dry-run")["tensors"]


@pytest.mark.parametrize("name", ["resume", "reverse"])
def test_examples_that_end_in_a_diff(bench, name):
    example = copy_example(bench, name)
    assert commands(example)[-1][:2] == ["migrate", "diff"]
    follow_readme(example)
