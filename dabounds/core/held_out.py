"""The rows of an evaluation that a probability statement may count: held out from fitting, and independent."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from dabounds.compute.arrays import Array
from dabounds.core.bound import Bound
from dabounds.core.evaluation import Evaluation
from dabounds.core.fingerprints import TrainingRowsError, matches_training_rows, refuse_training_rows
from dabounds.core.inputs import Rows
from dabounds.core.models import Model
from dabounds.core.sample_size import square_root_law
from dabounds.core.samples import Samples
from dabounds.core.units import Units, copies_among

INDEPENDENT_ROWS = "the rows of each domain are independent draws from it"
_INDEPENDENT_GROUPS = (
    "the groups of each domain are independent draws from it; one row of each is counted, so every group weighs alike"
)
_FIXED_ENCODING = "the table's encoding, which reads its features and no label, is taken as fixed"

AnyBound = TypeVar("AnyBound", bound=Bound)


@dataclass(frozen=True)
class HeldOut:
    """An evaluation on rows that count as independent draws, and what is assumed to make them so.

    ``indices`` numbers those rows within each of the samples that were given.
    """

    evaluation: Evaluation
    indices: tuple[Array, ...]
    assumptions: tuple[str, ...]

    def sized(self, bound: AnyBound) -> AnyBound:
        """A bound on these rows, whose slack falls as the square root of the rows unless it has a law of its own."""
        return replace(bound, slack_at=bound.slack_at or square_root_law(bound.slack, *map(len, self.indices)))


def _fitted_parts(evaluation: Evaluation, rivals: Sequence[Model]) -> Iterator[tuple[str, list[Model], Samples]]:
    """Whatever may have been fitted, with its name and the rows as they reach it."""
    yield "the model", [evaluation.model], evaluation.samples
    yield "the feature map", [evaluation.features], evaluation.samples
    if rivals:
        yield "a model in hypotheses", list(rivals), evaluation.representation


def copies_of_training_rows(models: list[Model], rows: Rows, role: str) -> Array:
    """Marks the rows that a model was fitted on. Raises if they are too many to be stray copies."""
    refuse_training_rows(models, rows, role)
    copies = copies_among(rows, *matches_training_rows(models, rows))
    if 2 * copies.sum() > len(rows):
        raise TrainingRowsError.of(int(copies.sum()), rows, role)
    return copies


def refuse_fitted_rows(evaluation: Evaluation, rivals: Sequence[Model] = ()) -> list[Array]:
    """Refuses samples that anything was fitted on. Returns, for each sample, the stray copies of training rows."""
    strays = [np.zeros(len(rows), dtype=bool) for rows in evaluation.samples.parts.values()]
    for role, models, samples in _fitted_parts(evaluation, rivals):
        for marks, rows in zip(strays, samples.parts.values(), strict=True):
            marks |= copies_of_training_rows(models, rows, role)
    return strays


def unseen_assumption(*parts: str) -> list[str]:
    """A record of the training rows can miss a leak, and shows no choice that was made on these rows."""
    return [f"these rows were not used to fit or choose {' or '.join(parts)}"] if parts else []


def counted_rows(units: Units, strays: Array, name: str) -> Array:
    index = units.one_row_each()
    index = index[~np.isin(units.numbers[index], units.numbers[strays])]
    if not len(index):
        raise ValueError(f"every group of {name} holds a training row; a bound holds only on held-out groups")
    return index


def held_out_readings(
    evaluation: Evaluation, *, rivals: Sequence[Model] = (), model_is_fixed: bool = True
) -> list[HeldOut]:
    """The ways in which the rows can be independent draws. A statement must hold under each.

    The first counts each unit once. No test can tell for certain whether equal rows are copies or draws of one common
    value, so where some were dropped as copies, and no groups were named, a second reading counts every row.
    ``model_is_fixed`` is False for a bound over a whole class, which the model may have been chosen from on these rows.
    """
    strays = refuse_fitted_rows(evaluation, rivals)
    units = evaluation.find_units()
    parts = list(evaluation.samples.parts.values())
    counted = tuple(counted_rows(own, marks, rows.name) for own, marks, rows in zip(units, strays, parts, strict=True))
    every_row = tuple(np.arange(len(rows)) for rows in parts)

    fitted = {
        "the model": model_is_fixed,
        "the features": evaluation.features is not None,
        "the models in the class": bool(rivals),
    }
    conditions = unseen_assumption(*(part for part, is_present in fitted.items() if is_present))
    if evaluation.representation.source.is_encoded:
        conditions += [_FIXED_ENCODING, *evaluation.representation.notes]
    if any(own.grouped for own in units):
        return [HeldOut(evaluation.take(*counted), counted, (_INDEPENDENT_GROUPS, *conditions))]
    as_given = HeldOut(evaluation, every_row, (INDEPENDENT_ROWS, *conditions))
    n_dropped = sum(map(len, every_row)) - sum(map(len, counted))
    if not n_dropped:
        return [as_given]
    assumptions = (f"{INDEPENDENT_ROWS}, but for {n_dropped} that repeat another row and are not counted", *conditions)
    return [HeldOut(evaluation.take(*counted), counted, assumptions), replace(as_given, assumptions=assumptions)]


def largest_bound(bounds: Iterable[AnyBound]) -> AnyBound:
    return max(bounds, key=lambda bound: (bound.value, bound.without_lambda))


def bound_on_held_out(
    evaluation: Evaluation,
    theorem: Callable[[HeldOut], AnyBound],
    *,
    rivals: Sequence[Model] = (),
    model_is_fixed: bool = True,
) -> AnyBound:
    """The largest of a theorem's bounds under the `held_out_readings`, which is true if any one of them is right."""
    readings = held_out_readings(evaluation, rivals=rivals, model_is_fixed=model_is_fixed)
    return largest_bound(reading.sized(theorem(reading)) for reading in readings)
