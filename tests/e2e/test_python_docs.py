"""The Python that the docs and the examples show."""

import re

import regraft
from example_runner import copy_example
from test_example_loaders import gan_checkpoint, generator, save_pretrained_unet, unet
from torch import nn
from workbench import ROOT, assert_bits


def run_blocks(page, **names):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    exec("".join(blocks), names)
    return names


def test_the_manual(bench, monkeypatch, capsys):
    monkeypatch.chdir(bench.folder)
    page = ROOT / "docs/python.md"
    run_blocks(page)["test_the_description_is_current"]()
    assert f"```text\n{capsys.readouterr().out.rstrip()}\n```" in page.read_text()


def test_the_page_on_verifying(bench):
    run_blocks(ROOT / "docs/verify.md")


def test_nnunet_in_one_call(bench, monkeypatch):
    example = copy_example(bench, "nnunet")
    monkeypatch.chdir(example.folder)
    old, network = save_pretrained_unet(example, "_orig_mod."), unet(5)
    wanted = {
        name: (fresh if ".seg_layers." in name else old[name]).clone()
        for name, fresh in network.state_dict().items()
    }
    run_blocks(example / "README.md", regraft=regraft, network=nn.DataParallel(network))
    assert_bits(network.state_dict(), wanted)


def test_gan_in_one_call(bench, monkeypatch):
    example, saved = copy_example(bench, "gan"), gan_checkpoint(["encoder", "decoder", "skip"])
    monkeypatch.chdir(example.folder)
    example.save(saved, "latest.pth")
    model, old = generator("encoder", "prior_encoder", "decoder"), saved["state_dict_G2"]
    wanted = {name: old.get(name, fresh).clone() for name, fresh in model.state_dict().items()}
    assert run_blocks(example / "README.md", regraft=regraft, generator=model)["start_epoch"] == 13
    assert_bits(model.state_dict(), wanted)
