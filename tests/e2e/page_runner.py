"""Follows a page of the manual: saves the files that it shows, and runs its `console` blocks."""

import contextlib
import io
import re
import shlex
import subprocess
import sys

from example_runner import run_script
from workbench import ROOT

# They vary with the machine: memory by its cores, and the difference of two models by rounding.
FIGURES = re.compile(r"(needs about|agree to|differ by) [\d.e-]*\d")


def manual(page):
    return (ROOT / "docs" / page).read_text()


def section(page, title):
    """The text under a heading, up to the next one."""
    parts = re.split(r"^##+ (.*)\n", manual(page), flags=re.MULTILINE)
    return parts[parts.index(title) + 1]


def assert_shown(shown, printed):
    """`...` stands for any lines, or for the rest of one. Spacing does not count."""

    def lines(text):
        squeezed = (" ".join(line.split()) for line in FIGURES.sub(r"\1", text).splitlines())
        return [line + "\n" for line in squeezed if line]

    pattern = "".join(
        r"(.*\n)*" if line == "...\n" else re.escape(line).replace(re.escape(" ...\n"), ".*\n")
        for line in lines(shown)
    )
    assert re.fullmatch(pattern, "".join(lines(printed))), f"shown:\n{shown}\nprinted:\n{printed}"


def run_python(bench, arguments):
    """In this process, which has imported torch already."""
    if arguments[0] == "-c":
        arguments = [bench.write("command.py", arguments[1])]
    known = set(sys.modules)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        run_script(bench, *arguments)
    for script in bench.folder.glob("*.py"):  # Another page may have a file of the same name.
        if script.stem not in known:
            sys.modules.pop(script.stem, None)
    return printed.getvalue()


def run_line(bench, line, download):
    """Returns what it printed. A comment in the line says if it fails."""
    program, *arguments = shlex.split(line, comments=True)
    if program == "migrate":
        result = bench.run(*arguments, status=int("# Exits 1" in line))
        return result.stdout + result.stderr
    if program == "python":
        return run_python(bench, arguments)
    if program == "hf":
        download(arguments)
        return ""
    return subprocess.check_output([program, *arguments], cwd=bench.folder, text=True)


def follow(bench, text, download=None):
    """The words before a block may say that it is a file, is added to one, or is shown from one."""
    blocks = re.findall(r"(?:\b(as|end of|in) `(\S+)`:\n\n)?```(\w*)\n(.*?)```", text, re.DOTALL)
    assert any(language == "console" for _, _, language, _ in blocks)
    for how, name, language, block in blocks:
        if how == "in":
            assert_shown(block, (bench / name).read_text())
        elif how:
            bench.write(name, block if how == "as" else (bench / name).read_text() + block)
        elif language == "console":
            for command in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                line, _, shown = command.partition("\n")
                assert_shown(shown, run_line(bench, line, download))
