"""Recognise rows that a model was fitted on, without keeping the rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dabounds.compute.arrays import Array, Matrix, row_blocks
from dabounds.compute.sets import distinct, found_in
from dabounds.core.fitted_parts import fitted_parts, kept_rows
from dabounds.core.inputs import Rows
from dabounds.core.models import Model
from dabounds.core.split_points import splits_between_rows, trees_of

if TYPE_CHECKING:
    from torch import Tensor

_FALSE_ALARM = 1e-4
# A chunk and its copies stay in the processor's cache.
_CHUNK_ENTRIES = 1 << 16
_TENSOR_CHUNK_ENTRIES = 1 << 24


def _bits(values: Array) -> Array:
    with np.errstate(over="ignore"):
        bits = (values.astype(np.float32) + np.float32(0)).view(np.uint32)
    # Small whole numbers differ only in their high bits, which a product modulo 2^64 would partly lose.
    return np.asarray(bits ^ (bits >> 16), dtype=np.uint64)


def _multipliers(n_columns: int) -> Array:
    # The raw PCG64 stream is fixed across NumPy versions, so stored fingerprints stay comparable.
    return np.asarray(np.random.PCG64(0).random_raw(n_columns) | np.uint64(1))


def _chunks(matrix: Matrix) -> Iterator[Matrix]:
    return row_blocks(matrix, max(1, _CHUNK_ENTRIES // matrix.shape[1]))


def fingerprints(matrix: Matrix) -> Array:
    """A 64-bit hash of each row's float32 values, the same for dense and sparse storage."""
    multipliers = _multipliers(matrix.shape[1])
    if sparse.issparse(matrix):
        hashed = sparse.csr_array((_bits(matrix.data), matrix.indices, matrix.indptr), shape=matrix.shape)
        return np.asarray(hashed @ multipliers)
    return np.concatenate([_bits(rows) @ multipliers for rows in _chunks(matrix)])


