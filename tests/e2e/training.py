"""What tests of the state around the weights share."""

import json
from collections import OrderedDict

import torch
from torch import nn


def chain(**layers):
    return nn.Sequential(OrderedDict(layers))


def stepped(optimizer, steps=2):
    """Random gradients, so that no two parameters have the same state."""
    for _ in range(steps):
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = torch.randn_like(parameter) if parameter.requires_grad else None
        optimizer.step()
    return optimizer


def recipe(*rules, **keys):
    return {"version": 1, **keys, "rules": list(rules)}


def apply(bench, table, source, *arguments, output="new.pt", status=0):
    """The JSON report of a recipe that is a dict, on a checkpoint or the name of one."""
    source = source if isinstance(source, str) else bench.save(source)
    path = bench.write("migrate.yaml", json.dumps(table))
    return bench.json(path, source, "-o", output, "--force", *arguments, status=status)


def said(report):
    """The codes of all diagnostics, in a report of the command or of the package."""
    rows = report["diagnostics"] if isinstance(report, dict) else report.diagnostics
    return sorted({row["code"] for row in rows})


def messages(report, code):
    rows = report["diagnostics"] if isinstance(report, dict) else report.diagnostics
    return "\n".join(row["message"] for row in rows if row["code"] == code)


def assert_equal(got, want):
    """Tensors, or tables and lists of them at any depth."""
    torch.testing.assert_close(got, want, rtol=0, atol=0)
