"""One way to call every kind of model: scikit-learn, torch, a callable, or "precomputed"."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse

from dabounds.compute.arrays import Array, Matrix, dense, stack_rows, to_numpy
from dabounds.core.containers import column_names, has_only_numbers, is_frame, match_columns, select_columns
from dabounds.core.inputs import Rows, as_matrix
from dabounds.core.labels import as_labels, named_label, titled_classes
from dabounds.core.modules import feature_output, main_output, run_module

Domain: TypeAlias = Literal["source", "target"]
Model: TypeAlias = Any
_DENSE_ENTRIES = 1 << 22
_SCORING_METHODS = ("decision_function", "predict_proba")
_PROBABILITY_TITLE = re.compile(r"prob|^p($|[\W_])", re.IGNORECASE)


class NoScoresError(ValueError):
    """Scores were asked of a model that gives labels alone."""


@dataclass(frozen=True)
class Output:
    """Labels, or a matrix of scores whose columns stand for ``classes`` where the model names them."""

    values: Array
    classes: Array | None = None

    @property
    def is_scores(self) -> bool:
        return self.values.ndim == 2


def is_torch_module(model: Model) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def owner(model: Model) -> Any:
    """The object behind a bound method such as ``model.transform``, or else the model itself."""
    return getattr(model, "__self__", model)


def last_step(model: Model) -> Any:
    return last_step(model.steps[-1][1]) if hasattr(model, "steps") and hasattr(model, "named_steps") else model


def _call_on_arrays(function: Any, matrix: Matrix) -> Any:
    """Sparse rows are made dense a block at a time."""
    step = max(1, _DENSE_ENTRIES // matrix.shape[1])
    if not sparse.issparse(matrix) or matrix.shape[0] <= step:
        return function(to_numpy(matrix))
    parts = (function(to_numpy(matrix[start : start + step])) for start in range(0, matrix.shape[0], step))
    # Copies, since a view would keep its whole block alive.
    return stack_rows(*(part if sparse.issparse(part) else to_numpy(part).copy() for part in parts))


def _is_booster(model: Model) -> bool:
    """Whether this is a model of LightGBM's own interface."""
    return hasattr(model, "feature_name") and hasattr(model, "dump_model")


def _in_fitted_order(estimator: Any, rows: Rows) -> Any:
    """The rows, with a data frame's columns in the order that the estimator was fitted on."""
    titles = column_names(rows.given)
    if titles is None:
        return rows.for_estimators
    fitted = estimator.feature_name() if _is_booster(estimator) else getattr(estimator, "feature_names_in_", None)
    if fitted is None or list(fitted) == [f"Column_{place}" for place in range(len(fitted))]:
        # scikit-learn warns of names where it was fitted on an array, as LightGBM's default names show it was.
        took_array = hasattr(estimator, "n_features_in_") and isinstance(titles[0], str)
        return rows.numbers if took_array and has_only_numbers(rows.given) else rows.given
    # LightGBM keeps each name as text, with an underscore for a space.
    spelled = {str(title).replace(" ", "_"): title for title in titles} | {title: title for title in titles}
    names = [spelled.get(name, name) for name in fitted]
    if len(set(titles)) == len(titles) and set(names) < set(titles):
        # The other columns, such as an identifier or a group, are not for the model.
        return select_columns(rows.given, names)
    return match_columns(rows.given, names, rows.name, "the model's training data")


def _call_function(function: Any, rows: Rows) -> Any:
    try:
        return function(rows.given)
    except Exception as error:
        # A function written for arrays serves every container of numbers.
        if isinstance(rows.given, np.ndarray) and rows.given.ndim > 1:
            raise
        try:
            numbers = rows.numbers
        except ValueError:
            raise error from None
        return _call_on_arrays(function, numbers)


