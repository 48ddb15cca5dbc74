"""Training goes on, from a migrated torch.distributed.checkpoint, as if nothing had changed."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Before(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k = nn.Linear(5, 3), nn.Linear(5, 3)
        self.out = nn.Parameter(torch.randn(3, 2))

    def forward(self, x):
        return (self.q(x) * self.k(x)) @ self.out


class After(nn.Module):
    """The same function, with another order of parameters, and one that it does not use."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 2, bias=False)
        self.qk = nn.Linear(5, 6)
        self.gate = nn.Parameter(torch.ones(4))

    def forward(self, x):
        q, k = self.qk(x).chunk(2, -1)
        return self.head(q * k)


def with_optimizer(model, groups):
    parameters = list(model.double().parameters())
    chosen = [
        {"params": [each for each in parameters if each.ndim == 2], "weight_decay": 0.1},
        {"params": [each for each in parameters if each.ndim == 1], "weight_decay": 0.0},
    ]
    return model, torch.optim.AdamW(chosen if groups else parameters, lr=0.05)


def train(model, optimizer, batches):
    losses = []
    for batch in batches:
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def state_of(model, optimizer):
    return dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True))


@pytest.mark.parametrize("groups", [None, ["(weight|out)$", "(bias|gate)$"]])
def test_optimizer_state_follows_the_weights(bench, groups):
    torch.manual_seed(0)
    batches = torch.randn(8, 16, 5, dtype=torch.float64)
    old = with_optimizer(Before(), groups)
    train(*old, batches[:4])
    dcp.save(state_of(*old), checkpoint_id=bench / "old")
    follow = f"{{entry: optim, groups: {groups}}}" if groups else "optim"
    bench.recipe(f"""
        source: {{weights: model, follow: [{follow}]}}
        rules:
          - {{match: '^(q|k)\\.', concat: {{dim: 0, into: qk., order: [q, k]}}}}
          - {{match: '^out$', rename: head.weight, transpose: true}}
          - {{add: {{name: gate, shape: [4], dtype: float64, method: ones}}}}""")
    bench.run("migrate.yaml", "old", "-o", "new", "--strict")

    new = with_optimizer(After(), groups)
    state = state_of(*new)
    dcp.load(state, checkpoint_id=bench / "new")
    set_state_dict(*new, model_state_dict=state["model"], optim_state_dict=state["optim"])
    fresh = new[1].state[new[0].gate]
    assert fresh["step"] == 0 and not fresh["exp_avg"].any() and not fresh["exp_avg_sq"].any()
    assert train(*new, batches[4:]) == pytest.approx(train(*old, batches[4:]), rel=1e-12)
