"""The limit from labels that the user already has. They are read as if a plan had drawn them uniformly."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from dabounds.compute.arrays import Array
from dabounds.compute.sets import without
from dabounds.core.checks import Seed
from dabounds.labelling.measure import Moments
from dabounds.labelling.pool import Pool, pool_of_domain, pool_of_rows
from dabounds.labelling.question import Question
from dabounds.labelling.randomness import check_random_draw, traits_of
from dabounds.labelling.result import LabelledBound
from dabounds.labelling.sampling import BatchSampling, PoolSampling, Sampling
from dabounds.labelling.statement import labelled_bound
from dabounds.labelling.survey import Record, Survey

RANDOM_DRAW = "the labelled rows were drawn at random"
# A limit on the domain shows its guesses more of the target's rows this many times.
_ROUNDS = 4


def _in_batches(labelled: Array, others: Array) -> tuple[Sampling, Array, Array]:
    """One labelled row at the head of each batch. Returns the pool's rows, and the places of the labelled ones."""
    sampling = BatchSampling(BatchSampling.rows_used(len(labelled) + len(others), len(labelled)), len(labelled))
    drawn = sampling.edges[:-1]
    rows = np.empty(sampling.n_rows, dtype=int)
    rows[drawn] = labelled
    rows[without(np.arange(sampling.n_rows), drawn)] = others[: sampling.n_rows - len(labelled)]
    return sampling, rows, drawn


def _arranged(
    question: Question, pool: Pool, is_labelled: Array, rng: np.random.Generator
) -> tuple[Sampling, Array, Array]:
    rows = rng.permutation(pool.rows)
    if question.over == "domain":
        return _in_batches(rows[is_labelled[rows]], rows[~is_labelled[rows]])
    drawn = rng.permutation(np.flatnonzero(is_labelled[rows]))
    return PoolSampling(len(rows), len(drawn), len(rows)), rows, drawn


def _group_means(question: Question, drawn_rows: Array, truths: Array) -> Moments | None:
    """The mean over the labelled rows of each drawn row's group, if the user named groups and any has several."""
    units = question.evaluation.find_units()[-1]
    rows = np.flatnonzero(~np.isnan(truths) & np.isin(units.numbers, units.numbers[drawn_rows]))
    if not units.grouped or len(rows) == len(drawn_rows):
        return None
    observed = question.measure(Pool(rows, len(rows))).observed(np.arange(len(rows)), truths[rows])
    groups = units.numbers[drawn_rows]
    sizes = np.bincount(units.numbers[rows])[groups]
    return Moments(*(np.bincount(units.numbers[rows], moment)[groups] / sizes for moment in observed))


def bound_from_labels(question: Question, labelled_rows: Array, labels: Array, rng: Seed) -> LabelledBound:
    evaluation = question.evaluation
    target = evaluation.samples.target
    truths = np.full(len(target), np.nan)
    truths[labelled_rows] = question.truths(labels, "y_target")
    is_labelled = ~np.isnan(truths)

    # From here on, everything up to the bets depends on which rows have a label, and not on what it is.
    generator = np.random.default_rng(question.seed(rng, is_labelled))
    if question.over == "domain":
        pool = pool_of_domain(evaluation, question.models, is_labelled, generator)
    else:
        pool = pool_of_rows(question.models, target, is_labelled)
    is_counted = is_labelled[pool.rows]
    if not is_counted.any():
        raise ValueError(
            f"none of the {len(labels)} labelled rows of {target.name} can be counted: {'; '.join(pool.notes)}"
        )
    assumptions: tuple[str, ...] = ()
    if not is_counted.all():
        known = truths[pool.rows[is_counted]]
        order = check_random_draw(
            traits_of(evaluation, pool.rows), pool.rows, is_counted, known, evaluation.source_codes, target.name
        )
        assumptions = (RANDOM_DRAW, *order)

    sampling, rows, drawn = _arranged(question, pool, is_labelled, generator)
    survey = Survey(question, replace(pool, rows=rows), sampling, min(_ROUNDS, len(drawn)), 1 - generator.random())
    candidates = (sampling.candidates(*edges) for edges in pairwise(survey.round_edges))
    record = Record(drawn, truths[rows[drawn]], [np.ones(part.stop - part.start) for part in candidates])
    if question.over == "domain" and is_counted.all() and survey.measure.gains_from_guesses:
        record = replace(record, group_means=_group_means(question, rows[drawn], truths))
    return labelled_bound(survey, record, is_planned=False, assumptions=assumptions)
