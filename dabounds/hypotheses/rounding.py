"""Allowances for rounding in float64, and how a witness and its proved limits make an optimum."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from dabounds.compute.arrays import Array, Matrix, row_blocks

EPSILON = float(np.finfo(float).eps)
# Limits this close to their witness, as a share of the weights' total size, differ from it only by their allowance.
EXACT_WITHIN = 1e-10


def sum_error(n_terms: float) -> float:
    """A limit on the error of a sum of that many products, and a few more operations, as a share of the terms' sizes.

    It holds in any order of summation, with a factor 2 to spare (Higham 2002, section 3.1).
    """
    return (n_terms + 8) * EPSILON


def eigenvalue_error(size: int) -> float:
    """The backward error allowed to LAPACK on a symmetric matrix of that many rows, as a share of its norm."""
    return 16 * sum_error(size)


def product_errors(matrix: Matrix, weights: Array) -> Array:
    """For each row, a limit on the rounding error of every entry of ``matrix @ weights.T``."""
    largest = np.abs(weights).max(axis=0)
    sizes = np.concatenate([abs(block) @ largest for block in row_blocks(matrix)])
    return np.asarray(sum_error(matrix.shape[1]) * sizes)


def gram_factor(gram: Array, entry_error: float) -> Array:
    """Rows whose Gram matrix exceeds the true one by a positive semidefinite matrix, so that a ball of linear heads
    on them gives every score that it gives on the true rows.

    Entry (i, j) of ``gram`` may be off by ``entry_error`` times the norms of rows i and j. No eigenvalue is discarded.
    """
    values, vectors = np.linalg.eigh(gram)
    allowance = (entry_error + eigenvalue_error(len(gram))) * np.trace(gram)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0) + allowance))


def least_limit(value: float, limits: Iterable[float], weights: Array) -> float:
    """The least of some upper limits on a weighted sum of losses from 0 to 1, of which a witness attains ``value``.

    A limit below the witness is wrong, and is discarded. So is one that is not a number.
    """
    trivial = math.fsum(np.maximum(weights, 0))
    least = min([trivial, *(limit for limit in limits if limit >= value)])
    return value if least - value <= EXACT_WITHIN * np.abs(weights).sum() else least
