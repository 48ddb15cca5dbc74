"""`regraft.load_into`, on live models and optimizers."""

import copy

import pytest
import regraft
import torch
import torch.distributed as dist
from regraft import _live
from torch import nn
from workbench import assert_bits, numbered


def recipe(*rules, **keys):
    return {"version": 1, **keys, "rules": list(rules)}


TRANSFER = recipe({"use": "strip-wrappers"}, {"copy-if-shape-equal": True})
SWAP = recipe({"match": r"^(\d)", "rename": "${1 - $1}"})


def network(classes=3):
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, classes, 1))


def pair():
    return nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))


def values(model):
    return copy.deepcopy(model.state_dict())


def assert_refused(model, *arguments, match, **options):
    before = values(model)
    with pytest.raises(regraft.MigrationError, match=match):
        regraft.load_into(model, *arguments, **options)
    assert_bits(model.state_dict(), before)


@pytest.fixture(params=["addressed", "transferred"])
def route(request, monkeypatch):
    """The second is the way of tensors on a GPU, here taken by tensors on the CPU."""
    if request.param == "transferred":
        monkeypatch.setattr(_live, "is_addressable", lambda tensor: tensor.is_meta)


def test_a_model_is_filled_where_it_lies(route):
    old, new = network(10), network().to(memory_format=torch.channels_last)
    old(torch.randn(2, 2, 5, 5))
    head, weight = values(new[2]), new[0].weight
    place = weight.data_ptr(), weight.stride()
    report = regraft.load_into(new, TRANSFER, nn.DataParallel(old).state_dict(), freeze=True)
    assert_bits(new[:2].state_dict(), old[:2].state_dict())
    assert_bits(new[2].state_dict(), head)
    assert new[0].weight is weight and (weight.data_ptr(), weight.stride()) == place
    assert [p.requires_grad for p in new.parameters()] == [False] * 4 + [True] * 2
    assert report.summary["initialized"] == 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64])
def test_a_tensor_of_many_tiles_is_transposed(route, dtype):
    model = nn.ParameterDict({"w": torch.empty(1500, 2100, dtype=dtype)})
    source = torch.randn(2100, 1500, dtype=dtype).conj()
    regraft.load_into(model, recipe({"transpose": True}), {"w": source})
    assert_bits(model["w"], source.T)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_model_on_a_gpu_is_filled_there():
    model = pair().cuda()
    swapped = values(nn.Sequential(model[1], model[0]))
    regraft.load_into(model, SWAP, model)
    torch.testing.assert_close(model.state_dict(), swapped, rtol=0, atol=0)


def test_wrappers_are_seen_through_at_any_depth(bench):
    def build():
        return nn.ModuleDict({"module": nn.Linear(2, 2), "inner": nn.Linear(2, 2)})

    old, new = build(), build()
    new["inner"] = torch.compile(new["inner"])
    dist.init_process_group("gloo", init_method=(bench / "store").as_uri(), rank=0, world_size=1)
    try:
        regraft.load_into(nn.parallel.DistributedDataParallel(new), recipe(), old.state_dict())
    finally:
        dist.destroy_process_group()
    assert all(map(torch.equal, new.parameters(), old.parameters()))


def test_memory_that_the_source_shares_is_read_before_it_is_written(route):
    model = pair()
    swapped = values(nn.Sequential(model[1], model[0]))
    regraft.load_into(model, SWAP, model.state_dict())
    assert_bits(model.state_dict(), swapped)

    flat = numbered(1 << 22)
    shifted = nn.ParameterDict({"w": flat[1:]})
    regraft.load_into(shifted, recipe(), {"w": flat[:-1]})
    assert_bits(shifted["w"], numbered(1 << 22)[:-1])


def test_tensors_tied_in_the_source_alone_stay_apart():
    old, new = pair(), pair()
    old[1].weight = old[0].weight
    regraft.load_into(new, recipe(), old)
    assert_bits(new.state_dict(), old.state_dict())
    assert new[0].weight.data_ptr() != new[1].weight.data_ptr()


def test_what_only_values_show_leaves_the_model_untouched():
    source = values(pair())
    tied = pair()
    tied[1].weight = tied[0].weight
    assert_refused(tied, recipe(), source, match="not-equal")
    source["1.bias"][2] = 1e9
    assert_refused(pair().half(), recipe({"cast": "target"}), source, match="overflow")


def test_a_damaged_file_says_what_became_of_the_model(bench):
    path = bench / bench.save({"a": numbered(64), "b": torch.full((64,), 7.0)})
    sevens = torch.full((64,), 7.0).numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(sevens, bytes(len(sevens))))
    model = nn.ParameterDict({"a": torch.zeros(64), "b": torch.zeros(64)})
    with pytest.raises(regraft.MigrationError, match="damaged") as caught:
        regraft.load_into(model, recipe(), path)
    assert ("partly filled" if model["a"].any() else "untouched") in str(caught.value)


def test_a_dry_run_changes_nothing():
    model = network()
    before = values(model)
    assert regraft.load_into(model, TRANSFER, network(), dry_run=True, freeze=True).ok
    assert_bits(model.state_dict(), before)
    assert all(p.requires_grad for p in model.parameters())


