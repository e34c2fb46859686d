"""A report's answer, in plain words."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from dabounds.core.losses import ZERO_ONE, CappedError, CostMatrix
from dabounds.core.quantity import confidence_text
from dabounds.core.reading import counted, listed
from dabounds.labelling.planning import plain_budget, plain_width
from dabounds.labelling.result import LabelledBound
from dabounds.report.findings import Findings
from dabounds.selection.columns import BrokenColumn

_NAMED_COLUMNS = 3
_USUAL_BUDGET = 200
# A column leads the report if this fraction of its rows is faulty, and it carries this much of the model's reliance.
_PLAINLY_BROKEN = 0.1
# A limit this near its estimate is not worth more labels.
_NEAR_ENOUGH = 0.02
_NEAR_IN_PROPORTION = 0.1
_WIDEST_AIM = 0.1
# A limit above this is printed as 100.0%.
_HIGHEST_LIMIT = 0.999


class Answer(NamedTuple):
    """Short paragraphs, of which all but the verdict may be empty."""

    verdict: str
    context: str
    data: str
    next_step: str


def title(findings: Findings) -> str:
    return "your model" if findings.name == "precomputed" else findings.name


def is_rate(findings: Findings) -> bool:
    return not isinstance(findings.loss, CappedError | CostMatrix)


def figure(findings: Findings, value: float) -> str:
    """A loss, as a percentage if it is a rate."""
    return f"{value:.1%}" if is_rate(findings) else f"{value:,.4g}" if value < 1e4 else f"{value:,.0f}"


def limit_figure(findings: Findings, value: float) -> str:
    """Rounded up, so that what is printed is still a bound."""
    value = min(value, findings.loss.maximum)
    if value <= 0:
        return figure(findings, 0)
    step = 1e-3 if is_rate(findings) else min(1.0, 10.0 ** (math.floor(math.log10(value)) - 3))
    return figure(findings, math.ceil(value / step - 1e-9) * step)


def _points(width: float) -> str:
    points = math.ceil(100 * width - 1e-9)
    return "1 point" if points <= 1 else f"{points} points"


def _plainly_broken(findings: Findings) -> list[BrokenColumn]:
    """The limit pays for every fault, but only those that matter lead the report."""
    broken = findings.label_free.broken_columns if findings.label_free else ()
    return [column for column in broken if min(column.fraction, column.reliance) >= _PLAINLY_BROKEN]


def _breakage(findings: Findings) -> str:
    broken = _plainly_broken(findings)
    if not broken:
        return ""
    columns = "a column" if len(broken) == 1 else f"{len(broken)} columns"
    faults = listed(list(map(str, broken)), _NAMED_COLUMNS)
    return f"The model relies on {columns} that {'looks' if len(broken) == 1 else 'look'} broken: {faults}."


def _proved_verdict(findings: Findings, bound: LabelledBound) -> str:
    place = "on the target" if bound.over == "domain" else "on these target rows"
    if bound.vacuous and not _is_measured(bound):
        return f"Not proved: {counted(bound.n_labels, 'label')} cannot rule out any {findings.loss.name} {place}."
    if _is_measured(bound):
        return f"Measured: the {findings.loss.name} {place} is {figure(findings, bound.value)}."
    return (
        f"Proved: the {findings.loss.name} {place} is at most {limit_figure(findings, bound.value)}, "
        f"with {confidence_text(bound.delta)} confidence."
    )


def _verdict(findings: Findings) -> str:
    if findings.labelled is not None:
        return f"{_proved_verdict(findings, findings.labelled)} {_breakage(findings)}".strip()
    if findings.limit is None:
        sentence = f"Unknown: nothing limits the {findings.loss.name} on the target without target labels."
    elif findings.limit.value > _HIGHEST_LIMIT:
        sentence = "Not proved: without target labels, no error up to 100% can be ruled out."
    else:
        limit = limit_figure(findings, findings.limit.value)
        sentence = f"Not proved: without target labels, expect an error of at most {limit} on the target."
    return f"{_breakage(findings)} {sentence}".strip()


def _is_measured(bound: LabelledBound) -> bool:
    return bound.width == 0 and bound.over == "rows"


def group_words(findings: Findings, bound: LabelledBound) -> str:
    """What is known of one value of ``by``."""
    labels = counted(bound.n_labels, "label")
    if _is_measured(bound):
        return f"{figure(findings, bound.value)}, from {labels}"
    if bound.vacuous:
        return f"no limit, from {labels}"
    return (
        f"at most {limit_figure(findings, bound.value)}, about {figure(findings, bound.estimate.value)}, from {labels}"
    )


def _groups_sentence(findings: Findings, groups: Mapping[Any, LabelledBound]) -> str:
    """The highest limit is mostly that of the smallest group, so groups are compared by their intervals."""
    worst = max(groups, key=lambda value: groups[value].estimate.lower)
    best = min(groups, key=lambda value: groups[value].estimate.upper)
    if groups[worst].estimate.lower <= groups[best].estimate.upper:
        return "No group is shown to fare worse than another."
    high, low = (figure(findings, groups[value].estimate.value) for value in (worst, best))
    return f"It is higher for {worst!r} ({high}) than for {best!r} ({low})."


def _new_labels_sentence(findings: Findings) -> str:
    names = listed(list(map(repr, findings.new_labels)), _NAMED_COLUMNS)
    share = sum(findings.new_labels.values())
    size = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
    return f"The source has no class {names}, which is the label of {size} of the labelled rows."


def _measured_context(findings: Findings, bound: LabelledBound) -> str:
    estimate = bound.estimate
    source = findings.source_error
    if _is_measured(bound) or (estimate.lower <= 0 and bound.vacuous):
        sentences = [f"On the source it is {figure(findings, source.value)}."]
    else:
        interval = f"{figure(findings, estimate.lower)} to {figure(findings, estimate.upper)}"
        sentences = [
            f"From {counted(bound.n_labels, 'labelled row')} it is about {figure(findings, estimate.value)} "
            f"({interval}), against {figure(findings, source.value)} on the source."
        ]
    if estimate.lower > source.upper:
        sentences.append("So the model is worse on the target.")
    if findings.new_labels:
        sentences.append(_new_labels_sentence(findings))
    if findings.loss == ZERO_ONE and findings.label_free and bound.refutes(findings.label_free.bound):
        sentences.append("The unlabelled rows did not show this harm, so the label-free assumption fails here.")
    if len(bound.by_group) > 1:
        sentences.append(_groups_sentence(findings, bound.by_group))
    return " ".join(sentences)


def _context(findings: Findings) -> str:
    if findings.labelled is not None:
        return _measured_context(findings, findings.labelled)
    source = figure(findings, findings.source_error.value)
    answer = findings.label_free
    if answer is None or findings.limit is None:
        return f"On the source it is {source}."
    likely = answer.likely_error
    usual_range = f"{likely.lower:.0%} to {likely.upper:.0%}"
    sentences = [f"It is likely about {likely.value:.0%} ({usual_range}), against {source} on the source."]
    if answer.may_have_seen_source:
        sentences.append("The model may have been fitted on the source's rows, and both figures allow for that.")
    if findings.limit.value <= _HIGHEST_LIMIT:
        sentences.append(f"The limit holds if {answer.assumption}. On other data, {answer.record}.")
    return " ".join(sentences)


def _differences(findings: Findings) -> str:
    comparison = findings.comparison
    if findings.compares_outputs:
        outcome = "It differs" if comparison.differ else "No difference was found"
        return f"With no features given, only the model's output was compared. {outcome} between the domains."
    if not comparison.differ:
        return "No difference was found between the source's rows and the target's."
    if not comparison.changes:
        return "The source's rows and the target's differ, though in no single column."
    named = "; ".join(f"{change.name!r} {change.summary}" for change in comparison.changes[:_NAMED_COLUMNS])
    if comparison.n_shifted == 1:
        return f"One column changed: {named}."
    most = ", most of all" if comparison.n_shifted > _NAMED_COLUMNS else ""
    return f"{comparison.n_shifted:,} columns changed{most}: {named}."


def _data(findings: Findings) -> str:
    return " ".join([_differences(findings), *findings.comparison.spellings[:_NAMED_COLUMNS]])


def command_for(findings: Findings, budget: int) -> str:
    return findings.labelling_command.replace("BUDGET", str(budget))


def _first_labels(findings: Findings) -> tuple[str, int]:
    budget = min(_USUAL_BUDGET, findings.rows["target"]["bound"], findings.target_units.count)
    by_group = ", and to get a limit for each group" * findings.asks_by_group
    if findings.limit is None or findings.likely_error is None:
        return f"label {budget} rows to get a proved limit{by_group}", budget
    width = plain_width(findings.likely_error.value, budget, delta=findings.delta)
    return f"label {budget} rows to prove it within about {_points(width)}{by_group}", budget


def _rounded_up(count: int) -> int:
    step = 10 ** max(0, len(str(count)) - 2)
    return int(math.ceil(count / step) * step)


def _more_labels(findings: Findings, bound: LabelledBound) -> tuple[str, int | None]:
    if bound.n_to_come:
        total = bound.n_labels + bound.n_skipped + bound.n_to_come
        return f"label the plan's last {counted(bound.n_to_come, 'row')} to tighten the limit", total
    near_enough = _NEAR_ENOUGH if is_rate(findings) else _NEAR_IN_PROPORTION * bound.estimate.value
    if _is_measured(bound) or (bound.width <= near_enough and not bound.vacuous):
        return "", None
    units = "groups" if findings.target_units.grouped and bound.over == "domain" else "rows"
    if findings.loss == ZERO_ONE:
        width = min(max(_NEAR_ENOUGH, math.floor(50 * bound.width) / 100), _WIDEST_AIM)
        n_rows = bound.n_rows if bound.over == "rows" else None
        needed = plain_budget(min(bound.estimate.value, 1 - width), width, n_rows=n_rows, delta=findings.delta)
        needed = _rounded_up(needed)
        gain = f"bring the limit within {_points(width)} of the estimate"
    else:
        needed = _rounded_up(4 * bound.n_labels)
        gain = "about halve the gap between the estimate and the limit"
    if needed <= bound.n_rows or bound.over == "rows":
        return f"label more {units}: about {min(needed, bound.n_rows):,} in all would {gain}", None
    return f"for a tighter limit, collect more target {units}: about {needed:,} with labels would {gain}", None


def next_step(findings: Findings) -> tuple[str, str | None]:
    """The advice, and the command that follows it."""
    advice, budget = _first_labels(findings) if findings.labelled is None else _more_labels(findings, findings.labelled)
    if broken := _plainly_broken(findings):
        mend = f"find out what happened to {broken[0].name!r}"
        advice = f"{mend}. If the data is right, {advice}" if advice else mend
    elif sum(findings.new_labels.values()) >= _PLAINLY_BROKEN:
        label = next(iter(findings.new_labels))
        advice = f"if {label!r} only means that a row has no label, empty those cells; if not, train the model on it"
        budget = None
    if not advice:
        if findings.labelled is not None and _is_measured(findings.labelled):
            return "Every row has its label.", None
        return f"More labels would change {'the overall limit ' * findings.asks_by_group}little.", None
    return (f"Next, {advice}.", None) if budget is None else (f"Next, {advice}:", command_for(findings, budget))


def answer(findings: Findings) -> Answer:
    advice, command = next_step(findings)
    return Answer(_verdict(findings), _context(findings), _data(findings), f"{advice} {command or ''}".strip())


def rows_in_words(rows: dict[str, dict[str, int]]) -> str:
    uses = (", ".join(f"{count:,} to {use}" for use, count in counts.items() if count) for counts in rows.values())
    return "; ".join(f"{domain} {text}" for domain, text in zip(rows, uses, strict=True))


def reading_lines(findings: Findings) -> list[str]:
    """What was read, and which rows the audit itself fitted the model on."""
    fitted = [f"{counts['fit']:,} {domain} rows" for domain, counts in findings.rows.items() if counts["fit"]]
    split = [f"The model was fitted on {' and '.join(fitted)}, and judged on the others."] if fitted else []
    return [*findings.reading.lines(), *split]
