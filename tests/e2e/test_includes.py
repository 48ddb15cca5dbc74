"""Includes run one way, from the front ends down to the engine's core."""

import re

from workbench import ROOT

# What each folder may include, together with all that those may.
USES = {
    "engine/core": [],
    "engine/platform": ["engine/core"],
    "engine/storage": ["engine/platform"],
    "engine/checkpoint": ["engine/storage"],
    "engine/conventions": ["engine/checkpoint"],
    "engine/formats": ["engine/conventions"],
    "engine/plan": ["engine/checkpoint"],
    "engine/backend": ["engine/plan"],
    "engine/execute": ["engine/backend"],
    "engine/ranks": ["engine/execute"],
    "engine/report": ["engine/core"],
    "engine/compare": ["engine/checkpoint", "engine/report"],
    "rules/library": [],
    "rules/syntax": ["engine/plan"],
    "rules/quantized": ["rules/syntax", "engine/conventions"],
    "rules/actions": ["rules/quantized"],
    "rules/parse": ["rules/actions", "rules/library"],
    "rules/sources": ["rules/parse", "engine/report"],
    "rules/apply": ["rules/sources"],
    "rules/output": ["rules/apply"],
    "rules/follow": ["rules/output"],
    "rules/compile": ["rules/follow"],
    "rules/adapters": ["rules/compile"],
    "rules/history": ["rules/adapters"],
    "rules/suggest": ["engine/compare"],
    "frontends/driver": ["rules/history", "rules/suggest", "engine/formats", "engine/ranks"],
    "frontends/cli": ["frontends/driver"],
    "frontends/cpp": ["frontends/driver"],
    "frontends/python": ["frontends/driver"],
}
# Other folders see these through one header, which has the folder's name.
ONE_HEADER = {
    f"rules/{job}"
    for job in ["sources", "apply", "output", "follow", "compile", "adapters", "history"]
}
# Headers that only some folders of the engine and the rules may include.
CONFINED = {
    "torch/": ["engine/backend"],
    "yaml-cpp/": ["engine/core"],
    "filesystem": ["engine/platform"],
    "fstream": ["engine/platform"],
    "fcntl.h": ["engine/platform", "engine/storage"],
    "sys/stat.h": ["engine/platform", "engine/storage"],
    "engine/platform/disk.h": ["engine/platform", "engine/storage"],
    # The executor's own files are nameless and temporary.
    "engine/platform/open_file.h": ["engine/platform", "engine/storage", "engine/execute"],
    "engine/storage/local/": ["engine/storage"],
}


def reachable(folder):
    return {folder}.union(*map(reachable, USES[folder]))


def folder_of(path):
    return next((folder for folder in USES if path.startswith(folder + "/")), None)


def may_include(source, header):
    own, other = folder_of(source), folder_of(header)
    for start, folders in CONFINED.items():
        if header.startswith(start) and own != "frontends/cpp":
            return own in folders
    if other in ONE_HEADER - {own} and header != f"{other}/{other.split('/')[1]}.h":
        return False
    return not header.startswith(".") and (other is None or other in reachable(own))


def sources():
    paths = [path for top in ["engine", "rules", "frontends"] for path in (ROOT / top).rglob("*")]
    return {str(p.relative_to(ROOT)): p.read_text() for p in paths if p.suffix in (".h", ".cc")}


def test_the_rule_tells_right_from_wrong():
    assert may_include("rules/syntax/a.cc", "engine/core/text.h")
    assert may_include("rules/compile/a.cc", "rules/apply/apply.h")
    assert not may_include("rules/compile/a.cc", "rules/apply/select.h")
    assert not may_include("rules/history/a.cc", "engine/formats/formats.h")
    assert not may_include("engine/execute/a.cc", "torch/csrc/stable/tensor.h")
    assert not may_include("engine/ranks/a.cc", "engine/storage/local/staging.h")


def test_every_include_runs_the_right_way():
    texts = sources()
    assert {folder_of(source) for source in texts} == set(USES)
    wrong = [
        f"{source} includes {header}"
        for source, text in texts.items()
        for header in re.findall(r'^#include ["<](.*)[">]', text, re.M)
        if not may_include(source, header)
    ]
    assert wrong == []


def test_only_the_storage_layer_calls_the_file_system():
    callers = {folder_of(source) for source, text in sources().items() if "filesystem::" in text}
    assert callers == {"engine/platform", "engine/storage"}
