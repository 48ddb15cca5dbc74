"""The best approximation of a given rank, without the cost of a whole SVD."""

from __future__ import annotations

import torch
from torch import Tensor

# Of the squared error that is left. The error is then well within 1% of the least.
LEAST_GAIN = 5e-4
MOST_STEPS = 50


def squared_norm(matrix: Tensor) -> float:
    return torch.linalg.vector_norm(matrix, dim=1).double().square().sum().item()


def _leading_space(matrix: Tensor, rank: int) -> Tensor:
    """Subspace iteration, on some more columns than are wanted, so that the last ones converge."""
    width = 2 * rank + 16
    if 2 * width >= min(matrix.shape):
        return torch.linalg.qr(matrix)[0]
    total, kept = squared_norm(matrix), 0.0
    rows = torch.randn(width, matrix.shape[1], generator=torch.Generator().manual_seed(0))
    for step in range(MOST_STEPS):
        basis = torch.linalg.qr(matrix @ rows.T)[0]
        columns, triangle = torch.linalg.qr(matrix.T @ basis)
        rows = columns.T
        before, kept = kept, torch.linalg.svdvals(triangle.double())[:rank].square().sum().item()
        if step >= 2 and kept - before <= LEAST_GAIN * max(total - kept, 0):
            break
    return basis


def factors(matrix: Tensor, rank: int) -> tuple[Tensor, Tensor, float]:
    """B and A, and the squared norm of their product. Past the matrix's size they hold zeros."""
    basis = _leading_space(matrix, rank)
    left, values, right = torch.linalg.svd((basis.T @ matrix).double(), full_matrices=False)
    roots = values[:rank].sqrt()
    b, a = torch.zeros(matrix.shape[0], rank), torch.zeros(rank, matrix.shape[1])
    b[:, : len(roots)] = basis @ (left[:, :rank] * roots).float()
    a[: len(roots)] = roots[:, None] * right[:rank]
    return b, a, values[:rank].square().sum().item()