def test_autograd_notices_the_write():
    model = pair()
    loss = model(torch.randn(1, 3)).sum()
    regraft.load_into(model, recipe(), pair())
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_a_meta_model_keeps_its_objects_and_ties():
    old = network()
    with torch.device("meta"):
        new = network()
    for model in old, new:
        model[1].bias = model[0].bias
    weight = new[0].weight
    weight.note = "kept"
    regraft.load_into(new, recipe(), old)
    assert_bits(new.state_dict(), old.state_dict())
    assert new[0].weight is weight and weight.note == "kept" and new[1].bias is new[0].bias
    assert isinstance(weight, nn.Parameter) and weight.requires_grad


def test_a_recurrent_model_leaves_the_meta_device_and_trains():
    old, new = nn.LSTM(2, 3), nn.LSTM(2, 3, device="meta")
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in (old, new)]
    regraft.load_into(new, recipe(), old)
    for model, optimizer in zip((old, new), optimizers, strict=True):
        model(numbered(4, 2))[0].sum().backward()
        optimizer.step()
    assert_bits(new.state_dict(), old.state_dict())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_model_is_filled():
    old, new = network(), torch.jit.script(network())
    regraft.load_into(new, recipe(), old)
    assert_bits(new.state_dict(), old.state_dict())


@pytest.mark.parametrize("on_meta", [slice(None), slice(2, None)])
def test_a_meta_tensor_has_no_value_to_keep(on_meta):
    model = network()
    model[on_meta].to("meta")
    with pytest.raises(regraft.MigrationError, match=r"2\.weight"):
        regraft.load_into(model, TRANSFER, network(10))
    assert model[2].weight.is_meta


def test_a_buffer_left_on_the_meta_device_is_named():
    model = pair()
    model.register_buffer("angles", torch.empty(2, device="meta"), persistent=False)
    with pytest.warns(UserWarning, match="angles"):
        regraft.load_into(model, recipe(), pair())


class WithExtraState(nn.Linear):
    extra = None

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


def test_extra_state_is_handed_to_its_module(bench):
    old, new = WithExtraState(2, 2), WithExtraState(2, 2)
    old.extra = {"scale": numbered(2), "history": (1, "a")}
    regraft.load_into(new, recipe(), bench / bench.save(old.state_dict()))
    assert new.extra["history"] == (1, "a")
    assert_bits(new.extra["scale"], numbered(2))
    old.extra = range(3)
    with pytest.raises(regraft.MigrationError, match="not plain data"):
        regraft.load_into(new, recipe(), bench / bench.save(old.state_dict()))


def test_a_sparse_tensor_is_refused():
    source = values(pair()) | {"0.weight": torch.eye(3).to_sparse()}
    assert_refused(pair(), recipe(), source, match="sparse")


def train(model, optimizer, seed):
    for batch in torch.randn(3, 8, 3, generator=torch.Generator().manual_seed(seed)):
        optimizer.zero_grad()
        model(batch).square().sum().backward()
        optimizer.step()


def trained():
    model = pair()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    train(model, optimizer, 0)
    return model, optimizer, {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


class Reordered(nn.Sequential):
    def forward(self, batch):
        return self[0](self[1](batch))


@pytest.mark.parametrize("kind", ["file", "memory", "meta", "chain", "trainer"])
def test_training_goes_on_as_it_would_have(bench, kind):
    old, optimizer, source = trained()
    rules, start = SWAP, None
    if kind == "trainer":
        bench.save(source["optimizer"], "run/optimizer.pt")
        bench.save(source["model"], "run/model.safetensors")
        like = bench.write("old.yaml", regraft.describe(old))
        source, rules = bench / "run", SWAP | {"source": {"like": bench / like}}
    elif kind != "memory":
        source = bench / bench.save(source)
    if kind == "chain":
        bench.recipe("rules: [{match: '^1', rename: b}, {match: '^0', rename: a}]", "m/1.yaml")
        bench.recipe("rules: [{match: '^a', rename: '1'}, {match: '^b', rename: '0'}]", "m/2.yaml")
        rules, start = bench / "m", "1.yaml"
    with torch.device("meta" if kind == "meta" else "cpu"):
        new = Reordered(*pair())
    resumed = torch.optim.Adam(reversed(list(new.parameters())))
    regraft.load_into(new, rules, source, optimizer=resumed, start=start)
    train(old, optimizer, 1)
    train(new, resumed, 1)
    assert_bits(nn.Sequential(new[1], new[0]).state_dict(), old.state_dict())


def test_entries_cannot_go_stale_in_a_model(bench):
    old, _, source = trained()
    source["ema"] = values(old)
    report = regraft.load_into(pair(), SWAP, bench / bench.save(source), weights="model")
    assert report.diagnostics == []


def test_of_several_optimizers_the_recipe_names_one():
    _, _, source = trained()
    source["other"] = trained()[2]["optimizer"]
    model = pair()
    optimizer = torch.optim.Adam(model.parameters())
    assert_refused(model, recipe(), source, optimizer=optimizer, match="several optimizers")
    regraft.load_into(model, recipe(source={"follow": ["other"]}), source, optimizer=optimizer)
    assert_bits(optimizer.state[model[1].bias], source["other"]["state"][3])


def test_an_optimizer_that_cannot_take_the_state_is_refused():
    _, _, source = trained()
    model = pair()
    for optimizer, checkpoint, message in [
        (torch.optim.RMSprop(model.parameters()), source, "is no RMSprop"),
        (torch.optim.SGD(model.parameters()), source, "is no SGD"),
        (torch.optim.Adam(pair().parameters()), source, "none of the parameters"),
        (torch.optim.Adam(model.parameters()), source["model"], "holds no optimizer"),
    ]:
        assert_refused(model, recipe(), checkpoint, optimizer=optimizer, match=message)
        assert not optimizer.state
