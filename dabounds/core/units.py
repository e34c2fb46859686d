"""Which rows are independent of one another.

A unit is what was drawn independently: a row with its copies, or all the rows of one patient or site. A split keeps
each unit on one side, and a bound counts it once.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dabounds.compute.arrays import Array, Matrix, to_numpy
from dabounds.compute.sets import are_distinct, distinct
from dabounds.core.fingerprints import exact_hashes
from dabounds.core.inputs import Rows
from dabounds.core.labels import is_missing
from dabounds.core.samples import Samples

# Fewer distinct rows than this are the values of a category, however they are written.
_FEWEST_DISTINCT = 10
# Columns that depend on one another make equal rows likelier than their own shares say, by up to this factor.
_DEPENDENCE = 1e4
# Copies share their label. If this share of the repeated rows has several labels, the rows repeat by chance.
_CONFLICTING_SHARE = 0.1
# One row that makes up this share of a sample, and recurs this many times as often as is usual, is a default value.
_DEFAULT_SHARE = 0.05
_DEFAULT_FACTOR = 20
_SHARED_SCORES = 0.9


def _renumbered(keys: Array) -> Array:
    """Numbers the distinct keys from 0, in order of appearance."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[inverse])


def _value_counts(matrix: Matrix, rows: Array) -> Array:
    """For these rows and each column, how many rows of the matrix have the same value there."""
    counts = []
    for column in matrix.T:
        values = np.sort(column)
        counts.append(np.searchsorted(values, column[rows], "right") - np.searchsorted(values, column[rows]))
    return np.column_stack(counts)


def _columns_explain_repeats(matrix: Matrix, rows: Array, repeats: Array, n_draws: int) -> bool:
    """Whether the columns have so few values that each of ``rows`` could recur ``repeats`` times in ``n_draws``."""
    if sparse.issparse(matrix):
        # A column that none of these rows sets makes them little rarer.
        matrix = to_numpy(matrix[:, np.unique(matrix[rows[:20]].indices)[:1000]])
    if matrix.shape[1] == 0:
        return True
    counts = _value_counts(matrix, rows)
    equal_rows = np.bincount(numbers := _renumbered(exact_hashes(matrix)))[numbers[rows]]
    # A value that no other row has is that of a measurement, which does not recur by chance.
    is_measured = (counts == equal_rows[:, None]).sum(axis=1) >= 2
    log_expected = math.log(_DEPENDENCE * n_draws) + np.log(counts / len(matrix)).sum(axis=1)
    return bool(np.mean(~is_measured & (log_expected >= np.log(repeats))) >= 0.5)


def copies_among(rows: Rows, matches: Array, n_others: int) -> Array:
    """Of the marked rows, which each equal one of ``n_others``, marks the copies: none, if they match by chance."""
    matched = np.flatnonzero(matches)
    if len(matched) and _columns_explain_repeats(rows.identity, matched, np.ones(len(matched)), n_others):
        return np.zeros(len(rows), dtype=bool)
    return matches


def _is_one_number(matrix: Matrix) -> bool:
    """Whether the rows are one number written twice, as p and 1 - p are."""
    return not sparse.issparse(matrix) and matrix.shape[1] == 2 and bool(np.ptp(matrix.sum(axis=1)) < 1e-6)


def _rounding_explains_repeats(matrix: Matrix) -> bool:
    """Whether the rows are one number, which is rounded so far that it repeats by chance.

    Chance makes half as many pairs of equal values as pairs that are one step apart. Copies make far more.
    """
    if not _is_one_number(matrix):
        return False
    values, counts = np.unique(matrix[:, 0], return_counts=True)
    steps = np.diff(values)
    n_adjacent = (counts[1:] * counts[:-1]) @ (steps < 1.5 * steps.min())
    # Sure answers pile up at the ends.
    inner = counts[1:-1]
    return bool(inner @ (inner - 1) / 2 <= n_adjacent)


