"""The examples that replace a project's loading code, held to what that code does."""

import lightning
import numpy as np
import pytest
import torch
from example_runner import copy_example, follow_readme
from omegaconf import DictConfig, OmegaConf
from torch import nn
from workbench import assert_bits, codes, numbered


def prefixed(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


def unet(classes, channels=1):
    """As in nnU-Net, the decoder holds the encoder, so that its tensors have two names."""
    encoder = nn.Sequential(nn.Conv3d(channels, 4, 3), nn.InstanceNorm3d(4, affine=True))
    heads = nn.ModuleList(nn.Conv3d(4, classes, 1) for _ in range(2))
    decoder = {"encoder": encoder, "up": nn.ConvTranspose3d(4, 4, 2), "seg_layers": heads}
    return nn.ModuleDict({"encoder": encoder, "decoder": nn.ModuleDict(decoder)})


def save_pretrained_unet(example, prefix=""):
    network = unet(3)
    weights = network.state_dict() | {"projection.weight": numbered(2)}
    checkpoint = {
        "network_weights": prefixed(prefix, weights),
        "optimizer_state": torch.optim.SGD(network.parameters(), momentum=0.99).state_dict(),
        "logging": {"mean_fg_dice": [np.float32(0.5), np.float64(0.75)]},
        "init_args": {"dtype": np.dtype("float32")},
        "_best_ema": np.float64(0.9),
    }
    example.save(checkpoint, "checkpoint_final.pth")
    return weights


@pytest.mark.parametrize(
    ("classes", "source_prefix", "target_prefix"),
    [(3, "", ""), (5, "module.", "_orig_mod."), (5, "_orig_mod.", "module._orig_mod.")],
)
def test_nnunet_takes_all_but_the_heads(bench, classes, source_prefix, target_prefix):
    example = copy_example(bench, "nnunet")
    old, fresh = save_pretrained_unet(example, source_prefix), unet(classes).state_dict()
    example.save(prefixed(target_prefix, fresh), "fresh.pth")
    follow_readme(example)
    wanted = {name: (fresh if ".seg_layers." in name else old)[name] for name in fresh}
    assert_bits(example.load("start.pth"), prefixed(target_prefix, wanted))


def test_nnunet_lists_all_that_does_not_fit(bench):
    example = copy_example(bench, "nnunet")
    save_pretrained_unet(example)
    example.save(
        unet(3, channels=2).state_dict() | {"a": numbered(1), "b": numbered(1)}, "fresh.pth"
    )
    arguments = "migrate.yaml", "checkpoint_final.pth", "-t", "fresh.pth", "-o", "start.pth"
    assert codes(example.json(*arguments, status=1)) == {
        "shape": ["encoder.0.weight", "decoder.encoder.0.weight"],
        "missing": ["a", "b"],
    }
    assert not (example / "start.pth").exists()


def spconv_detectors():
    """The same weights for spconv 1 and 2: 2-D, 3-D and 4-D kernels, and one with equal sides."""
    shapes = [(3, 1, 4, 8), (3, 1, 2, 4, 8), (3, 3, 3, 3, 3), (1, 2, 3, 2, 4, 5)]
    kernels = {f"middle_encoder.{i}.weight": numbered(*shape) for i, shape in enumerate(shapes)}
    rest = {
        "middle_encoder.0.bias": numbered(8),
        "middle_encoder.norm.weight": numbered(8),
        "backbone.weight": numbered(3, 3, 3, 3),
        "head.bias": numbered(1),
    }
    old = kernels | rest | {"steps": torch.tensor([7])}
    new = {name: kernel.movedim(-1, 0) for name, kernel in kernels.items()}
    return old, new | rest | {"steps": torch.tensor(7)}


def test_spconv_permutes_only_sparse_kernels(bench):
    example, (old, new) = copy_example(bench, "spconv"), spconv_detectors()
    example.save(prefixed("module.", old), "old.pth")
    example.save({name: torch.zeros_like(tensor) for name, tensor in new.items()}, "model.pth")
    follow_readme(example)
    assert_bits(example.load("new.pth"), new)
    back = bench.migrate("rules: [{use: spconv-2-to-1, with: {layers: ^middle}}]", new)
    assert_bits(back, old | {"steps": new["steps"]})


def test_spconv_is_strict_or_lenient(bench):
    example, (old, new) = copy_example(bench, "spconv"), spconv_detectors()
    source = example.save(old | {"spare": numbered(1)})
    target = example.describe(new | {"head.bias": [2], "added": [1]})
    arguments = "migrate.yaml", source, "-t", target, "-o", "new.pt"
    strict = example.json(*arguments, status=1)
    assert codes(strict) == {"shape": ["head.bias"], "missing": ["added"], "unexpected": ["spare"]}

    lenient = example.json(*arguments, "--set", "strict=false")
    assert codes(lenient, "warning") == {"missing": ["head.bias", "added"], "unexpected": ["spare"]}
    assert "[2]" in example.run(*arguments, "--dry-run", "--set", "strict=false").stdout
    del new["head.bias"]
    assert_bits(example.load(), new)


def generator(*layers):
    return nn.ModuleDict({name: nn.Conv2d(3 + len(name), 4, 3) for name in layers})


def stepped_adam(model):
    optimizer = torch.optim.Adam(model.parameters())
    sum(parameter.square().sum() for parameter in model.parameters()).backward()
    optimizer.step()
    return optimizer


def gan_checkpoint(second_layers=("encoder", "decoder")):
    first, second = generator("blur"), generator(*second_layers)
    optimizer = stepped_adam(first)
    return {
        "epoch": 12,
        "state_dict_G1": first.state_dict(),
        "state_dict_G2": second.state_dict(),
        "state_dict_D": generator("critic").state_dict(),
        "optimizer_D": stepped_adam(generator("critic")).state_dict(),
        "optimizer_G1": optimizer.state_dict(),
        "optimizer_G2": stepped_adam(second).state_dict(),
        "scheduler_G1": torch.optim.lr_scheduler.StepLR(optimizer, 5).state_dict(),
    }


def assert_same_optimizer(got, want):
    assert got["param_groups"] == want["param_groups"]
    assert list(got["state"]) == list(want["state"])
    for index, state in want["state"].items():
        assert_bits(got["state"][index], state)


def test_gan_resumes_with_its_optimizers(bench):
    example, saved = copy_example(bench, "gan"), gan_checkpoint()
    wrapped = prefixed("module.", saved["state_dict_G2"])
    example.save(saved | {"state_dict_G2": wrapped}, "latest.pth")
    follow_readme(example)
    new = example.load("models/model_epoch_12_deblur.pth")
    assert list(new) == list(saved)
    for key in "state_dict_G1", "state_dict_G2", "state_dict_D":
        assert_bits(new[key], saved[key])
    assert (new["epoch"], new["scheduler_G1"]) == (12, saved["scheduler_G1"])
    assert_same_optimizer(new["optimizer_G1"], saved["optimizer_G1"])
    assert_same_optimizer(new["optimizer_G2"], saved["optimizer_G2"])


@pytest.mark.parametrize(
    ("suffix", "params"),
    [("_G2", ["lenient=true"]), ("_G1", ["generator=G1"]), ("", ["lenient=true"])],
)
def test_gan_with_new_layers_resumes(bench, suffix, params):
    example, saved = copy_example(bench, "gan"), gan_checkpoint()
    old = generator("encoder", "decoder", "skip")
    old_optimizer = stepped_adam(old)
    saved |= {
        f"state_dict{suffix}": old.state_dict(),
        f"optimizer{suffix}": old_optimizer.state_dict(),
    }
    model = generator("encoder", "prior_encoder", "fuse_conv", "decoder")
    wanted = {name: old.state_dict().get(name, t).clone() for name, t in model.state_dict().items()}
    arguments = [
        "migrate.yaml",
        example.save(saved),
        "-t",
        example.save(model.state_dict(), "fresh.pt"),
    ]
    arguments += ["-o", "models"]
    assert "missing" in codes(example.json(*arguments, status=1))
    example.run(*arguments, *(f"--set={param}" for param in params))

    new = example.load("models/model_epoch_12_resumed.pth")
    assert list(new) == list(saved)
    assert_bits(new[f"state_dict{suffix}"], wanted)
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.load_state_dict(new[f"optimizer{suffix}"])
    assert_bits(optimizer.state[model.decoder.weight], old_optimizer.state[old.decoder.weight])
    for other in {"_G1", "_G2"} - {suffix}:
        assert_same_optimizer(new[f"optimizer{other}"], saved[f"optimizer{other}"])


@pytest.mark.parametrize("name", ["gan", "spconv"])
def test_what_load_state_dict_lets_pass_passes(bench, name):
    example, old, new = copy_example(bench, name), nn.BatchNorm1d(3).half(), nn.BatchNorm1d(3)
    nn.init.normal_(old.weight)
    weights = {k: v for k, v in old.state_dict().items() if k != "num_batches_tracked"}
    weights["middle_encoder.weight"] = torch.ones(2, 2, 2, 2).half()
    new.middle_encoder = nn.Conv2d(2, 2, 2, bias=False)
    source = example.save({"epoch": 1, "state_dict": weights})
    target = example.save(new.state_dict(), "fresh.pt")
    example.run("migrate.yaml", source, "-t", target, "-o", "new.pth", "--strict")
    new.load_state_dict(weights)
    assert_bits(
        torch.load(next(path for path in example.folder.rglob("*.pth") if path.is_file()))[
            "state_dict"
        ],
        new.state_dict(),
    )


@pytest.mark.parametrize("each", [False, True])
def test_spconv_turns_the_moments_with_the_kernels(bench, each):
    example = copy_example(bench, "spconv")
    model = nn.ParameterDict({"weight": numbered(3, 3, 3, 2, 4), "bias": numbered(4)})
    optimizer = torch.optim.Adam(
        [{"params": [p]} for p in model.parameters()] if each else model.parameters()
    )
    sum(parameter.square().sum() for parameter in model.parameters()).backward()
    optimizer.step()
    weights = model.state_dict(prefix="middle_encoder.")
    source = example.save({"state_dict": weights, "optimizer": optimizer.state_dict()})
    example.run("migrate.yaml", source, "-o", "new.pt", "--strict")
    moved = example.load()["optimizer"]["state"][list(model).index("weight")]
    assert torch.equal(moved["exp_avg"], optimizer.state[model["weight"]]["exp_avg"].movedim(-1, 0))


class Inpainter(lightning.LightningModule):
    def __init__(self, config):
        super().__init__()
        self.save_hyperparameters(config)
        self.generator = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3))
        self.discriminator = nn.Conv2d(3, 1, 3)
        self.loss_resnet_pl = nn.Conv2d(3, 2, 1)

    def training_step(self, images):
        painted = self.generator(images)
        return self.discriminator(painted).mean() + self.loss_resnet_pl(painted).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.1)


