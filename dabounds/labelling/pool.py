"""The target rows that a limit counts, and what is assumed of them."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from dabounds.compute.arrays import Array, to_numpy
from dabounds.core.errors import Name, Setting, WordedError
from dabounds.core.evaluation import Evaluation
from dabounds.core.fingerprints import fingerprints, matches_training_rows, refuse_training_rows
from dabounds.core.held_out import unseen_assumption
from dabounds.core.inputs import Rows
from dabounds.core.labels import is_missing
from dabounds.core.models import Model
from dabounds.core.samples import Samples
from dabounds.core.units import Units, copies_among, rank_among_equals

Over: TypeAlias = Literal["domain", "rows"]
_MOST_GROUPS = 100


@dataclass(frozen=True)
class Pool:
    """``rows`` numbers rows of the target. ``size`` is how many could be counted, which a survey may cut down.

    ``notes`` says which others were left out, and why.
    """

    rows: Array
    size: int
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def _fitted_rows(models: list[Model], target: Rows, checked: Array, *, labelled_only: bool) -> Array:
    """Marks the rows that a model was fitted on, unless the columns are so coarse that they match by chance.

    Raises if a model shows that it was fitted on others of the ``checked`` rows, but not on which.
    """
    matches = copies_among(target, *matches_training_rows(models, target, labelled_only=labelled_only))
    others = np.flatnonzero(checked & ~matches)
    if len(others):
        rows = target if len(others) == len(target) else target.take(others)
        refuse_training_rows(models, rows, "the model", labelled_only=labelled_only)
    return matches


def _left_out(count: int, reason: str) -> tuple[str, ...]:
    return (f"{count} target rows that {reason} are left out",) if count else ()


def pool_of_rows(models: list[Model], target: Rows, is_labelled: Array | None) -> Pool:
    """Every row. Only if some labels were there before the model could it have been fitted on those very rows."""
    if is_labelled is None or is_labelled.all():
        return Pool(np.arange(len(target)), len(target))
    is_fitted = _fitted_rows(models, target, is_labelled, labelled_only=True)
    if is_fitted[is_labelled].all():
        raise ValueError(
            f"the model was fitted on every labelled row of {target.name}; label other rows, drawn at random"
        )
    return Pool(
        np.flatnonzero(~is_fitted),
        int(np.sum(~is_fitted)),
        ("the labelled rows were not used to fit or choose the model",),
        _left_out(int(is_fitted.sum()), "the model was fitted on"),
    )


def _one_row_each(units: Units, is_labelled: Array, rng: np.random.Generator) -> Array:
    """A random row of each unit, labelled if possible. A large unit must be no likelier to offer a label than a small
    one, so each is first cut to the size of the smallest.
    """
    order = rng.permutation(len(units.numbers))
    order = order[rank_among_equals(units.numbers[order]) < np.bincount(units.numbers).min()]
    order = order[np.argsort(~is_labelled[order], kind="stable")]
    return np.sort(order[np.unique(units.numbers[order], return_index=True)[1]])


def pool_of_domain(
    evaluation: Evaluation, models: list[Model], is_labelled: Array | None, rng: np.random.Generator
) -> Pool:
    """One row of each independent unit that no model was fitted on."""
    target = evaluation.samples.target
    units = evaluation.find_units()[-1]
    is_fitted = _fitted_rows(
        [*models, evaluation.features], target, np.ones(len(target), dtype=bool), labelled_only=False
    )
    kept = np.flatnonzero(~np.isin(units.numbers, units.numbers[is_fitted]))
    if not len(kept):
        raise WordedError(
            f"every row of {target.name} is a training row of the model, so none stands for fresh rows. Hold some out "
            "before fitting, or, if the model never saw their labels, bound its loss on these very rows with ",
            Setting("over", "rows"),
        )
    is_labelled = np.zeros(len(target), dtype=bool) if is_labelled is None else is_labelled
    rows = kept[_one_row_each(units.take(kept), is_labelled[kept], rng)]
    counted = "rows" if len(rows) == len(kept) else "distinct rows"
    independence = (
        "the target's groups are independent draws from its domain; each is counted once, so all weigh alike"
        if units.grouped
        else f"the target's {counted} are independent draws from its domain"
    )
    notes = _left_out(len(target) - len(kept), "the model was fitted on, with their copies and groups,")
    notes += _left_out(len(kept) - len(rows), "share a group with a counted row" if units.grouped else "repeat another")
    return Pool(rows, len(rows), (independence, *unseen_assumption("the model")), notes)


def digest(*arrays: Array) -> str:
    """A hash of arrays, the same on every platform."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).tobytes())
    return hashed.hexdigest()


def target_digest(evaluation: Evaluation) -> str:
    """Changes when the target's rows do, or their order. Saved outputs are told apart by their features too."""
    samples = [evaluation.samples]
    if isinstance(evaluation.model, str) and isinstance(evaluation.features, Samples):
        samples.append(evaluation.features)
    return digest(*(fingerprints(part.target.identity) for part in samples))


def subgroups(by: Any, target: Rows) -> dict[Any, Array]:
    """For a public function's ``by`` argument: each value, with marks on the rows that have it."""
    if by is None:
        return {}
    values = target.column(by, "by") if isinstance(by, str) else to_numpy(by)
    if values.shape != (len(target),):
        raise ValueError(f"by must name a column, or give a value for each of the {len(target)} rows of Xt")
    if values.dtype.kind not in "iubU" and not (values.dtype.kind == "f" and np.isfinite(values).all()):
        values = np.where([is_missing(value) for value in values.tolist()], "(missing)", values.astype(str))
    distinct, numbers = np.unique(values, return_inverse=True)
    if len(distinct) > _MOST_GROUPS:
        raise WordedError(
            Name("by"), f" has {len(distinct)} different values, and the limit is {_MOST_GROUPS}; put them in bands"
        )
    return {value: numbers == number for number, value in enumerate(distinct.tolist())}