def call(function: Any, rows: Rows, domain: Domain) -> Any:
    """Apply a torch module, an estimator's method or a plain function to the user's own rows.

    The package's models set ``takes_rows``, and get the `Rows` with their encoding.
    """
    if is_torch_module(function):
        return run_module(function, rows)
    estimator = owner(function)
    options = {"domain": domain} if getattr(last_step(estimator), "takes_domain", False) else {}
    if getattr(estimator, "takes_rows", False):
        return function(rows, **options)
    if options and last_step(estimator) is not estimator:
        # A pipeline does not pass keywords on to its last step.
        if len(estimator) > 1:
            return getattr(estimator[-1], function.__name__)(call(estimator[:-1].transform, rows, domain), **options)
        return call(getattr(estimator[-1], function.__name__), rows, domain)
    if hasattr(estimator, "fit") or _is_booster(estimator):
        return function(_in_fitted_order(estimator, rows), **options)
    return _call_function(function, rows)


def _as_scores(raw: Any, name: str) -> Array:
    """A single column is the score of the second label against the first."""
    scores = dense(as_matrix(raw, name))
    return np.hstack([-scores, scores]) / 2 if scores.shape[1] == 1 else scores


def _from_records(records: list[Any], known: Array) -> Output:
    """A Hugging Face pipeline gives each row a record with a label and a score, or a list of them."""
    by_row = [[record] if isinstance(record, Mapping) else record for record in records]
    titles = sorted({record["label"] for row in by_row for record in row})
    # Labels that were given no names are LABEL_0, LABEL_1 and so on.
    are_numbered = known.dtype.kind != "U" and all(re.fullmatch(r"LABEL_\d+", str(title)) for title in titles)
    labels = np.array([int(title.removeprefix("LABEL_")) for title in titles] if are_numbered else titles)
    if (spelled := titled_classes(labels.tolist(), known, "the model's output")) is not None:
        labels = spelled
    if all(len(row) == len(titles) > 1 for row in by_row):
        ordered = (sorted(row, key=lambda record: record["label"]) for row in by_row)
        return Output(np.array([[record["score"] for record in row] for row in ordered]), labels)
    return Output(labels[[titles.index(row[0]["label"]) for row in by_row]])


def _are_records(raw: Any) -> bool:
    first = raw[0] if isinstance(raw, list) and raw else None
    first = first[0] if isinstance(first, list) and first else first
    return isinstance(first, Mapping) and "label" in first


def _titled_scores(frame: Any, name: str, known: Array) -> Output | None:
    """Scores whose columns are matched to the labels by their titles, if those say anything."""
    titles = column_names(frame) or []
    if len(titles) > 1:
        scores = _as_scores(frame, name)
        return Output(scores, titled_classes(titles, known, name, scores))
    if len(known) != 2 or not isinstance(titles[0], str) or to_numpy(frame).dtype.kind != "f":
        return None
    place = named_label(titles[0], known)
    if place is None and not _PROBABILITY_TITLE.search(titles[0]):
        return None
    values = dense(as_matrix(frame, name))
    if values.min() >= 0 and values.max() > 1:
        raise ValueError(f"the column {titles[0]!r} of {name} must hold probabilities from 0 to 1, or logits")
    scores = np.hstack([1 - values, values]) if values.min() >= 0 else _as_scores(values, name)
    return Output(scores, known[::-1] if place == 0 else known)


def _interpret(raw: Array, name: str, known: Array) -> Output:
    if raw.ndim == 2 and raw.shape[1] > 1:
        return Output(_as_scores(raw, name))
    values = as_labels(raw, name, len(raw))
    if values.dtype.kind != "f" or (values == np.round(values)).all() or np.isin(values, known).all():
        return Output(values)
    if values.min() >= 0 and values.max() <= 1:
        raise ValueError(
            f"{name} is one column of numbers between 0 and 1, which could be probabilities or logits; "
            "give labels, or one column of scores for each label"
        )
    return Output(_as_scores(values, name))


def check_model(model: Model) -> None:
    if isinstance(model, str) and model != "precomputed":
        raise ValueError(f"the only text that serves as a model is 'precomputed', got {model!r}")
    if isinstance(model, type) or not (isinstance(model, str) or hasattr(model, "predict") or callable(model)):
        raise ValueError(
            f"model must be a fitted classifier, a torch module, a callable or 'precomputed', got {model!r:.60}"
        )


