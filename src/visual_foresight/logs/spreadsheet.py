"""Columns of numbers from a CSV file, as programs, people and spreadsheets save them."""

import csv
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np

from visual_foresight.core.frames import Array
from visual_foresight.logs.findings import FlawError, flaws_of, require_at_most

MOST_BYTES, SAMPLED_LINES = 256 * 2**20, 200
DATA_ROWS = 4  # so many rows with numbers, one after the other, are no title
DELIMITERS = "\t;|, "  # a comma comes late, since beside any other it is a decimal mark
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class Spreadsheet:
    """Titles above the header and empty rows are skipped. With no header, columns count from 1."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with flaws_of(path, csv.Error):
            require_at_most(path, path.stat().st_size, MOST_BYTES, "bytes")
            text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
            self._lines = str(text or "").splitlines()
            sample = list(islice(filter(_has_contents, self._lines), SAMPLED_LINES))
            shares = {mark: sum(mark in line.strip(" ") for line in sample) for mark in DELIMITERS}
            self._delimiter = next((mark for mark, count in shares.items() if 2 * count > len(sample)), ",")
            rows = list(islice(self._rows(), SAMPLED_LINES))
        if not any(NUMBER.fullmatch(cell) for _, cells in rows for cell in cells):
            raise FlawError("unreadable", f"{path} has no rows of numbers.")
        header = _header_place([cells for _, cells in rows])
        unnamed = [str(place + 1) for place in range(len(rows[0][1]))]
        self._header_line, self._names = (0, unnamed) if header is None else rows[header]
        data = [cells for line, cells in rows if line > self._header_line]
        numeric = {place for cells in data for place, cell in enumerate(cells) if NUMBER.fullmatch(cell)}
        self.numeric = [name for place, name in enumerate(self._names) if name and place in numeric]

    def numbers(self, names: Sequence[str]) -> list[Array]:
        for name in names:
            if (count := self._names.count(name)) != 1:
                raise FlawError("unreadable", f"{self._path} has {count or 'no'} columns named {name}.")
        places, values = [self._names.index(name) for name in names], array("d")
        marks: dict[str, tuple[int, str]] = {}  # the first cell with each kind of decimal mark
        with flaws_of(self._path, csv.Error):
            for line, cells in self._rows():
                if line <= self._header_line or cells == self._names:
                    continue
                if beyond := next(filter(None, cells[len(self._names) :]), None):
                    raise self._refusal(line, beyond, "lies beyond the header's last column")
                for name, place in zip(names, places, strict=True):
                    if not NUMBER.fullmatch(cell := cells[place] if place < len(cells) else ""):
                        raise self._refusal(line, cell, f"is not a number. Correct it in the column {name}")
                    mark = "unsure" if MAY_BE_THOUSANDS.fullmatch(cell) else cell.strip("0123456789+-eE")
                    marks.setdefault(mark, (line, cell))
                    values.append(float(cell.replace(",", ".")))
        if "unsure" in marks and "," not in marks:
            raise self._refusal(*marks["unsure"], "may hold thousands or decimals. Write it without a comma")
        if "," in marks and "." in marks:
            raise self._refusal(*marks[","], "has a decimal comma, and other numbers have a point. Use only one")
        return list(np.array(values).reshape(-1, len(names)).T)

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        # `np.savetxt` writes the header as a comment.
        lines = (line.removeprefix("# ") if _has_contents(line) else "" for line in self._lines)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        for row in reader:
            if any(cells := [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in row]):
                yield reader.line_num, cells

    def _refusal(self, line: int, cell: str, problem: str) -> FlawError:
        return FlawError("unreadable", f"In line {line} of {self._path}, {cell[:40]!r} {problem}.")


def _has_contents(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("sep=")


def _header_place(rows: list[list[str]]) -> int | None:
    """The widest row of names above the numbers. Of two, it is the one with more names that differ, or the lower."""
    named = [_are_names(cells) for cells in rows]
    data = next((place for place in range(len(rows)) if not any(named[place : place + DATA_ROWS])), len(rows))
    above = [place for place in reversed(range(data)) if named[place]]
    return max(above, key=lambda place: len(set(rows[place]) - {""}), default=None)


def _are_names(cells: list[str]) -> bool:
    """Pandas numbers the columns that have no name."""
    numbers = list(filter(NUMBER.fullmatch, cells))
    is_count = numbers == list(map(str, range(len(numbers)))) and len(numbers) >= (3 if numbers == cells else 2)
    return not numbers or is_count
