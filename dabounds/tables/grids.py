"""Finding the table in a grid of text cells: its header, and the rows that are not data."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dabounds.compute.arrays import Array
from dabounds.core.errors import Setting, WordedError
from dabounds.core.reading import counted
from dabounds.tables.cells import MISSING, NO_NUMBER, Cells
from dabounds.tables.dates import WrittenDates
from dabounds.tables.numbers import WrittenNumbers
from dabounds.tables.options import TableOptions, quoted
from dabounds.tables.strings import Strings, as_array, is_among, matches, tidied

LABEL_TITLES = ("label", "labels", "target", "class", "y", "y_true", "true_label", "ground_truth")
MOST_COLUMNS = 200_000
MOST_LINES_ABOVE = 15
_HEAD_ROWS = 40
_HEAD_COLUMNS = 100
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal|average|mean)\W*", re.IGNORECASE)
# Digits that can only have this decimal mark.
_SHOWS_MARK = (
    r"^\D{{0,4}}(0{mark}\d+|[\d{other}'’ ]*\d{mark}(\d\d?|\d{{4,}})|[\d{other}]+{other}\d{{3}}{mark}\d+)\D{{0,6}}$"
)


def tidy_title(title: object) -> str:
    return " ".join(unicodedata.normalize("NFC", "" if title is None else str(title)).replace("\ufeff", "").split())


@dataclass(frozen=True)
class Sheet:
    """A file's columns, not yet typed. Without a header they are titled 1, 2, and so on.

    ``decimal`` is the decimal mark that the file as a whole shows, and ``notes`` say what was passed over.
    """

    name: str
    titles: list[str]
    cells: list[Cells] = field(repr=False)
    has_header: bool = True
    decimal: str | None = "."
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.cells or not len(self.cells[0]):
            raise WordedError(f"{self.name} has no rows of data")
        check_width(len(self.cells), self.name)

    def __len__(self) -> int:
        return len(self.cells[0])


def check_width(n_columns: int, name: str) -> None:
    if n_columns > MOST_COLUMNS:
        raise WordedError(f"a table is limited to {MOST_COLUMNS:,} columns, but {name} has {n_columns:,}")


def _is_blank(cells: Strings) -> Array:
    return as_array(pc.or_(pc.ascii_is_space(cells), pc.equal(cells, "")).fill_null(True))


def _blank_rows(grid: list[Strings]) -> Array:
    rows = np.flatnonzero(_is_blank(grid[0]))
    for cells in grid[1:]:
        if not len(rows):
            break
        rows = rows[_is_blank(cells.take(rows))]
    return rows


def _without(grid: list[Strings], rows: Array) -> list[Strings]:
    if not len(rows):
        return grid
    kept = pa.array(np.delete(np.arange(len(grid[0])), rows))
    return [cells.take(kept) for cells in grid]


class _Head:
    """The first rows of a grid, with the cells that are filled, and those that are numbers or dates."""

    def __init__(self, grid: list[Strings], options: TableOptions) -> None:
        shown = grid if len(grid) <= _HEAD_COLUMNS else [*grid[: _HEAD_COLUMNS - 5], *grid[-5:]]
        self.flat = tidied(pa.concat_arrays([cells[:_HEAD_ROWS] for cells in shown]).fill_null(""))
        self.words = as_array(self.flat).reshape(len(shown), -1).T
        is_gap = is_among(self.flat, [*MISSING, *options.missing]) | matches(self.flat, NO_NUMBER)
        # Most cells are plain numbers or have no digit, and the patterns for the others take long to compile.
        is_measured = np.array(matches(self.flat, r"^-?\d+(\.\d+)?$"))
        if (is_unclear := ~is_measured & matches(self.flat, r"[\d０-９]")).any():
            unclear = self.flat.filter(is_unclear)
            is_measured[is_unclear] = WrittenNumbers.of(unclear).is_shaped | WrittenDates.of(unclear).is_shaped
        self.is_filled = ~is_gap.reshape(len(shown), -1).T
        self.is_measured = is_measured.reshape(len(shown), -1).T & self.is_filled
        self.is_word = self.is_filled & ~self.is_measured

    def measured_below(self, row: int) -> Array:
        """Marks the columns that hold mostly numbers or dates below the row."""
        return np.asarray(self.is_measured[row + 1 :].sum(axis=0) > self.is_word[row + 1 :].sum(axis=0))

    def is_complete(self, row: int) -> bool:
        """Whether the row could title every column, but for a saved index."""
        titles = self.words[row, 1:][self.is_filled[row + 1 :, 1:].any(axis=0)]
        return all(titles) and len(set(titles)) == len(titles)

    def _numbers_the_columns(self, row: int) -> bool:
        """A data frame without column names is saved under the header 0, 1, 2."""
        words = [word for word in self.words[row, : _HEAD_COLUMNS - 5] if word]
        is_counting = any(words == [str(start + place) for place in range(len(words))] for start in (0, 1))
        has_fractions = [all(re.search(r"[.,]", word) for word in below if word) for below in self.words[row + 1 :].T]
        return is_counting and (len(words) > 4 or (len(words) > 1 and any(has_fractions)))

    def holds_titles(self, row: int) -> bool:
        is_measured = self.measured_below(row)
        if (self.is_word[row] & is_measured).any() or self._numbers_the_columns(row):
            return True
        recurs = (self.words[row + 1 :] == self.words[row]).any(axis=0)
        if is_measured.any():
            return any(word.lower() in LABEL_TITLES for word in self.words[row, ~recurs])
        return not (recurs & self.is_filled[row]).any()

    def may_be_preamble(self, row: int) -> bool:
        """A title, a note such as "Rows, 40", or names for groups of columns."""
        n_numbers = self.is_measured[row].sum()
        is_note = self.is_filled[row].sum() <= 2 and not self.is_measured[row, 0]
        return not self.is_complete(row) and (is_note or not n_numbers)

    def first_row(self) -> int:
        """The row of the header, if only a preamble stands above it, or else 0."""
        for row in range(min(MOST_LINES_ABOVE + 1, len(self.words) - 1)):
            if self.is_complete(row) and self.holds_titles(row):
                # Rows under some of the same titles are an earlier table.
                top = set(self.words[0, self.is_filled[0]])
                return 0 if len(top) > 1 and top <= set(self.words[row]) else row
            if not self.may_be_preamble(row):
                break
        return 0

    def decimal_mark(self) -> str | None:
        patterns = {".": _SHOWS_MARK.format(mark=r"\.", other=","), ",": _SHOWS_MARK.format(mark=",", other=r"\.")}
        shown = [mark for mark, pattern in patterns.items() if matches(self.flat, pattern).any()]
        return shown[0] if len(shown) == 1 else None


def _repeated_headers(grid: list[Strings], titles: list[str], name: str) -> Array:
    """The rows that repeat the header, as where exports were joined. One with other columns is refused."""
    named = [title for title in titles if title]
    suspects = np.flatnonzero(is_among(grid[0 if titles[0] else -1], named))
    if not len(suspects) or len(named) < 2:
        return suspects[:0]
    rows = np.column_stack([as_array(tidied(cells.take(suspects).fill_null(""))) for cells in grid])
    is_header = np.array([len(set(row) & set(named)) >= max(2, len(named) / 2 + 0.5) for row in rows])
    if (differs := is_header & (rows != np.array(titles, dtype=object)).any(axis=1)).any():
        raise WordedError(
            f"data row {suspects[differs][0] + 1} of {name} is the header of a second table with other columns, "
            f"{quoted(', '.join(rows[differs][0]))}; give each table its own file"
        )
    return np.asarray(suspects[is_header])


def _refuse_totals(grid: list[Strings], name: str) -> None:
    for cells in grid[:3]:
        last = cells[-1].as_py() or ""
        if _TOTAL.fullmatch(last.strip()) and Counter(cells[-1000:].to_pylist())[last] == 1:
            raise WordedError(f"the last row of {name} is headed {quoted(last)}, and is no example; delete it")


def sheet_of_grid(
    grid: list[Strings], name: str, options: TableOptions, *, decimal: str | None, n_short_rows: int = 0
) -> Sheet:
    """``decimal`` is the mark to expect if the cells show none. The first ``n_short_rows`` lacked cells in the file."""
    grid = _without(grid, _blank_rows(grid)) if grid else grid
    if not grid or not len(grid[0]):
        raise WordedError(f"{name} has no rows of data")
    head = _Head(grid, options)
    first = 0 if options.header is False else head.first_row()
    if first < n_short_rows:
        above = "; if lines stand above the table, pass ", Setting("skip")
        raise WordedError(f"the first line of {name} does not have the same number of cells as the rest", *above)
    notes = [f"Passed over: {counted(first, 'line')} above the header of {name}."] * bool(first)
    has_header = head.holds_titles(first) if options.header is None else options.header
    if has_header and len(head.words) > first + 3 and head.is_word[first + 1].any():
        below = head.measured_below(first + 1)
        if below.sum() > 1 and (head.is_word[first + 1] & below).any() and not head.is_measured[first + 1, below].any():
            cell = quoted(head.words[first + 1, head.is_word[first + 1] & below][0])
            raise WordedError(
                f"the row under the header of {name} has words such as {cell} in place of numbers; delete it if it "
                "holds units, or if it is the real header pass ",
                Setting("skip", options.skip + first + 1),
            )

    titles = [tidy_title(cells[first].as_py()) if has_header else "" for cells in grid]
    grid = [cells[first + has_header :] for cells in grid]
    if has_header and len(repeats := _repeated_headers(grid, titles, name)):
        grid = _without(grid, repeats)
        notes.append(f"Passed over: {counted(len(repeats), 'row')} in which {name} repeats its header.")
    # An untitled, empty column comes from a stray separator, or from a sheet's margin.
    may_be_stray = [not title and (has_header or place == len(grid) - 1) for place, title in enumerate(titles)]
    kept = [place for place, cells in enumerate(grid) if not (may_be_stray[place] and _is_blank(cells).all())]
    titles = [titles[place] if has_header else str(place + 1) for place in kept]
    sheet = Sheet(
        name, titles, [grid[place] for place in kept], has_header, head.decimal_mark() or decimal, tuple(notes)
    )
    _refuse_totals(sheet.cells, name)
    return sheet
