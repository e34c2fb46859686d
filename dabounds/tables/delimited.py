"""Delimited text as a grid of cells. A line that does not fit the table is refused, and never dropped."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyarrow import csv

from dabounds.core.errors import WordedError
from dabounds.tables.grids import MOST_LINES_ABOVE, Sheet, check_width, sheet_of_grid
from dabounds.tables.options import TableOptions, quoted
from dabounds.tables.strings import Strings, matches

# In order of preference, since a comma also occurs within numbers.
_SEPARATORS = ("\t", ";", "|", ",")
_QUOTED_CELL = re.compile(r'(?<![^\n,;\t| ])"[^"]*(?:""[^"]*)*"')
_HEAD = re.compile(r"(?:.*\n?){0,100}")
_BLOCK_BYTES = 1 << 30


@dataclass(frozen=True)
class _Layout:
    """``counts`` holds the number of cells in each of the first filled lines, and ``width`` the commonest."""

    separator: str
    counts: list[int]

    @cached_property
    def width(self) -> int:
        tally = Counter(self.counts[-50:])
        return max(tally, key=lambda count: (tally[count], count == self.counts[0], count))

    @property
    def fit(self) -> float:
        return self.counts.count(self.width) / len(self.counts) if self.width > 1 else 0


def _head_of(text: str) -> str:
    return _HEAD.match(text).group()  # type: ignore[union-attr]


def _layout(text: str) -> _Layout:
    head = _head_of(text)
    head = _QUOTED_CELL.sub("q", head) if '"' in head else head
    lines = [line for line in head.split("\n") if line.strip()]
    layouts = [_Layout(separator, [line.count(separator) + 1 for line in lines]) for separator in _SEPARATORS]
    best = max(layouts, key=lambda layout: layout.fit)
    if best.fit:
        return best
    spaced = _Layout(" ", [len(line.split()) for line in lines])
    return spaced if spaced.fit >= 0.9 else layouts[-1]


def _uncommented(text: str) -> str:
    """Without the lines "# ..." at the top. The last may be the header, as NumPy writes it."""
    comments = re.match(r"(# .*\n)*", text)
    if not comments or not comments[1] or not text[comments.end() :].strip():
        return text
    body = text[comments.end() :]
    layout = _layout(body)
    titles = comments[1][2:].split(None if layout.separator == " " else layout.separator)
    is_header = len(titles) == layout.width and re.match(r"\s*[-+.\d]", body)
    return comments[1][2:] + body if is_header else body


def _evened(text: str, layout: _Layout) -> tuple[str, int]:
    """The text with its first lines as wide as the table, and how many of them were too short to be its rows."""
    n_uneven = layout.counts.index(layout.width)
    if not 0 < n_uneven <= MOST_LINES_ABOVE:
        return text, 0
    *lines, rest = re.split(r"\n\s*\n|\n", text, maxsplit=n_uneven)
    separator = layout.separator
    rows_end_in_separator = all(line.endswith(separator) for line in _head_of(rest).split("\n") if line.strip())
    n_short = n_uneven
    for place, count in enumerate(layout.counts[:n_uneven]):
        line = lines[place]
        lines[place] = (
            line + separator * (layout.width - count) if count < layout.width else line.removesuffix(separator)
        )
        # A stray separator after the header alone, or after every other line, leaves the header whole.
        if place == n_uneven - 1 and (count > layout.width or (count == layout.width - 1 and rows_end_in_separator)):
            n_short -= 1
    return "\n".join([*lines, rest]), n_short


def _parse(text: str, layout: _Layout, name: str, null_values: Sequence[str], original: str) -> list[Strings]:
    misfits = []

    def on_misfit(row: Any) -> str:
        if not row.text.strip(f"{layout.separator} \t\x1a"):
            return "skip"
        misfits.append(row)
        return "error"

    names = [str(place) for place in range(layout.width)]
    try:
        table = csv.read_csv(
            pa.BufferReader(text.encode()),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK_BYTES),
            csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=on_misfit),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=null_values,
                strings_can_be_null=True,
            ),
        )
        return [cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in table.columns]
    except pa.ArrowException as error:
        if not misfits:
            raise WordedError(f"{name} is not a table of delimited text: {str(error)[:200]}") from None
    start = misfits[0].text.split("\n")[0]
    position = f"\n{original}\n".find(f"\n{start}\n")
    where = "a line" if position < 0 else f"line {original.count(chr(10), 0, position) + 1}"
    raise WordedError(
        f"the rows of {name} do not all have the same number of cells: {where} has {misfits[0].actual_columns} where "
        f"others have {layout.width}, and reads {quoted(start)}"
    )


def _refuse_open_quotes(grid: list[Strings], separator: str, name: str) -> None:
    """A quote that is never closed would turn the rows after it into one cell."""
    for cells in grid:
        for cell in cells.filter(matches(cells, r"\n"))[:1000].to_pylist():
            first, *lines = cell.rstrip("\n").split("\n")
            is_row = [line.count(separator) == len(grid) - 1 for line in lines[:-1] or lines]
            if is_row and all(is_row) and (len(grid) > 2 or len(is_row) > 4) and f"{separator} " not in cell:
                raise WordedError(f"a quote in {name} is not closed, so the rows after {quoted(first)} are in one cell")


def read_delimited(text: str, name: str, options: TableOptions, null_values: Sequence[str]) -> Sheet:
    """The table in a text whose cells are separated by commas, semicolons, tabs, bars or spaces."""
    original = text
    text = (
        text.split("\n", options.skip)[-1] if text.count("\n", 0, None if options.skip else 0) >= options.skip else ""
    )
    # Excel's first line names the separator, which is found anyway.
    text = _uncommented(
        re.sub(r"\A(sep=.\n)?(\s*\n)?", "", text, count=1) if text[:4] == "sep=" or text[:1].isspace() else text
    )
    if not text or text.isspace():
        raise WordedError(f"{name} has no rows of data")
    layout = _layout(text)
    check_width(layout.width, name)
    if layout.separator == " ":
        text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
    elif f'{layout.separator} "' in _head_of(text):
        text = text.replace(f'{layout.separator} "', f'{layout.separator}"')
    text, n_short_rows = _evened(text, layout)
    grid = _parse(text, layout, name, null_values, original)
    if '"' in text and text.count("\n") > len(grid[0]):
        _refuse_open_quotes(grid, layout.separator, name)
    decimal = "." if layout.separator in ", " else None
    return sheet_of_grid(grid, name, options, decimal=decimal, n_short_rows=n_short_rows)
