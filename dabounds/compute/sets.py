"""Sets with as many members as there are rows, such as the rows' hashes.

From version 2.3, ``np.unique`` and the functions that call it put whole numbers in a hash table. For a million
distinct ones that is a hundred times slower than sorting.
"""

from __future__ import annotations

import numpy as np

from dabounds.compute.arrays import Array


def distinct(values: Array) -> Array:
    """A vector's distinct values, in rising order."""
    ordered = np.sort(values)
    is_first = np.ones(len(ordered), dtype=bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


def are_distinct(values: Array) -> bool:
    return len(distinct(values)) == len(values)


def in_both(first: Array, second: Array) -> Array:
    """As ``np.intersect1d``."""
    return np.asarray(np.intersect1d(distinct(first), distinct(second), assume_unique=True))


def without(values: Array, others: Array) -> Array:
    """As ``np.setdiff1d``."""
    return np.setdiff1d(distinct(values), distinct(others), assume_unique=True)


def found_in(values: Array, others: Array) -> Array:
    """As ``np.isin``."""
    shared = in_both(values, others)
    if not len(shared):
        return np.zeros(len(values), dtype=bool)
    return np.asarray(shared.take(np.searchsorted(shared, values), mode="clip") == values)
