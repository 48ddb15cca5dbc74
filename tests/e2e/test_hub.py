"""hf:// and URLs, on a hub of the tests' own, and under `make test-hub` on the real one."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
import torch
from huggingface_hub import hf_hub_download, save_torch_state_dict
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import load_file
from servers import Hub, isolated
from workbench import assert_bits

MIB = 2**20


@pytest.fixture
def hub(bench):
    (bench / "hub").mkdir()
    served = Hub(bench / "hub")
    with served.site, served.store:
        environment = isolated(bench / "home", served.site.url, served.site.url)
        with mock.patch.dict(os.environ, environment, clear=True):
            yield served


def push(bench, count=4, shape=(1024, 1024), shard="9MB", **options):
    tensors = {f"w{i}": torch.randn(shape) for i in range(count)}
    bench.write("hub/net/config.json", "{}")
    bench.write("hub/net/notes/a b+%.txt", "notes")
    save_torch_state_dict(tensors, bench / "hub/net", max_shard_size=shard, **options)
    return tensors


def migrate(bench, rules="", source="hf://team/net", status=0, *options):
    recipe = bench.recipe(f"rules: [{rules}]\nallow: [stale-config, not-stored]")
    return bench.run(recipe, source, "-o", "new.pt", "--force", *options, status=status)


@pytest.mark.parametrize("safe", [True, False])
def test_a_dry_run_fetches_headers_and_a_run_fetches_once(bench, hub, safe):
    hub.PAGE = 2
    tensors = push(bench, safe_serialization=safe)
    report = bench.json("float32", "hf://team/net@refs/pr/1", "-n")
    assert report["tensors"] == bench.json("float32", "hub/net", "-n")["tensors"]
    assert report["checkpoints"][0]["revision"] == hub.commit("net")
    assert hub.store.sent_bytes() < 10_000
    bench.run(
        bench.recipe("rules: [{transpose: true}]"),
        "hf://team/net",
        "-o",
        "new",
        "--format=huggingface",
    )
    assert_bits(bench.load("new"), {name: t.T for name, t in tensors.items()})
    assert (bench / "new/notes/a b+%.txt").read_text() == "notes"
    assert hub.store.sent_bytes() < 16.1 * MIB


@pytest.mark.parametrize(
    ("rules", "expect", "needed_mib"),
    [
        ("{transpose: true}", lambda w: w.T, 64),
        ("{flip: [0, 1]}", lambda w: w.flip(0, 1), 64),
        ("{compute: 'x / kth_largest(x, 1)'}", lambda w: w / w.max(), 64),
        ("{slice: {start: 100, stop: 612}}", lambda w: w[100:612], 8),
        ("{take: {indices: [4000, 7, 8]}}", lambda w: w[[4000, 7, 8]], 0.25),
    ],
)
def test_little_more_is_fetched_than_is_needed(bench, hub, rules, expect, needed_mib):
    weight = push(bench, 1, (4096, 4096), "1GB")["w0"]
    migrate(bench, rules)
    assert_bits(bench.load()["w0"], expect(weight))
    assert hub.store.sent_bytes() < (needed_mib + 0.6) * MIB


def test_a_tensor_that_is_stored_transposed_or_exceeds_the_cap(bench, hub):
    weight = torch.randn(4096, 4096)
    bench.save(
        {"w": weight, "turned": weight[:700, :900].T.clone(memory_format=torch.preserve_format)},
        "hub/net/a.pt",
    )
    migrate(bench, "{transpose: true}", "hf://team/net/a.pt", 0, "--max-memory=96MiB")
    assert_bits(bench.load(), {"w": weight.T, "turned": weight[:700, :900]})


FAULTS = {
    "503": lambda hub, request: (503, {}, b""),
    "429": lambda hub, request: (429, {"RateLimit": '"resolvers";r=0;t=1'}, b""),
    "hang-up": lambda hub, request: (0, {}, b""),
    "cut off": lambda hub, request: (206, {"Content-Length": "99"}, b"x"),
    "expired": lambda hub, request: setattr(hub, "key", hub.key + "x"),
    "less": lambda hub, request: request.headers.update(
        Range="bytes={0}-{0}".format(request.headers["Range"][6:].split("-")[0])
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_passes(bench, hub, fault):
    tensors, turns = push(bench), iter(range(999))
    hub.store.fault = lambda request: FAULTS[fault](hub, request) if next(turns) in (0, 7) else None
    migrate(bench)
    assert_bits(bench.load(), tensors)
    assert next(turns) > 8


def test_a_fault_that_lasts(bench, hub):
    push(bench)
    os.environ["REGRAFT_RETRY_SECONDS"] = "1"
    hub.store.fault = lambda request: (502, {}, b"") if len(hub.store.log) > 5 else None
    said = migrate(bench, status=3).stderr
    assert "keeps failing (status 502)" in said and hub.key not in said
    assert not (bench / "new.pt").exists()


def test_a_stated_wait_is_kept_and_does_not_count(bench, hub):
    push(bench, 1)
    os.environ["REGRAFT_RETRY_SECONDS"] = "1"
    until = time.monotonic() + 1.9
    hub.site.fault = lambda _: (
        (429, {"Retry-After": "2"}, b"") if time.monotonic() < until else None
    )
    migrate(bench)
    assert [request.url for request in hub.site.log].count(hub.site.log[0].url) <= 2


def test_what_is_absent_or_gated_is_named(bench, hub):
    push(bench, 1)
    for source, says in {
        "hf://team/other": "does not exist, or is private",
        "hf://team/net@v9": "no revision v9",
        "hf://team/net/none.pt": "none.pt does not exist",
        "hf://net": "hf://OWNER/NAME",
        "team/net": "hf://team/net",
    }.items():
        assert says in migrate(bench, source=source, status=2).stderr
    assert (
        "cannot be written"
        in bench.run("half", "hub/net", "-o", "hf://team/net/new", status=2).stderr
    )
    hub.token = "hf_secret"
    assert "HF_TOKEN" in migrate(bench, status=2).stderr
    bench.write("home/hf/token", "\ufeffhf_secret\r\n")
    migrate(bench)
    assert hub.store.log and not any("hf_secret" in str(request) for request in hub.store.log)


def test_the_cache_that_huggingface_hub_fills(bench, hub):
    tensors = push(bench)
    script = "import huggingface_hub as hub; hub.snapshot_download('team/net')"
    subprocess.run([sys.executable, "-c", script], env=os.environ, check=True, capture_output=True)
    hub.store.log.clear()
    migrate(bench)
    assert_bits(bench.load(), tensors)
    hub.site.log.clear()
    os.environ["HF_HUB_OFFLINE"] = "1"
    migrate(bench, "{flip: [0]}")
    assert_bits(bench.load()["w3"], tensors["w3"].flip(0))
    assert "HF_HUB_OFFLINE" in migrate(bench, source="hf://team/net@v9", status=2).stderr
    next((bench / "home").rglob("snapshots/*/notes/*.txt")).unlink()
    assert "notes/a b+%.txt" in bench.run("half", "hf://team/net", "-o", "part").stderr
    assert "cannot be written" in bench.run("half", "part", "-o", "hf://team/new", status=2).stderr
    assert hub.site.log == hub.store.log == []


def test_a_url(bench, hub):
    tensors = push(bench, 2, shard="1GB")
    url = f"{hub.store.url}/net/model.safetensors?{hub.key}"
    done = migrate(bench, "", url, 0, "--target", url, "--save-plan=plan.json")
    assert_bits(bench.load(), tensors)
    assert hub.key not in done.stdout + (bench / "plan.json").read_text()

    hub.store.log.clear()
    bench.run("hub/net", "--plan=plan.json", "-n", status=2)
    assert (
        "may not name"
        in bench.run(bench.recipe(f"rules: []\ntarget: {url}"), "hub/net", "-n", status=2).stderr
    )
    assert hub.store.log == []

    hub.store.fault = lambda _: os.utime(
        bench / "hub/net/model.safetensors", ns=(0, len(hub.store.log))
    )
    assert "changed while" in migrate(bench, source=url, status=2).stderr
    hub.store.fault = lambda request: request.headers.clear()
    assert "does not serve ranges" in migrate(bench, source=url, status=2).stderr


def test_a_proxy_is_used(bench, hub):
    push(bench, 1)
    os.environ["HTTP_PROXY"] = hub.store.url
    bench.run("describe", f"{hub.site.url}/net/model.safetensors?{hub.key}")
    assert hub.store.log and not hub.site.log


def test_a_recipe_names_models_on_the_hub(bench, hub):
    push(bench, 1)
    bench.run("suggest", "hf://team/net", "hf://team/net", "-o", "sub/migrate.yaml")
    assert "target: hf://team/net\n" in (bench / "sub/migrate.yaml").read_text().replace(
        "'", ""
    ).replace('"', "")
    hub.site.log.clear()
    bench.run(
        bench.recipe("source: {like: 'hf://team/net'}\ntarget: hf://team/net/\nrules: []"),
        "-n",
        "--strict",
    )
    assert sum("/revision/" in request.url for request in hub.site.log) == 1


def test_a_local_run_does_not_load_libcurl(bench):
    source = bench.save({"w": torch.ones(2)})
    loaded = bench.run(
        "half", source, "-o", "new.pt", env=os.environ | {"LD_DEBUG": "files"}
    ).stderr
    assert "libre2" in loaded and "libcurl" not in loaded


@pytest.mark.hub
def test_gpt2_on_the_hub(bench):
    try:
        local = Path(hf_hub_download("openai-community/gpt2", "config.json")).parent
    except LocalEntryNotFoundError as error:
        pytest.skip(f"the model hub cannot be reached: {error}")
    hf_hub_download("openai-community/gpt2", "model.safetensors", revision=local.name)
    empty_cache = os.environ | {"HF_HUB_CACHE": str(bench / "cache")}
    recipe = bench.recipe("rules: [{match: '^h\\.3\\.mlp', only: true}]")
    report = bench.json(
        recipe, "hf://openai-community/gpt2", "-o", "new.safetensors", env=empty_cache
    )
    assert report["checkpoints"][0]["revision"] == local.name
    wanted = {
        k: v for k, v in load_file(local / "model.safetensors").items() if k.startswith("h.3.mlp")
    }
    assert_bits(bench.load("new.safetensors"), wanted)
    described = json.loads(
        bench.run("describe", "hf://openai-community/gpt2", "--json", env=empty_cache).stdout
    )
    assert described["config"] == json.loads((local / "config.json").read_text())
