"""Everything that unlabelled rows say about the harm of a shift to one model, worked out once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dabounds.core.evaluation import Evaluation
from dabounds.selection.columns import BrokenColumn, ColumnFindings, examine_columns
from dabounds.selection.judged_rows import Answers, JudgedRows
from dabounds.selection.memorising import hidden_source_error
from dabounds.selection.panel import Panel
from dabounds.selection.signs import LikelyError, added_doubt, added_transport, with_usual_range


def estimate_error(answers: Answers, panel: Panel, n: int, transport: float) -> float:
    """The source error, plus the mean of the rises that the learners and the transport suggest."""
    doubt = added_doubt(panel.support(answers) + panel.jitter, n, answers.source_error)
    return answers.source_error + (doubt + transport) / 2


@dataclass(frozen=True)
class Harm:
    """The signs of harm, each as a fraction of the rows.

    Attributes
    ----------
    source_error : float
        The model's error on the source.
    hidden_source_error : float
        How far that may be understated, if the model seems to have been fitted on those rows.
    doubt : float
        How many more of the model's answers the panel doubts on the target than on the source.
    transport : float
        How far confidence optimal transport puts the target error above the source error.
    at_risk : float
        The target rows that are unlike any class, or whose answer hangs on a faulty cell.
    broken_columns : tuple of BrokenColumn
        The faulty columns that the model relies on, the most relied on first.
    likely_error : LikelyError
        The estimate of the target error.
    n_effective : float
        The size of one sample whose mean is as noisy as a difference between the two that were judged.
    on_scores : bool
        Whether only the model's scores could be examined, and not the rows behind them.
    """

    source_error: float
    hidden_source_error: float
    doubt: float
    transport: float
    at_risk: float
    broken_columns: tuple[BrokenColumn, ...]
    likely_error: LikelyError
    n_effective: float
    on_scores: bool

    @staticmethod
    def of(evaluation: Evaluation, rng: np.random.Generator) -> Harm:
        """The evaluation's rows must be independent."""
        judged = JudgedRows.draw(evaluation, rng)
        answers = judged.answers(evaluation)
        n = judged.n
        on_scores = evaluation.has_only_outputs
        if on_scores:
            findings = ColumnFindings(judged, (), np.zeros(judged.m, dtype=bool))
        else:
            findings = examine_columns(judged, answers, rng)
        panel = Panel.fit(findings.judged, rng)

        hidden = hidden_source_error(judged, answers, panel, rng)
        transport = added_transport(answers, n)
        likely = estimate_error(answers, panel, n, transport)
        at_risk = max(0.0, float(np.mean(findings.at_risk | panel.is_outlier[n:]) - np.mean(panel.is_outlier[:n])))
        return Harm(
            source_error=answers.source_error,
            hidden_source_error=hidden,
            doubt=added_doubt(panel.trust(answers), n, answers.source_error + hidden),
            transport=transport,
            at_risk=at_risk,
            broken_columns=findings.broken,
            likely_error=with_usual_range(
                likely + hidden, answers.source_error, n_effective=judged.n_effective, at_risk=at_risk
            ),
            n_effective=judged.n_effective,
            on_scores=on_scores,
        )
