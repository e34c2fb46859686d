"""Equal rows, to which every member of a class gives one label."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from dabounds.compute.arrays import Array, Matrix
from dabounds.compute.sets import are_distinct
from dabounds.core.fingerprints import exact_hashes
from dabounds.core.samples import Samples


def duplicate_groups(matrix: Matrix) -> Array:
    """Numbers the distinct rows in order of appearance, and gives each row its number."""
    # Equal rows hash alike, so rows whose first columns all hash differently are distinct.
    if not sparse.issparse(matrix) and are_distinct(exact_hashes(matrix[:, :8])):
        return np.arange(len(matrix))
    if sparse.issparse(matrix):
        spans = zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True)
        keys = (matrix.indices[a:b].tobytes() + matrix.data[a:b].tobytes() for a, b in spans)
    else:
        keys = ((row + 0.0).tobytes() for row in matrix)
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def merged_weights(matrix: Matrix, codes: Array, weights: Array, n_labels: int) -> Array:
    """The total weight of each distinct row (first axis) and label (second axis)."""
    groups = duplicate_groups(matrix)
    return np.bincount(groups * n_labels + codes, weights, (groups.max() + 1) * n_labels).reshape(-1, n_labels)


def group_totals(groups: Array, weights: Array) -> Array:
    """The sum of the rows of ``weights`` in each of the `duplicate_groups`."""
    totals = np.zeros((groups.max() + 1, *weights.shape[1:]))
    np.add.at(totals, groups, weights)
    return totals


def largest_contrast(samples: Samples) -> float:
    """The most that ``contrast`` sums to over any set of rows that keeps equal rows together."""
    return float(np.maximum(group_totals(duplicate_groups(samples.matrix), samples.contrast), 0).sum())
