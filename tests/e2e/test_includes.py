"""Includes run one way, from the command down to the engine's core."""

import re

from workbench import ROOT

# What each folder may include, together with all that those may.
USES = {
    "engine/core": [],
    "engine/platform": ["engine/core"],
    "engine/storage": ["engine/platform"],
    "engine/report": ["engine/core"],
    "engine/checkpoint": ["engine/storage"],
    "engine/conventions": ["engine/checkpoint"],
    "engine/formats": ["engine/conventions"],
    "engine/plan": ["engine/checkpoint"],
    "engine/compare": ["engine/checkpoint", "engine/report"],
    "engine/backend": ["engine/plan"],
    "engine/execute": ["engine/plan", "engine/backend"],
    "engine/ranks": ["engine/execute"],
    "rules": ["engine/plan", "engine/conventions", "engine/report", "engine/compare"],
    "frontends/driver": ["rules", "engine/formats", "engine/ranks"],
    "frontends/cli": ["frontends/driver"],
    "frontends/python": ["frontends/driver"],
    "frontends/cpp": ["frontends/driver"],
}
# Libraries that one folder keeps from the rest of the engine.
CONFINED = {"torch": "engine/backend", "yaml-cpp": "engine/core"}


def reachable(folder):
    return {folder}.union(*map(reachable, USES[folder]))


def folder_of(path):
    return next((folder for folder in USES if path.startswith(folder + "/")), None)


def may_include(source, header):
    library = header.split("/")[0]
    if library in CONFINED and source.startswith(("engine/", "rules/")):
        return folder_of(source) == CONFINED[library]
    if library in (".", ".."):
        return False
    return folder_of(header) is None or folder_of(header) in reachable(folder_of(source))


def test_the_rule_tells_right_from_wrong():
    assert may_include("rules/syntax/a.cc", "engine/core/text.h")
    assert not may_include("engine/plan/a.cc", "engine/formats/formats.h")
    assert not may_include("engine/execute/a.cc", "torch/csrc/stable/tensor.h")


def test_every_include_runs_the_right_way():
    tops = {folder.split("/")[0] for folder in USES}
    paths = [path for top in tops for path in (ROOT / top).rglob("*")]
    sources = [str(path.relative_to(ROOT)) for path in paths if path.suffix in (".h", ".cc")]
    assert sources and all(map(folder_of, sources))
    wrong = [
        f"{source} includes {header}"
        for source in sources
        for header in re.findall(r'^#include ["<](.*)[">]', (ROOT / source).read_text(), re.M)
        if not may_include(source, header)
    ]
    assert wrong == []
