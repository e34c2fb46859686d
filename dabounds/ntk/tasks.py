"""Checked input: rows of a size that the kernel can square, and labels as real numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dabounds.compute.arrays import Array, Matrix, dense, to_numpy
from dabounds.compute.resident import resident_rows
from dabounds.core.inputs import Rows, as_matrix
from dabounds.core.labels import as_labels
from dabounds.tables.inputs import as_rows

if TYPE_CHECKING:
    import torch

_LARGEST_VALUE = 1e100
_MAX_GRAM_ENTRIES = 40_000**2


@dataclass(frozen=True)
class KernelRows:
    """One sample's matrix or tensor, with the rows as they were ``read``, unless they stayed in a tensor."""

    name: str
    matrix: Matrix
    read: Rows | None = None

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def pattern(self) -> Rows:
        """Rows that further samples are read like. Of a tensor, only the width matters."""
        return Rows(np.zeros((1, self.matrix.shape[1])), self.name) if self.read is None else self.read


def checked_rows(
    X: Any, name: str, like: KernelRows | None = None, *, device: torch.device | None = None
) -> KernelRows:
    """Rows with the columns of ``like``. With a ``device``, a tensor goes straight there and stays a tensor."""
    needs_encoding = like is not None and like.read is not None and like.read.is_encoded
    resident = None if device is None or needs_encoding else resident_rows([X], device)
    if resident is None:
        read = as_rows(X, name, like=None if like is None else like.pattern)
        rows = KernelRows(name, read.matrix, read)
        largest = max(float(rows.matrix.max()), -float(rows.matrix.min()))
    else:
        rows = KernelRows(name, resident[0].matrix)
        largest = resident[0].largest
    if like is not None and rows.matrix.shape[1] != like.matrix.shape[1]:
        raise ValueError(f"{like.name} has {like.matrix.shape[1]} columns but {name} has {rows.matrix.shape[1]}")
    if largest > _LARGEST_VALUE or 0 < largest < 1 / _LARGEST_VALUE:
        raise ValueError(f"the largest value of {name} is {largest:.3g}, too extreme to square safely; rescale it")
    return rows


def gram_arguments(X: Any, Z: Any, device: torch.device) -> tuple[Matrix, Matrix]:
    """Both sides of a Gram matrix that is small enough to hold. Without ``Z`` they are one object."""
    left = checked_rows(X, "X", device=device)
    right = left if Z is None else checked_rows(Z, "Z", left, device=device)
    if (entries := len(left) * len(right)) > _MAX_GRAM_ENTRIES:
        raise ValueError(
            f"X gives a {len(left)} x {len(right)} Gram matrix of {8 * entries / 1e9:.0f} GB, past the limit of "
            f"{_MAX_GRAM_ENTRIES:,} entries; ask for it in blocks of rows. transfer_labels and transfer_distance "
            "work without holding it"
        )
    return left.matrix, right.matrix


@dataclass(frozen=True)
class Task:
    """Rows with real labels, a column for each output."""

    rows: KernelRows
    labels: Array
    label_name: str
    is_vector: bool
    classes: Array | None

    def shaped(self, per_column: Array) -> Any:
        """Drop the last axis where the labels were given as a vector."""
        if not self.is_vector:
            return per_column
        return per_column[:, 0] if per_column.ndim == 2 else float(per_column[0])


def _signs(text: Array, name: str, known: Array | None) -> tuple[Array, Array]:
    classes = np.unique(text)
    if known is not None and np.isin(classes, known).all():
        classes = known
    if len(classes) != 2:
        raise ValueError(
            f"{name} must hold numbers, or two named classes, but it has {len(classes)}: {classes[:10].tolist()}; "
            "give ±1 labels, a column for each class"
        )
    return np.where(text == classes[1], 1.0, -1.0)[:, None], classes


def as_task(
    X: Any, y: Any, names: tuple[str, str], like: Task | None = None, *, device: torch.device | None = None
) -> Task:
    """Numbers are the values to fit. Two classes named by text or booleans become -1 and +1, in sorted order."""
    rows = checked_rows(X, names[0], None if like is None else like.rows, device=device)
    name = names[1]
    if y is None:
        raise ValueError(f"{name} must hold one label for each row, got None")
    try:
        given = to_numpy(y)
    except ValueError:
        raise ValueError(f"{name} must hold the same number of labels for each row") from None
    vector = as_labels(y, name, len(rows)) if given.shape[1:] in ((), (1,)) else None
    if vector is not None and vector.dtype.kind in "Ub":
        labels, classes = _signs(vector, name, None if like is None else like.classes)
    else:
        labels = dense(as_matrix(y, name))
        classes = None
    if len(labels) != len(rows):
        raise ValueError(f"{name} has {len(labels)} labels for {len(rows)} rows")
    if like is not None and labels.shape[1] != like.labels.shape[1]:
        raise ValueError(f"{like.label_name} has {like.labels.shape[1]} columns but {name} has {labels.shape[1]}")
    return Task(rows, labels, name, given.ndim == 1, classes)


def as_tasks(XP: Any, yP: Any, XQ: Any, yQ: Any, device: torch.device | None = None) -> tuple[Task, Task]:
    source = as_task(XP, yP, ("XP", "yP"), device=device)
    return source, as_task(XQ, yQ, ("XQ", "yQ"), source, device=device)


def as_pair(pair: Any, name: str, like: Task, device: torch.device | None = None) -> Task:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError(f"{name} must be a pair (X, y)")
    return as_task(pair[0], pair[1], (f"{name}[0]", f"{name}[1]"), like, device=device)
