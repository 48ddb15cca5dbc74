"""The command line: usage, help, terminals and signals."""

import os
import pty
import re
import subprocess

import pytest
from workbench import MIGRATE, ROOT, assert_bits, codes, numbered

TURN = "rules: [{transpose: true}]"
COMMANDS = [
    "new",
    "status",
    "upgrade",
    "describe",
    "diff",
    "check",
    "suggest",
    "verify",
    "extract-lora",
    "completion",
]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("", "--dry-run"),
        ("-n --dryrun", "did you mean --dry-run?"),
        ("-n --dry", "no option --dry"),
        ("-n --threads 0", "from 1 up"),
        ("-n --seed -1", "from 0 up"),
        ("-n --max-memory lots", "512MiB"),
        ("-n --set depth", "NAME=VALUE"),
        ("-n --format safetensor", "did you mean safetensors?"),
        ("-n -v -q", "cannot go with"),
        ("-n --plan p.json --set a=1", "cannot go with"),
        ("-o a.pt -o b.pt", "given twice"),
        ("-o --dry-run", "output"),
        ("-o -", "standard output"),
        ("descibe a.pt", "did you mean describe?"),
        ("diff a.pt", "migrate diff A B"),
        ("diff a.pt b.pt --atol nan", "--atol"),
        ("describe a.pt b.pt", "too many"),
    ],
)
def test_bad_usage_names_the_fix_in_text_and_in_json(bench, arguments, hint):
    result = bench.run(*arguments.split(), status=2)
    assert hint in result.stderr and result.stdout == ""
    report = bench.json(*arguments.split(), status=2)
    assert not report["ok"] and list(codes(report)) == ["usage"]


def test_a_url_is_not_taken_for_a_missing_file(bench):
    assert "hf:// and s3://" in bench.run("describe", "gs://bucket/old.pt", status=2).stderr


def test_help_and_the_manual_list_the_same_options(bench):
    helps = [bench.run("--help").stdout] + [bench.run(c, "--help").stdout for c in COMMANDS]
    offered = set(re.findall(r"^  (?:-\w, |    )(--[\w-]+)", "".join(helps), re.M))
    manual = (ROOT / "docs/command.md").read_text()
    assert offered == set(re.findall(r"`(--[a-z][\w-]*)", manual))
    assert all(word in helps[0] for word in [*COMMANDS, "strip-wrappers"])


def test_help_starts_with_the_common_options_and_the_commands(bench):
    lines = bench.run("--help").stdout.splitlines()
    first_screen = "\n".join(lines[:30])
    options = re.findall(r"^  (?:-\w, |    )--([\w-]+)", first_screen, re.M)
    assert options == ["dry-run", "output", "target", "set", "force", "help"]
    assert set(re.findall(r"^  ([a-z][\w-]+)  ", first_screen, re.M)) == set(COMMANDS)
    assert len(lines) <= 100


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=" ".join)
def test_help_has_each_option_once_in_a_short_titled_list(bench, command):
    text = bench.run(*command, "--help").stdout
    assert max(map(len, text.splitlines())) <= 100
    listed = []
    for paragraph in text.split("\n\n"):
        options = re.findall(r"^  (?:-\w, |    )(--[\w-]+)", paragraph, re.M)
        assert not options or (paragraph.splitlines()[0].endswith(":") and len(options) <= 12)
        listed += options
    script = bench.run("completion", "bash").stdout
    accepted = re.search(rf'{command[0] if command else "[*]"}\) options="(.*)"', script)[1]
    assert sorted(listed) == sorted(set(accepted.split()))


def test_verbose_help_describes_the_library_sets(bench):
    described = "  half\n      Casts floating tensors to float16\n"
    assert described in bench.run("--help", "-v").stdout
    assert described not in bench.run("--help").stdout


def test_the_recipe_in_the_help_runs(bench):
    recipe = re.search(r"A recipe:(\n.*?)\n\n", bench.run("--help").stdout, re.S)[1]
    bench.write("migrate.yaml", recipe)
    bench.describe({f"blocks.0.{part}.w": (2, 2) for part in "qkv"}, "new.yaml")
    bench.run(bench.save({"module.encoder.0.qkv.w": numbered(6, 2)}), "-o", "new.pt")
    assert_bits(bench.load()["blocks.0.v.w"], numbered(6, 2)[4:])


def test_it_is_also_called_regraft():
    version = subprocess.check_output([MIGRATE.with_name("regraft"), "--version"], text=True)
    assert re.fullmatch(r"Regraft \d+\.\d+\.\d+\n", version)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("migrate desc", "describe"),
        ("migrate r.yaml --dry", "--dry-run"),
        ("migrate diff --a", "--atol"),
        ("migrate check --report mark", "markdown"),
        ("migrate strip-w", "strip-wrappers"),
    ],
)
def test_completion_in_bash(bench, line, offered):
    script = bench.run("completion", "bash").stdout
    script += f"COMP_WORDS=({line}); COMP_CWORD={line.count(' ')}; _regraft; echo ${{COMPREPLY[@]}}"
    result = subprocess.check_output(["bash", "-c", script], cwd=bench.folder, text=True)
    assert result.split() == [offered]


def on_a_terminal(bench, *arguments, **variables):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    process = subprocess.Popen(
        [MIGRATE, *arguments], cwd=bench.folder, stdout=theirs, stderr=theirs, env=environment
    )
    os.close(theirs)
    shown = b""
    try:
        while piece := os.read(ours, 65536):
            shown += piece
    except OSError:  # Linux's way to say that the other end is closed.
        pass
    os.close(ours)
    assert process.wait() == 0
    return shown.decode()


def test_a_terminal_gets_colour_and_progress(bench):
    files = bench.recipe(TURN), bench.save({"w": numbered(2, 3)})
    shown = on_a_terminal(bench, *files, "-o", "new.pt")
    assert "\x1b[33m~ w" in shown and re.search(r"\r *\d+% \[", shown)
    assert shown.index("1 changed") < shown.index("% [") < shown.index("Wrote new.pt")
    assert "\x1b" not in on_a_terminal(bench, *files, "-n", NO_COLOR="1")
    assert on_a_terminal(bench, *files, "-o", "quiet.pt", "-q") == ""
    assert "\x1b[33m" in bench.run(*files, "-n", "--color", "always").stdout


def test_a_reader_that_leaves_does_not_stop_the_run(bench):
    files = bench.recipe(TURN), bench.save({"w": numbered(2, 3)})
    reading, writing = os.pipe()
    os.close(reading)
    subprocess.run([MIGRATE, *files, "-o", "new.pt"], cwd=bench.folder, stdout=writing, check=True)
    os.close(writing)
    assert_bits(bench.load()["w"], numbered(2, 3).T)
    assert set(bench.contents()) == {*files, "new.pt"}


def test_a_description_that_cannot_be_printed_is_a_failure(bench):
    with open("/dev/full", "w") as full:
        command = [MIGRATE, "describe", bench.save({"w": numbered(2)})]
        assert subprocess.run(command, cwd=bench.folder, stdout=full).returncode == 3


def test_describe_replaces_a_description_and_nothing_else(bench):
    bench.run("describe", bench.save({"w": numbered(2)}), "-o", "old.yaml")
    bench.run("describe", bench.save({"v": numbered(2)}), "-o", "old.yaml")
    assert "v:" in (bench / "old.yaml").read_text()
    precious = ["old.pt", bench.recipe(TURN)]
    before = bench.contents()
    for name in precious:
        assert "--force" in bench.run("describe", "old.pt", "-o", name, status=2).stderr
    assert bench.contents() == before