@pytest.mark.filterwarnings("ignore")
def test_lama_averages_a_lightning_run(bench):
    example = copy_example(bench, "lama")
    config = OmegaConf.create({"generator": {"kind": "ffc_resnet"}, "title": "${generator.kind}"})
    example.write("run/config.yaml", OmegaConf.to_yaml(config))
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        example / "run/models",
        "{epoch}",
        auto_insert_metric_name=False,
        save_top_k=-1,
        save_last=True,
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=9, callbacks=saver, **quiet)
    trainer.fit(Inpainter(config), torch.utils.data.DataLoader(torch.randn(2, 3, 8, 8)))
    first, second, last = (
        example.load(f"run/models/{epoch}.ckpt", weights_only=False) for epoch in (3, 7, "last")
    )

    follow_readme(example)
    release = example.load("release/models/best.ckpt", weights_only=False)
    wanted = {
        name: (tensor + second["state_dict"][name] + last["state_dict"][name]) * (1 / 3)
        if tensor.is_floating_point()
        else tensor
        for name, tensor in first["state_dict"].items()
        if name.startswith("generator.")
    }
    assert_bits(release["state_dict"], wanted)
    assert set(release) == set(first) - {"optimizer_states"}
    assert isinstance(release["hyper_parameters"], DictConfig)
    assert release["hyper_parameters"].title == "ffc_resnet"
    assert (release["epoch"], release["loops"]) == (3, first["loops"])
    assert (example / "release/config.yaml").read_text() == OmegaConf.to_yaml(config)

    for param, dropped in ("leave_losses", "discriminator."), ("leave_discriminators", "loss_"):
        example.run("migrate.yaml", "run", "-o", param, "--set", f"{param}=true")
        kept = {k: v for k, v in last["state_dict"].items() if not k.startswith(dropped)}
        got = example.load(f"{param}/models/best.ckpt", weights_only=False)
        assert_bits(got["state_dict"], kept)
