"""Optimizer state and copies of the weights move with the weights."""

import copy

import lightning
import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel
from workbench import assert_bits, codes, numbered


class Before(nn.Module):
    """Separate projections, a kernel stored transposed, a tied head, a buffer, a frozen layer."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Parameter(torch.randn(6, 6) / 3)
        self.embed = nn.Embedding(9, 6)
        self.frozen = nn.Linear(6, 6, bias=False).requires_grad_(False)
        self.q, self.k, self.v = (nn.Linear(6, 6) for _ in range(3))
        self.norm = nn.BatchNorm1d(6)
        self.head = nn.Linear(6, 9, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        x = self.frozen(self.embed(ids))
        return self.head(self.norm((self.q(x) * self.k(x)).tanh() + self.v(x) @ self.mix))


class After(nn.Module):
    def __init__(self):
        super().__init__()
        self.bn = nn.BatchNorm1d(6)
        self.out = nn.Linear(6, 6, bias=False)
        self.qkv = nn.Linear(6, 18)
        self.frozen = nn.Linear(6, 6, bias=False).requires_grad_(False)
        self.tokens = nn.Embedding(9, 6)
        self.head = nn.Linear(6, 9, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, ids):
        q, k, v = self.qkv(self.frozen(self.tokens(ids))).chunk(3, -1)
        return self.head(self.bn((q * k).tanh() + self.out(v)))


RULES = r"""
rules:
  - {match: '\b([qkv])\.', concat: {into: qkv., order: [q, k, v]}}
  - {match: 'mix$', rename: out.weight, transpose: true}
  - rename: {'\bembed\.': tokens., '\bnorm\.': bn.}
