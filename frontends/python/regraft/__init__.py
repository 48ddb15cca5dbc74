"""Migrate model weights by a recipe, with every tensor accounted for.

`load_into` fills a live model, `migrate` writes files, `plan` only tells what either would do,
`describe` lists a model's tensors, and `stamp` marks a checkpoint as having every step of a chain.
`verify` runs two models to prove a recipe, and `suggest` derives one from them.
Importing this package does not import PyTorch.
"""

from . import _native
from ._api import describe, load_into, migrate, plan, stamp, suggest, verify
from ._report import Diagnostic, DroppedTensor, MigrationError, Report, Summary, Tensor

__version__: str = _native.version
__all__ = [
    "Diagnostic",
    "DroppedTensor",
    "MigrationError",
    "Report",
    "Summary",
    "Tensor",
    "describe",
    "load_into",
    "migrate",
    "plan",
    "stamp",
    "suggest",
    "verify",
]
