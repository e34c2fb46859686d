"""What an audit finds of one fitted model, without any hypothesis class."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dabounds.bounds.label_free_bound import label_free_answer
from dabounds.compute.arrays import Array, to_numpy
from dabounds.compute.sets import without
from dabounds.core.checks import check_choice, check_fraction, check_range
from dabounds.core.evaluation import Evaluation
from dabounds.core.fitting import learns_from_target
from dabounds.core.losses import ZERO_ONE, Loss
from dabounds.core.models import Model
from dabounds.core.quantity import Quantity
from dabounds.core.rates import rate_over_units
from dabounds.core.units import Units
from dabounds.divergences.comparison import Comparison, compare_domains
from dabounds.labelling.pool import subgroups
from dabounds.labelling.result import LabelledBound
from dabounds.report.result import Report
from dabounds.report.rows import AuditRows
from dabounds.report.splitting import Part
from dabounds.report.theory import PendingTheory, TheoryPlan

if TYPE_CHECKING:
    from dabounds.hypotheses import HypothesisClass


def _named_groups(units: tuple[Units, ...]) -> list[Array | None] | None:
    return [own.numbers if own.grouped else None for own in units] if any(own.grouped for own in units) else None


def _source_loss(evaluation: Evaluation, delta: float) -> Quantity:
    units = evaluation.find_units()[0]
    if evaluation.loss == ZERO_ONE:
        return rate_over_units(evaluation.source_losses, units, delta)
    counted = units.one_row_each()
    mean = evaluation.loss.mean(evaluation.outputs[counted], evaluation.source_codes[counted])
    return Quantity(mean, 0, evaluation.loss.maximum, "estimate")


def _predicted_shares(evaluation: Evaluation) -> tuple[tuple[str, float, float], ...]:
    if evaluation.loss.is_numeric:
        return ()
    parts = np.split(evaluation.predictions, [evaluation.samples.n])
    source, target = (np.bincount(part, minlength=len(evaluation.classes)) / len(part) for part in parts)
    return tuple(zip(map(str, evaluation.classes.tolist()), source.tolist(), target.tolist(), strict=False))


@dataclass(frozen=True)
class Assessment:
    """The rows and the options of an audit, which may report on several models."""

    rows: AuditRows
    delta: float
    seed: int
    over: Any = "domain"
    by: Any = None
    joint_error: float | None = None

    def __post_init__(self) -> None:
        check_fraction(self.delta, "delta")
        check_choice(self.over, "over", ("domain", "rows"))
        if self.joint_error is not None:
            check_range(self.joint_error, "joint_error", 0, 2)
        if not (self.by is None or isinstance(self.by, str) or np.shape(self.by) == (self.rows.samples.m,)):
            raise ValueError(f"by must name a column, or give a value for each of the {self.rows.samples.m} rows of Xt")
        if isinstance(self.by, str):
            self._by_values(self.rows.every_row.target)

    @property
    def loss(self) -> Loss:
        return self.rows.loss

    def unseen_rows(self, model: Model, *, fitted_here: bool) -> Part:
        """A model that was fitted on the split has seen target rows only if it adapts, or as copies of the source's."""
        if not fitted_here:
            return self.rows.every_row
        held_out = self.rows.split.held_out
        if learns_from_target(model):
            return held_out
        return replace(held_out, target=without(self.rows.every_row.target, self.rows.copies_of_fitting_rows))

    def _by_values(self, target_rows: Array) -> Array | None:
        if self.by is None:
            return None
        values = self.rows.described.target.column(self.by, "by") if isinstance(self.by, str) else to_numpy(self.by)
        return values[target_rows]

    def _from_labels(self, whole: Evaluation, unseen: Part) -> LabelledBound | None:
        # A limit on the rows themselves needs only that their labels were not seen.
        target_rows = self.rows.every_row.target if self.over == "rows" else unseen.target
        places, labels = self.rows.labels_among(target_rows)
        if not len(labels):
            return None
        # These load Numba and scikit-learn's ensembles, which an audit without target labels may not need.
        from dabounds.labelling.given import bound_from_labels
        from dabounds.labelling.question import Question

        is_whole = len(target_rows) == whole.samples.m
        evaluation = whole if is_whole else whole.take(self.rows.every_row.source, target_rows)
        by = subgroups(self._by_values(target_rows), evaluation.samples.target)
        question = Question(evaluation, versus=None, over=self.over, by=by, delta=self.delta)
        return bound_from_labels(question, places, labels, self.seed)

    @cached_property
    def comparison(self) -> Comparison:
        """It does not depend on the model, so every row serves."""
        samples = self.rows.samples.under(self.rows.features)
        groups: Any = _named_groups(self.rows.units)
        if self.rows.features is None and self.rows.group_column is not None:
            groups = self.rows.group_column
        return compare_domains(samples.source, samples.target, groups=groups, delta=self.delta, rng=self.seed)

    def report(
        self,
        name: str,
        model: Model,
        *,
        fitted_here: bool,
        hypotheses: HypothesisClass | None = None,
        from_plan: LabelledBound | None = None,
    ) -> Report:
        """``from_plan`` is the limit that a labelling plan gave, which stands in for the target's own labels."""
        rows = self.rows
        whole = rows.evaluate(model)
        if from_plan is None and 0 < len(rows.labelled_rows) < rows.samples.m and not self.loss.is_numeric:
            # The guesses need every row's scores. Every part that is taken afterwards shares them.
            _ = whole.logits
        unseen = self.unseen_rows(model, fitted_here=fitted_here)
        evaluation = whole.take(unseen.source, unseen.target) if fitted_here else whole
        label_free = None
        plan = None
        if not self.loss.is_numeric:
            label_free = label_free_answer(replace(evaluation, loss=ZERO_ONE), delta=self.delta, rng=self.seed)
            usable = rows.split.held_out if fitted_here else rows.every_row
            plan = TheoryPlan(rows, model, usable, hypotheses, self.joint_error, self.delta, self.seed)
        proved = from_plan or self._from_labels(whole, unseen)
        counts = {
            "source": {"fit": rows.samples.n - len(unseen.source), "bound": len(unseen.source), "measure": 0},
            "target": {
                "fit": rows.samples.m - len(unseen.target),
                "bound": len(unseen.target),
                "measure": 0 if proved is None else proved.n_labels,
            },
        }
        return Report(
            name=name,
            date=datetime.date.today(),
            reading=rows.reading,
            loss=evaluation.loss,
            source_error=_source_loss(evaluation, self.delta),
            labelled=proved,
            label_free=label_free,
            comparison=self.comparison,
            predicted_shares=_predicted_shares(evaluation),
            rows=counts,
            target_units=rows.units[1],
            new_labels={} if self.loss.is_numeric else rows.new_labels,
            asks_by_group=self.by is not None,
            compares_outputs=whole.has_only_outputs,
            delta=self.delta,
            model=model,
            pending_theory=PendingTheory(plan),
        )
