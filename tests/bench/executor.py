"""The jobs of `report.GOALS`, which bench.py runs in this process since they need PyTorch."""

import argparse
import json
import random
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import files
import remote
import scripts
import torch
import xfs
import zero
from loading import Weights, time_loading
from measure import measure, prepare_cache, sync, take_turns, timed
from quantized import QuantizedJobs
from report import GOALS, Outcome
from safetensors.torch import load_file, save_file

RENAME = Path(__file__).resolve().parent / "recipes/rename.yaml"


def check(path: Path, expected: Weights, tolerance: float = 0) -> None:
    actual = load_file(path)
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance, msg=f"{path}: {{}}".format)


class Jobs:
    def __init__(self, options: argparse.Namespace) -> None:
        self.migrate: Path = options.migrate
        self.turns: int = options.turns
        self.size, self.side = ("tenth", 512) if options.small else ("medium", 4096)
        self.inputs: Path = options.folder / self.size
        self.scratch: Path = options.folder / "out"

    def model(self, suffix: str = ".safetensors") -> Path:
        path = self.inputs / f"model-0{suffix}"
        if not path.exists():
            self.inputs.mkdir(exist_ok=True)
            files.make(self.size, path)
            sync(path)
        return path

    def matrices(self, *names: str) -> tuple[Weights, Path]:
        weights = {name: torch.randn(self.side, self.side) for name in names}
        path = self.scratch / "source.safetensors"
        save_file(weights, path)
        sync(path)
        return weights, path

    def recipe(self, name: str, *rules: object) -> Path:
        path = self.scratch / f"{name}.yaml"
        path.write_text(json.dumps({"version": 1, "rules": rules}))
        return path

    def output(self, recipe: Path) -> Path:
        return self.scratch / f"{recipe.stem}.safetensors"

    def apply(self, recipe: Path, source: Path, output: Path | None = None) -> float:
        """The seconds of the whole command, which syncs its output."""
        output = output or self.output(recipe)
        output.unlink(missing_ok=True)
        sync(output.parent)
        prepare_cache([source], warm=True)
        # Without --again, the second of two equal steps is refused.
        command = [self.migrate, recipe, source, "-o", output, "--device=cpu", "--again"]
        return measure(command).seconds

    def race(self, ours: Callable[[], float], against: Callable[[], float]) -> Outcome:
        return Outcome(take_turns({"ours": ours, "against": against}, self.turns))

    def load(self) -> Outcome:
        return Outcome(time_loading(self.model(), self.turns))

    def load_torch(self) -> Outcome:
        return Outcome(time_loading(self.model(".pt"), self.turns))

    def load_transposed(self) -> Outcome:
        return Outcome(time_loading(self.model(), self.turns, transposed=True))

    def zero(self) -> Outcome:
        return zero.consolidate(self.migrate, self.scratch, self.turns, self.side)

    def remote_dry(self) -> Outcome:
        return remote.dry_run(self.migrate, self.scratch, self.turns)

    def remote_transpose(self) -> Outcome:
        return remote.transpose(self.migrate, self.scratch, self.turns, self.model())

    def products(self) -> Outcome:
        weights, source = self.matrices("a", "b")
        recipe = self.recipe("products", {"compute": "x @ x"})

        def multiply() -> Weights:
            return {name: x @ x for name, x in weights.items()}

        expected = multiply()
        outcome = self.race(partial(self.apply, recipe, source), partial(timed, multiply))
        # The results reach about 350, and the order of the sums is free.
        check(self.output(recipe), expected, tolerance=2e-3)
        return outcome

    def extents(self) -> Outcome:
        model = self.model()
        try:
            with xfs.mounted(self.scratch, 4 * model.stat().st_size + 2**30) as root:
                return self.rename_beside_copy(Path(shutil.copy(model, root)))
        except (xfs.CannotMount, xfs.NoXfsprogs) as error:
            return Outcome({}, str(error))

    def rename_beside_copy(self, source: Path) -> Outcome:
        root = source.parent
        output, copy = root / "renamed.safetensors", root / "copy.safetensors"

        def copy_durably() -> float:
            copy.unlink(missing_ok=True)
            sync(root)
            prepare_cache([source], warm=True)
            return measure(["cp", "--reflink=never", source, copy], root).seconds

        # Before anything is deleted, since XFS frees blocks in the background.
        free_bytes = xfs.free_bytes(root)
        self.apply(RENAME, source, output)
        taken_mb = (free_bytes - xfs.free_bytes(root)) / 1e6
        outcome = self.race(partial(self.apply, RENAME, source, output), copy_durably)
        check(output, scripts.rename(load_file(copy)))
        outcome.note = (
            f"the output of {output.stat().st_size / 1e6:,.0f} MB took {taken_mb:,.1f} MB"
        )
        return outcome

    def fused(self) -> Outcome:
        weights, source = self.matrices("w")
        order = random.Random(0).sample(range(self.side), self.side)
        take = {"take": {"dim": 1, "indices": order}}
        rules = [take, {"transpose": True}, take]
        fused = self.recipe("fused", *rules)
        steps = [self.recipe(f"step-{i}", rule) for i, rule in enumerate(rules)]
        sources = [source, *map(self.output, steps[:-1])]
        outcome = self.race(
            partial(self.apply, fused, source), lambda: sum(map(self.apply, steps, sources))
        )
        for recipe in fused, steps[-1]:
            check(self.output(recipe), {"w": weights["w"][:, order].T[:, order]})
        return outcome

    def unstack(self) -> Outcome:
        weights, source = self.matrices("w")
        rows, columns = (
            self.recipe(f"dim-{dim}", {"unstack": {"dim": dim, "into": "w${index}"}})
            for dim in (0, 1)
        )
        outcome = self.race(partial(self.apply, columns, source), partial(self.apply, rows, source))
        for dim, recipe in enumerate([rows, columns]):
            check(self.output(recipe), {f"w{i}": w for i, w in enumerate(weights["w"].unbind(dim))})
        return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--migrate", type=Path, required=True)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--turns", type=int, required=True)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("job", choices=GOALS)
    options = parser.parse_args()
    torch.manual_seed(0)
    jobs = Jobs(options)
    shutil.rmtree(jobs.scratch, ignore_errors=True)
    jobs.scratch.mkdir(parents=True)
    if "/" in options.job:
        scheme, against = options.job.split("/")
        quantized = QuantizedJobs(jobs.migrate, jobs.inputs, jobs.scratch, jobs.side)
        outcome = quantized.race(scheme, against, jobs.turns)
    else:
        outcome = getattr(jobs, options.job.replace("-", "_"))()
    shutil.rmtree(jobs.scratch)
    json.dump(vars(outcome), sys.stdout)


if __name__ == "__main__":
    main()