def _raw_output(model: Model, rows: Rows, domain: Domain, methods: tuple[str, ...] = ("predict",)) -> Any:
    """What the model returns, by the first of ``methods`` that it has."""
    check_model(model)
    if isinstance(model, str):
        return rows.given if is_frame(rows.given) or rows.is_encoded else rows.matrix
    if hasattr(model, "predict") and not is_torch_module(model):
        model = next(getattr(model, method) for method in methods if hasattr(model, method))
    return call(model, rows, domain)


def _output_name(model: Model, rows: Rows) -> str:
    return rows.name if isinstance(model, str) else f"the model's output on {rows.name}"


def _read_output(raw: Any, model: Model, name: str, known: Array, *, are_scores: bool) -> Output:
    if _are_records(raw):
        return _from_records(raw, known)
    if is_frame(raw) and (titled := _titled_scores(raw, name, known)) is not None:
        return titled
    values = to_numpy(main_output(raw, len(known)))
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} must hold a label or a row of scores for each row, got shape {values.shape}")
    if _is_booster(booster := owner(model)) and values.ndim == 1:
        objective = booster.dump_model(num_iteration=1).get("objective", "")
        if objective.startswith(("binary", "cross_entropy")):
            return Output(np.column_stack([1 - values, values]))
    return Output(_as_scores(values, name)) if are_scores else _interpret(values, name, known)


def has_scoring_method(model: Model) -> bool:
    """Whether the model may give scores by another call than the one that gives its labels."""
    return any(hasattr(model, method) for method in _SCORING_METHODS)


def evaluate(model: Model, rows: Rows, domain: Domain, known: Array, *, scores: bool = False) -> Output:
    """A model's labels or scores on the rows. With ``scores``, a method that gives scores is preferred."""
    name = _output_name(model, rows)
    raw = _raw_output(model, rows, domain, (*_SCORING_METHODS, "predict") if scores else ("predict",))
    classes = getattr(owner(model), "classes_", None)
    if classes is not None:
        classes = as_labels(classes, "the model's classes_", len(classes))
    are_scores = scores and hasattr(model, "decision_function")
    output = _read_output(raw, model, name, known if classes is None else classes, are_scores=are_scores)

    if len(output.values) != len(rows):
        raise ValueError(
            f"{name} must hold a label or a row of scores for each of {len(rows)} rows, got {output.values.shape}"
        )
    if output.is_scores and classes is not None and len(classes) != output.values.shape[1]:
        raise ValueError(f"{name} has {output.values.shape[1]} columns, but the model has {len(classes)} classes")
    return output if output.classes is not None else Output(output.values, classes)


def is_regression(model: Model, source: Rows, labels: Array) -> bool:
    """Whether the model estimates numbers, though the labels may be as few as the grades of a rating."""
    if labels.dtype.kind not in "fiu" or len(np.unique(labels)) <= 2:
        return False
    if isinstance(model, str):
        if source.is_encoded or source.shape[1] != 1:
            return False
        answers = dense(source.matrix)
        return bool((answers % 1).any() and not np.isin(answers, labels).all())
    return hasattr(model, "__sklearn_tags__") and model.__sklearn_tags__().estimator_type == "regressor"


def real_values(model: Model, rows: Rows, domain: Domain) -> Array:
    """A regression model's number for each row."""
    name = _output_name(model, rows)
    values = dense(as_matrix(main_output(_raw_output(model, rows, domain), 1), name))
    if values.shape != (len(rows), 1):
        raise ValueError(f"{name} must hold one number for each of {len(rows)} rows, got shape {values.shape}")
    return values[:, 0]


def represent(features: Any, rows: Rows, domain: Domain) -> Rows:
    """The rows under a feature map: a fitted transformer, a torch module or a function."""
    function = features.transform if hasattr(features, "transform") and not is_torch_module(features) else features
    if not callable(function):
        raise ValueError("features must be a function, a fitted transformer, or a pair of arrays (source, target)")
    return Rows(feature_output(call(function, rows, domain)), f"features({rows.name})")