def tensor_fingerprints(matrix: Tensor) -> Tensor:
    """The ``fingerprints`` less 2^63, which sort alike, computed where the tensor is."""
    import torch

    multipliers = torch.from_numpy(_multipliers(matrix.shape[1]).view(np.int64)).to(matrix.device)
    hashes = []
    for rows in matrix.split(max(1, _TENSOR_CHUNK_ENTRIES // matrix.shape[1])):
        bits = (rows.float() + 0.0).view(torch.int32).long() & 0xFFFFFFFF
        hashes.append((bits ^ (bits >> 16)).mul_(multipliers).sum(dim=1))
    return torch.cat(hashes) ^ torch.iinfo(torch.int64).min


def exact_hashes(matrix: Matrix) -> Array:
    """A 64-bit hash of each row that tells apart rows which float32 would round to the same values."""
    if matrix.dtype == np.float32:
        return fingerprints(matrix)
    hashes = []
    for rows in _chunks(matrix):
        with np.errstate(over="ignore", invalid="ignore"):
            rest = rows - rows.astype(np.float32)
            last_bits = rest - rest.astype(np.float32)
        hashes.append(fingerprints(rows) + np.uint64(3) * fingerprints(rest) + np.uint64(5) * fingerprints(last_bits))
    return np.concatenate(hashes)


def _repeats(hashes: Array) -> Array:
    """How often each repeated row occurs."""
    counts = np.unique(hashes, return_counts=True)[1]
    return counts[counts > 1]


def shared_beyond_chance(earlier: Array, hashes: Array) -> int:
    """How many of ``hashes`` stand in ``earlier``, or 0 where chance duplicates explain them."""
    matches = hashes[found_in(hashes, earlier)]
    if not len(matches):
        return 0
    shared = len(matches)
    repeats = [_repeats(earlier), _repeats(hashes)]
    twin_rate = max(repeats[0].sum() / len(earlier), repeats[1].sum() / len(hashes))
    same_sample = np.array_equal(earlier, hashes) and (hashes != hashes[0]).sum() > 20
    if same_sample or (shared == len(hashes) and twin_rate == 0):
        return shared

    from scipy.stats import binom, hypergeom

    # By chance, a row is no likelier to recur across two samples than within one of them, whatever their domains.
    across = len(distinct(matches))
    by_values = binom.sf(across - 1, across + len(repeats[0]) + len(repeats[1]), 0.5)
    # A fresh row repeats an earlier one about as often as a row has a twin in its own sample (Good-Turing). This is
    # Fisher's exact test of the two rates; twins come in pairs, so they carry half as much evidence.
    pairs = (len(earlier) + 1) // 2
    by_rates = hypergeom.sf(shared - 1, len(hashes) + pairs, shared + int(np.ceil(twin_rate * pairs)), len(hashes))
    return shared if min(by_values, by_rates) < _FALSE_ALARM else 0


def _records(estimator: Any, width: int, *, with_support_vectors: bool, labelled_only: bool) -> list[Array]:
    """The fingerprints of the training rows that an estimator keeps. Our own keep the labelled rows' first."""
    if hasattr(estimator, "fingerprints_"):
        return list(estimator.fingerprints_[: 1 if labelled_only else None])
    kept = kept_rows(estimator)
    if kept is None and with_support_vectors:
        kept = getattr(estimator, "support_vectors_", None)
    if kept is None or kept.shape[0] == 0 or kept.shape[1] != width:
        return []
    return [fingerprints(sparse.csr_array(kept) if sparse.issparse(kept) else np.asarray(kept))]


def _compared_hashes(
    parts: list[tuple[Any, Rows]], *, with_support_vectors: bool, labelled_only: bool
) -> Iterator[tuple[Array, Array]]:
    """Each record of training rows that the parts keep, with the fingerprints that these rows would have there."""
    hashed: dict[int, Array] = {}
    # The records are kept, so that their ids are not reused.
    compared: dict[tuple[int, int], Array] = {}
    for estimator, seen in parts:
        for earlier in _records(
            estimator, seen.matrix.shape[1], with_support_vectors=with_support_vectors, labelled_only=labelled_only
        ):
            if id(seen) not in hashed:
                hashed[id(seen)] = fingerprints(seen.matrix)
            # Replicas of one run share their fingerprints.
            if (id(earlier), id(seen)) not in compared:
                compared[id(earlier), id(seen)] = earlier
                yield earlier, hashed[id(seen)]


def _parts(models: list[Model], rows: Rows) -> list[tuple[Any, Rows]]:
    return [part for model in models for part in fitted_parts(model, rows)]


def matches_training_rows(models: list[Model], rows: Rows, *, labelled_only: bool = False) -> tuple[Array, int]:
    """Marks the rows that equal a training row, whether by chance or not, and counts the longest record's rows."""
    matches = np.zeros(len(rows), dtype=bool)
    n_training_rows = 0
    # Support vectors are the hard rows, so leaving out their copies alone would flatter the model.
    for earlier, hashes in _compared_hashes(
        _parts(models, rows), with_support_vectors=False, labelled_only=labelled_only
    ):
        matches |= found_in(hashes, earlier)
        n_training_rows = max(n_training_rows, len(earlier))
    return matches, n_training_rows


class TrainingRowsError(ValueError):
    """Rows that must be held out were used to fit a model."""

    @staticmethod
    def of(count: int | str, rows: Rows, role: str) -> TrainingRowsError:
        return TrainingRowsError(
            f"{count} of the {len(rows)} rows of {rows.name} are training rows of {role}; a bound holds only on "
            "held-out rows. Hold some out before fitting, or give dab.audit the unfitted estimator"
        )


def refuse_training_rows(models: list[Model], rows: Rows, role: str, *, labelled_only: bool = False) -> None:
    """Raise if any of the models shows that it was fitted on these rows, or with ``labelled_only`` on their labels."""
    parts = _parts(models, rows)
    for earlier, hashes in _compared_hashes(parts, with_support_vectors=True, labelled_only=labelled_only):
        if shared := shared_beyond_chance(earlier, hashes):
            raise TrainingRowsError.of(shared, rows, role)
    for estimator, seen in parts:
        trees = trees_of(estimator)
        if trees and trees[0].n_features_in_ == seen.matrix.shape[1] and splits_between_rows(trees, seen.matrix):
            raise TrainingRowsError.of("many", rows, role)
