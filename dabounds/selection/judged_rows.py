"""The rows on which a model is judged without target labels, and its answers there."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dabounds.compute.arrays import Array, Matrix
from dabounds.core.evaluation import Evaluation
from dabounds.core.held_out import copies_of_training_rows, counted_rows
from dabounds.core.models import Model
from dabounds.core.samples import Samples
from dabounds.shift.calibration import calibrated
from dabounds.tables.inputs import as_samples, without_group_column

_FEWEST_ROWS = 4
_MOST_ROWS = 4000


def counted_once(evaluations: list[Evaluation]) -> list[Evaluation]:
    """Evaluations of the same samples, on one row of each group or set of copies.

    The models may have seen the target's rows, but not the source's.
    """
    first = evaluations[0]
    strays = copies_of_training_rows(
        [evaluation.model for evaluation in evaluations], first.samples.source, "the model"
    )
    source_units, target_units = first.find_units()
    if source_units.are_single_rows and target_units.are_single_rows and not strays.any():
        return evaluations
    taken = first.take(counted_rows(source_units, strays, "Xs"), target_units.one_row_each())
    return [replace(taken, model=evaluation.model) for evaluation in evaluations]


def evaluation_for_estimates(
    model: Model, Xs: Any, ys: Any, Xt: Any, *, features: Any = None, groups: Any = None
) -> Evaluation:
    """From a public function's arguments."""
    return counted_once([Evaluation.of(model, as_samples(Xs, Xt), ys, features=features, groups=groups)])[0]


def lead_of_best(scores: Array) -> Array:
    """How far each row's greatest score lies above its second."""
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    return np.asarray(best - second)


@dataclass(frozen=True)
class Answers:
    """A model's labels, calibrated probabilities and margins of logits on the judged rows, the source's first.

    ``source_error`` and ``class_priors`` are those of the whole source sample.
    """

    codes: Array
    probabilities: Array
    margins: Array
    source_error: float
    class_priors: Array

    def own(self, by_label: Array) -> Array:
        """From a value for each row and label, that of the model's label."""
        return np.asarray(by_label[np.arange(len(self.codes)), self.codes])


@dataclass(frozen=True)
class JudgedRows:
    """At most a few thousand rows of each domain, in random order, as the panel sees them.

    ``source_index`` and ``target_index`` number them within ``samples``.
    """

    samples: Samples
    source_index: Array
    target_index: Array
    source: Matrix
    target: Matrix
    source_codes: Array
    n_labels: int

    @staticmethod
    def draw(evaluation: Evaluation, rng: np.random.Generator) -> JudgedRows:
        samples = without_group_column(evaluation.representation, evaluation.group_column)
        if min(samples.n, samples.m) < _FEWEST_ROWS:
            names = " and ".join(rows.name for rows in evaluation.samples.parts.values())
            raise ValueError(
                f"{names} need at least {_FEWEST_ROWS} independent rows each, but have {samples.n} and {samples.m}"
            )
        source_index = rng.permutation(samples.n)[:_MOST_ROWS]
        target_index = rng.permutation(samples.m)[:_MOST_ROWS]
        return JudgedRows(
            samples=samples,
            source_index=source_index,
            target_index=target_index,
            source=samples.source.matrix[source_index],
            target=samples.target.matrix[target_index],
            source_codes=evaluation.source_codes[source_index],
            n_labels=len(evaluation.classes),
        )

    @property
    def n(self) -> int:
        return len(self.source_index)

    @property
    def m(self) -> int:
        return len(self.target_index)

    @property
    def n_effective(self) -> float:
        """The size of one sample whose mean is as noisy as a difference between these two."""
        return 1 / (1 / self.n + 1 / self.m)

    @property
    def is_table(self) -> bool:
        return self.samples.source.is_table

    def answers(self, evaluation: Evaluation) -> Answers:
        n_all = self.samples.n
        index = np.append(self.source_index, n_all + self.target_index)
        if len(index) < n_all + self.samples.m:
            # A model that has not given its scores yet is run on the judged rows alone.
            logits = evaluation.take(self.source_index, self.target_index).logits
        else:
            logits = evaluation.logits[index]
        return Answers(
            codes=evaluation.predictions[index],
            probabilities=calibrated(logits, np.arange(self.n), self.source_codes),
            margins=lead_of_best(logits),
            source_error=float(np.mean(evaluation.predictions[:n_all] != evaluation.source_codes)),
            class_priors=np.bincount(evaluation.source_codes, minlength=self.n_labels) / n_all,
        )