"""
GROUPS = "groups: ['^(mix|(embed|tokens|out|[qkv]+)\\.weight)$', 'bias$|^(norm|bn)\\.']"


def two_groups(model):
    trained = [p for p in model.parameters() if p.requires_grad]
    return [
        {"params": [p for p in trained if p.ndim == 2], "weight_decay": 0.1},
        {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0.0, "lr": 0.01},
    ]


OPTIMIZERS = {
    "adam": (lambda m: torch.optim.Adam(m.parameters(), lr=0.03), "optimizer"),
    "sgd": (lambda m: torch.optim.SGD(m.parameters(), lr=0.03, momentum=0.9), "optimizer"),
    "named": (lambda m: torch.optim.AdamW(m.named_parameters(), lr=0.03), "optimizer"),
    "groups": (
        lambda m: torch.optim.AdamW(two_groups(m), lr=0.03),
        f"{{entry: optimizer, {GROUPS}}}",
    ),
}


def train(model, optimizer, batches, average=None):
    for ids in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(ids), ids.roll(1)).backward()
        optimizer.step()
        if average:
            average.update_parameters(model)


def assert_alike(one, other):
    ids = torch.arange(9)
    torch.testing.assert_close(one.eval()(ids), other.eval()(ids))


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_five_steps_and_five_more_match_ten(bench, kind):
    make, follow = OPTIMIZERS[kind]
    batches = torch.randint(9, (10, 32))
    old, new = Before().double(), After().double()
    optimizer, resumed = make(old), make(new)
    average, resumed_average = AveragedModel(old), AveragedModel(new)
    train(old, optimizer, batches[:5], average)
    saved = {"model": old, "optimizer": optimizer, "ema": average}
    out = bench.migrate(
        f"source: {{weights: model, follow: [ema, {follow}]}}{RULES}",
        {key: value.state_dict() for key, value in saved.items()},
        "-t",
        bench.save(new.state_dict(), "fresh.pt"),
    )
    new.load_state_dict(out["model"])
    resumed.load_state_dict(out["optimizer"])
    resumed_average.load_state_dict(out["ema"])
    train(old, optimizer, batches[5:], average)
    train(new, resumed, batches[5:], resumed_average)
    assert_alike(old, new)
    assert_alike(average, resumed_average)


class Lit(lightning.LightningModule):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def training_step(self, ids):
        return nn.functional.cross_entropy(self.net(ids), ids.roll(1))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.03)


@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes(bench):
    batches = list(torch.randint(9, (5, 32)))

    def fit(net, epochs, resume=None):
        trainer = lightning.Trainer(
            max_epochs=epochs,
            accelerator="cpu",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(Lit(net), torch.utils.data.DataLoader(batches, None), ckpt_path=resume)
        return trainer

    old, new = Before().double(), After().double()
    unbroken = copy.deepcopy(old)
    fit(unbroken, 2)
    fit(old, 1).save_checkpoint(bench / "old.ckpt")
    bench.recipe("source: {follow: [optimizer_states]}" + RULES)
    bench.run("old.ckpt", "-t", bench.save(Lit(new).state_dict(), "fresh.pt"), "-o", "new.ckpt")
    fit(new, 2, bench / "new.ckpt")
    assert_alike(unbroken, new)


def test_the_optimizer_file_of_a_folder_follows(bench):
    batches = torch.randint(9, (10, 32))
    old, new = Before().double(), After().double()
    optimizer, resumed = (OPTIMIZERS["groups"][0](model) for model in (old, new))
    train(old, optimizer, batches[:5])
    weights = {name: t.clone() for name, t in old.state_dict().items()}
    bench.save(weights, "old/model.safetensors", metadata={"format": "pt"})
    bench.save(optimizer.state_dict(), "old/optimizer.pt")
    bench.run("describe", bench.save(old.state_dict(), "order.pt"), "-o", "old.yaml")
    target = ["-t", bench.save(new.state_dict(), "fresh.pt")]

    assert "stale-entry" in codes(bench.json(bench.recipe(RULES[1:]), "old", "-n", status=1))
    follow = f"follow: [{{entry: optimizer.pt, {GROUPS}}}]"
    bench.recipe(f"source: {{{follow}}}{RULES}")
    assert "ambiguous-state" in codes(bench.json("migrate.yaml", "old", "-n", *target, status=1))

    bench.recipe(f"source: {{like: old.yaml, {follow}}}{RULES}")
    bench.run("migrate.yaml", "old", "-o", "new", *target)
    stored = bench.load("new")
    new.load_state_dict({"head.weight": stored["tokens.weight"]} | stored)
    resumed.load_state_dict(bench.load("new/optimizer.pt"))
    train(old, optimizer, batches[5:])
    train(new, resumed, batches[5:])
    assert_alike(old, new)


def stepped(model, make=torch.optim.Adam):
    optimizer = make(model.parameters())
    sum(p.square().sum() for p in model.parameters()).backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


FOLLOW = "source: {follow: [optimizer]}\n"


def test_padding_is_zero_and_new_parameters_start_afresh(bench):
    source = stepped(nn.Linear(3, 2))
    rules = """rules:
      - {match: weight, resize: {shape: [4, -1], fill: mean}}
      - {match: bias, compute: x * 2}
      - add: {name: gate, shape: [1], method: zeros}"""
    state = bench.migrate(FOLLOW + rules, source)["optimizer"]
    old = source["optimizer"]["state"][0]["exp_avg"]
    assert_bits(state["state"][0]["exp_avg"], torch.cat([old, torch.zeros(2, 3)]))
    assert list(state["state"]) == [0] and state["param_groups"][0]["params"] == [0, 1, 2]
    report = bench.json("migrate.yaml", "old.pt", "-n")
    assert codes(report, "warning")["padded-state"] == ["weight"]


def test_factored_state_moves_with_a_rename_but_not_a_transpose(bench):
    source = stepped(nn.Linear(3, 2), torch.optim.Adafactor)
    out = bench.migrate(FOLLOW + "rules: [{rename: 'fc.${name}'}]", source)
    assert_bits(out["optimizer"]["state"][0], source["optimizer"]["state"][0])
    report = bench.fail(FOLLOW + "rules: [{match: weight, transpose: true}]", source)
    assert list(codes(report)) == ["ambiguous-state"]


def test_a_target_without_an_order_is_refused(bench):
    source = stepped(nn.Linear(3, 2))
    target = bench.save(dict(source["model"]), "target.safetensors")
    assert list(codes(bench.fail(FOLLOW + "rules: []", source, "-t", target))) == [
        "ambiguous-state"
    ]
    assert "optimizer" in bench.migrate("rules: []", source, "-t", target)


def test_the_optimizer_of_another_network_is_not_stale(bench):
    source = stepped(nn.Linear(3, 2)) | {"critic": stepped(nn.Linear(7, 5))["optimizer"]}
    out = bench.migrate(FOLLOW + "rules: [{match: weight, transpose: true}]", source)
    assert_bits(out["critic"]["state"][0], source["critic"]["state"][0])


@pytest.mark.parametrize("shape_of_copy", ["same", "prefixed", "list", "module"])
def test_copies_of_the_weights_are_told_by_names_and_shapes(bench, shape_of_copy):
    model, other = nn.Linear(3, 2), nn.Linear(3, 2).half().requires_grad_(False)
    shadow = {
        "same": other.state_dict(),
        "prefixed": {f"ema_model.{k}": t for k, t in other.state_dict().items()}
        | {"step": torch.tensor(4)},
        "list": {"decay": 0.9, "shadow_params": [p.data for p in other.parameters()]},
        "module": other,
    }[shape_of_copy]
    source = {"net": model.state_dict(), "shadow": shadow}
    rules = "rules: [{match: weight, rename: kernel, transpose: true}]"
    assert list(codes(bench.fail("source: {weights: net}\n" + rules, source))) == ["stale-entry"]
    out = bench.migrate("source: {weights: net, follow: [shadow]}\n" + rules, source)["shadow"]
    want = {"kernel": other.weight.T, "bias": other.bias}
    if shape_of_copy == "prefixed":
        want = {f"ema_model.{k}": t for k, t in want.items()} | {"step": torch.tensor(4)}
    if shape_of_copy == "list":
        out = dict(zip(want, out["shadow_params"], strict=True))
    assert_bits(out, want)


def test_following_works_backwards_and_through_a_chain(bench):
    source = stepped(nn.Linear(3, 2))
    bench.run("describe", bench.save(source), "-o", "steps/old.yaml")
    first = "source: {like: old.yaml, follow: [optimizer]}\n"
    bench.recipe(first + "rules: [{match: weight, transpose: true}]", "steps/1.yaml")
    bench.recipe(FOLLOW + "rules: [{match: weight, split: {into: [a, b, c]}}]", "steps/2.yaml")
    bench.run("steps", "old.pt", "-o", "new.pt")
    moments = source["optimizer"]["state"][0]["exp_avg"]
    assert_bits(bench.load()["optimizer"]["state"][1]["exp_avg"], moments.T[1:2])
    bench.run("steps", "new.pt", "--reverse", "-o", "back.pt")
    for index, state in source["optimizer"]["state"].items():
        assert_bits(bench.load("back.pt")["optimizer"]["state"][index], state)


def test_an_entry_that_cannot_follow_is_an_error(bench):
    source = {"model": {"w": numbered(2, 2)}, "scheduler": {"last_epoch": 3}}
    report = bench.fail("source: {follow: [scheduler, absent]}\nrules: []", source)
    assert [row["message"].split()[0] for row in report["diagnostics"]] == ["scheduler"]