def _labels_conflict(numbers: Array, labels: Array) -> bool:
    """Whether equal rows often have different labels."""
    label_numbers = _renumbered(labels)
    pairs = distinct(numbers * (label_numbers.max() + 1) + label_numbers)
    n_labels = np.bincount(pairs // (label_numbers.max() + 1))
    repeated = np.bincount(numbers) > 1
    return bool(repeated.any() and np.mean(n_labels[repeated] > 1) >= _CONFLICTING_SHARE)


def rank_among_equals(numbers: Array) -> Array:
    """0 for the first row of each number, 1 for the second, and so on."""
    order = np.argsort(numbers, kind="stable")
    ranks = np.empty(len(numbers), dtype=int)
    ranks[order] = np.arange(len(numbers)) - np.searchsorted(numbers[order], numbers[order])
    return ranks


def _copies(matrix: Matrix, labels: Array | None, *, is_coarse: bool) -> tuple[Array, bool]:
    """A number for each row, which its copies share, and whether the columns let rows repeat by chance."""
    hashes = exact_hashes(matrix)
    singles = np.arange(len(hashes))
    if are_distinct(hashes):
        return singles, is_coarse
    numbers = _renumbered(hashes)
    counts = np.bincount(numbers)
    if len(counts) < _FEWEST_DISTINCT:
        return singles, True

    repeated = np.unique(numbers, return_index=True)[1][counts > 1]
    is_coarse = (
        is_coarse
        or (labels is not None and _labels_conflict(numbers, labels))
        or _columns_explain_repeats(matrix, repeated, counts[counts > 1] - 1, len(numbers))
    )
    # Each sample shows for itself whether rounding explains its repeats.
    if is_coarse or _rounding_explains_repeats(matrix):
        # If every count is a multiple of one number, the whole table was copied that many times.
        if labels is not None:
            numbers = _renumbered(numbers * len(numbers) + _renumbered(labels))
        times = np.gcd.reduce(np.bincount(numbers))
        return _renumbered(numbers * len(numbers) + rank_among_equals(numbers) // times), is_coarse
    is_default = (counts >= _DEFAULT_SHARE * len(numbers)) & (counts >= _DEFAULT_FACTOR * np.median(counts))
    return _renumbered(np.where(is_default[numbers], len(counts) + singles, numbers)), False


def _joined(copies: Array, groups: Array | None) -> Array:
    """Two groups that hold copies of one row are one unit."""
    if groups is None:
        return copies
    n_copies = copies.max() + 1
    size = n_copies + groups.max() + 1
    links = sparse.coo_array((np.ones(len(copies)), (copies, n_copies + groups)), shape=(size, size))
    return _renumbered(connected_components(links, directed=False)[1][copies])


def _group_numbers(given: Any, rows: Rows) -> Array | None:
    if given is None:
        return None
    values = to_numpy(given)
    if values.shape != (len(rows),):
        raise ValueError(
            f"groups must name a group for each of the {len(rows)} rows of {rows.name}, got shape {values.shape}"
        )
    if values.dtype.kind in "Of":
        for row, value in enumerate(values.tolist()):
            if is_missing(value):
                raise ValueError(f"groups has no group for row {row} of {rows.name}")
        values = values.astype(str)
    return _renumbered(values)


def _groups_by_domain(groups: Any, samples: Samples) -> list[Array | None]:
    parts = list(samples.parts.values())
    if groups is None:
        return [None] * len(parts)
    if isinstance(groups, str):
        given = [rows.column(groups, "groups") for rows in parts]
    elif len(parts) == 1:
        given = [groups]
    elif isinstance(groups, tuple | list) and len(groups) == 2:
        given = list(groups)
    elif np.shape(groups) == (samples.n + samples.m,):
        given = np.split(to_numpy(groups), [samples.n])
    else:
        raise ValueError(
            "groups must be a pair (the source's groups, the target's groups), of which one may be None, or the name "
            "of a column"
        )
    return [_group_numbers(part, rows) for part, rows in zip(given, parts, strict=True)]


@dataclass(frozen=True)
class Units:
    """``numbers`` gives each row of one sample its unit, from 0 up. ``grouped`` says that the user named groups."""

    numbers: Array
    grouped: bool = False

    @property
    def count(self) -> int:
        """How many units there are."""
        return int(self.numbers.max()) + 1

    @property
    def are_single_rows(self) -> bool:
        return self.count == len(self.numbers)

    def take(self, index: Array) -> Units:
        return Units(_renumbered(self.numbers[index]), self.grouped)

    def one_row_each(self) -> Array:
        """The number of a random row of each unit, in rising order. The same units always give the same rows."""
        if self.are_single_rows:
            return np.arange(len(self.numbers))
        order = np.random.default_rng(0).permutation(len(self.numbers))
        return np.sort(order[np.unique(self.numbers[order], return_index=True)[1]])

    def split(self, counts: list[int], rng: np.random.Generator) -> list[Array]:
        """The row numbers of random parts, which hold ``counts`` units each. A last part holds the rest."""
        place = np.argsort(rng.permutation(self.count))[self.numbers]
        part = np.searchsorted(np.cumsum(counts), place, side="right")
        return [np.flatnonzero(part == index) for index in range(len(counts) + 1)]


def find_units(samples: Samples, *, labels: Array | None = None, groups: Any = None) -> list[Units]:
    """The units of each sample. ``labels`` are those of the first, and ``groups`` is a public function's argument.

    Equal rows are copies, unless the columns are so coarse that rows repeat by chance.
    """
    units = []
    is_coarse = False
    parts = zip(samples.parts.values(), [labels, None], _groups_by_domain(groups, samples), strict=False)
    for rows, own_labels, own_groups in parts:
        identity = rows.identity
        if is_coarse and _is_one_number(identity):
            # A tree's few scores recur in both domains. Rounded scores have more values, and may still be copied.
            is_coarse = bool(np.isin(identity[:, 0], samples.source.identity[:, 0]).mean() >= _SHARED_SCORES)
        copies, is_coarse = _copies(identity, own_labels, is_coarse=is_coarse)
        units.append(Units(_joined(copies, own_groups), grouped=own_groups is not None))
    return units
