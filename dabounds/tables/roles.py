"""What each column of two tables is for: a feature, the label, the model's own output, a group, or nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dabounds.compute.arrays import Array
from dabounds.core.errors import Setting, WordedError
from dabounds.core.labels import label_text
from dabounds.core.reading import ColumnRead
from dabounds.tables.cells import Words, as_strings, read_column
from dabounds.tables.columns import Column, Format, Table
from dabounds.tables.identifiers import with_identifiers
from dabounds.tables.labels import WrittenLabels, copies_of
from dabounds.tables.pairing import SAVED_INDEX, Pair
from dabounds.tables.scores import (
    OUTPUT_TITLE,
    PREDICTION_TITLE,
    as_saved_output,
    is_score_of,
    saved_predictions,
    saved_scores,
)
from dabounds.tables.strings import as_array, spread


class Roles:
    """Gives the columns of a pair their roles. ``set_aside`` says why each that is no feature is not."""

    def __init__(self, pair: Pair, set_aside: dict[str, str]) -> None:
        self.pair = pair
        self.set_aside = {
            title: "a saved index" for title in (*pair.source, *pair.target) if SAVED_INDEX.fullmatch(title)
        }
        self.set_aside |= set_aside
        self.categories = {pair.title(name, "text") for name in pair.origins[0].options.text}
        self.notes: list[str] = []
        self._read: dict[str, ColumnRead] = {}

    @property
    def unassigned(self) -> list[str]:
        return [title for title in self.pair.source if title not in self.set_aside]

    @property
    def columns_read(self) -> tuple[ColumnRead, ...]:
        reasons = dict.fromkeys(self.pair.target, "only in the target") | self.set_aside
        return tuple(
            self._read.get(title) or ColumnRead(self._shown(title), None, reasons[title])
            for title in dict.fromkeys([*self.pair.source, *self.pair.target])
        )

    def _shown(self, title: str) -> str:
        return title if self.pair.has_header else f"column {title}"

    def _source_columns(self, titles: Iterable[str]) -> dict[str, Column]:
        origin = self.pair.origins[0]
        self._require(titles, domain=0)
        return {
            title: read_column(self.pair.source[title], title, origin, is_category=title in self.categories)
            for title in titles
        }

    def _require(self, titles: Iterable[str], *, domain: int) -> None:
        files = self.pair.source, self.pair.target
        own = files[domain]
        other = files[1 - domain]
        if missing := [title for title in titles if title not in own]:
            extra = [title for title in own if title not in other and title not in self.set_aside]
            name = self.pair.origins[domain].name
            reference = self.pair.origins[1 - domain].name
            problem = f"{name} does not have the columns of {reference}: missing {missing[:20]}, extra {extra[:20]}"
            raise WordedError(problem, "; rename them, or pass ", Setting("drop", missing[:1]))

    def _tables(self, columns: dict[str, Column]) -> list[Table]:
        """The source's columns, and the target's in the same formats."""
        pair = self.pair
        self._require([title for title, column in columns.items() if column.kind != "identifier"], domain=1)
        any_cells = next(iter(pair.target.values()))
        source = {}
        target = {}
        for title, column in columns.items():
            cells = pair.target.get(title, any_cells)
            later = read_column(cells, title, pair.origins[1], column.format, is_category=title in self.categories)
            if column.kind is None:
                column = read_column(pair.source[title], title, pair.origins[0], later.format)
            source[self._shown(title)] = column
            target[self._shown(title)] = later
        return [
            Table(origin.name, own, len(next(iter(cells.values()))), pair.has_header)
            for origin, own, cells in zip(pair.origins, (source, target), (pair.source, pair.target), strict=True)
        ]

    def outputs(
        self, prediction: str | None, score: Sequence[str], ys: Array, known: Array
    ) -> tuple[tuple[Any, Any], Array]:
        """The model's output on each domain, and its label on each source row.

        Scores say more than labels, so they are used unless the saved labels disagree with them.
        """
        columns = self._source_columns(score)
        is_one_number = [column.kind for column in columns.values()] == ["number"]
        if prediction is not None and is_one_number and (len(np.unique(ys)) > 2 or "confidence" in score[0].lower()):
            self.notes.append(f"{score[0]} does not give a score for each label, so it is not used.")
            score = ()
        if score:
            scores, classes = saved_scores(self._tables(columns), ys, known)
            favoured = scores if classes is None else classes[scores.argmax(axis=1)]
        if prediction is not None:
            for domain in (0, 1):
                self._require([prediction], domain=domain)
            parts = zip((self.pair.source, self.pair.target), self.pair.origins, strict=True)
            source, target = (saved_predictions(cells[prediction], prediction, origin, ys) for cells, origin in parts)
            if not score or not np.array_equal(favoured, np.concatenate([source, target])):
                self.notes += [f"The scores favour other labels than {prediction}, so they are not used."] * bool(score)
                return (source, target), source
        return as_saved_output(scores, classes, len(ys)), favoured[: len(ys)]

    def take_prediction(self, ys: Array) -> str | None:
        """Among columns of scores, the one that is called a prediction and holds labels."""
        titles = self.unassigned
        for title in filter(PREDICTION_TITLE.fullmatch, titles if len(titles) > 1 else ()):
            written = WrittenLabels.of(self.pair.source[title], title, self.pair.origins[0])
            if set(written.words) <= set(map(label_text, np.unique(ys).tolist())):
                self.set_aside[title] = "the model's prediction"
                return title
        return None

    def all_as_scores(self) -> list[str]:
        """Every column that has no role yet, but for identifiers."""
        columns = with_identifiers(self._source_columns(self.unassigned))
        self.set_aside |= {title: column.note or "" for title, column in columns.items() if column.kind == "identifier"}
        titles = self.unassigned
        if not titles and "the model's prediction" not in self.set_aside.values():
            raise WordedError(f"{self.pair.origins[0].name} has no column of scores")
        self.set_aside |= dict.fromkeys(titles, "the model's score")
        return titles

    def features(self, ys: Array, predicted: Array | None) -> list[Table]:
        """The columns without a role. A copy of the label, or of the model's output, would give the answer away."""
        if predicted is not None:
            self.set_aside |= {
                title: "named like a model's output" for title in self.unassigned if OUTPUT_TITLE.search(title)
            }
        columns = with_identifiers(self._source_columns(self.unassigned), may_be_all=predicted is not None)
        reasons: dict[str, str] = {}
        if predicted is not None:
            reasons |= dict.fromkeys(copies_of(predicted, columns), "a copy of the model's output")
            scores = [title for title, column in columns.items() if is_score_of(predicted, column)]
            reasons |= dict.fromkeys(scores, "the model's score")
        reasons |= dict.fromkeys(copies_of(ys, columns), "a copy of the label")
        # They stay in the table as identifiers do, so that every result can say that they were left out.
        columns |= {
            title: replace(columns[title], format=Format("identifier"), note=why) for title, why in reasons.items()
        }
        tables = self._tables(columns)
        for title, column in zip(columns, tables[0].columns.values(), strict=True):
            if column.kind in ("identifier", None):
                self._read[title] = ColumnRead(
                    self._shown(title), None if title in reasons else column.kind, column.note or "empty"
                )
            else:
                self._read[title] = ColumnRead(self._shown(title), column.kind, note=column.note)
        return tables

    def cells(self, title: str, *, gap: str | None) -> tuple[Array | None, Array | None]:
        """Each file's cells in a column, as text. A gap is refused unless ``gap`` stands for it."""
        texts: list[Array | None] = []
        for columns, origin in zip((self.pair.source, self.pair.target), self.pair.origins, strict=True):
            found = Words.of(as_strings(columns[title]), origin.options) if title in columns else None
            if found is not None and gap is None and found.codes.min() < 0:
                raise origin.error(title, f"names no group in data row {found.codes.argmin() + 1}")
            texts.append(None if found is None else spread(as_array(found.words), found.codes, gap))
        return texts[0], texts[1]
