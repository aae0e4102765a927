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
FLAGS = {"false": "0", "true": "1"}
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
        if not rows:
            raise FlawError("unreadable", f"{path} has no rows of numbers.")
        header = _header_place([cells for _, cells in rows])
        unnamed = [str(place + 1) for place in range(len(rows[0][1]))]
        self._header_line, self._names = (0, unnamed) if header is None else rows[header]
        data = [cells for line, cells in rows if line > self._header_line]
        numeric = {place for cells in data for place, cell in enumerate(cells) if _numbers_in(cell)}
        self.columns = {name: place in numeric for place, name in enumerate(self._names) if name}  # true for numbers

    def numbers(self, names: Sequence[str]) -> list[Array]:
        for name in names:
            if (count := self._names.count(name)) != 1:
                raise FlawError("unreadable", f"{self._path} has {count or 'no'} columns named {name}.")
        places, values = [self._names.index(name) for name in names], [array("d") for _ in names]
        widths: dict[int, int] = {}
        marks: dict[str, tuple[int, str]] = {}  # the first cell with each kind of decimal mark
        with flaws_of(self._path, csv.Error):
            for line, cells in self._rows():
                if line <= self._header_line or cells == self._names:
                    continue
                if beyond := next(filter(None, cells[len(self._names) :]), None):
                    raise self._refusal(line, beyond, "lies beyond the header's last column")
                for name, place, column in zip(names, places, values, strict=True):
                    if not (parts := _numbers_in(cell := cells[place] if place < len(cells) else "")):
                        raise self._refusal(line, cell, f"is not a number. Correct it in the column {name}")
                    if len(parts) != widths.setdefault(place, len(parts)):
                        raise self._refusal(line, cell, f"does not hold {widths[place]} numbers, as those above do")
                    for part in parts:
                        mark = "unsure" if MAY_BE_THOUSANDS.fullmatch(part) else part.strip("0123456789+-eE")
                        marks.setdefault(mark, (line, part))
                        column.append(float(part.replace(",", ".")))
        if not widths:
            raise FlawError("unreadable", f"{self._path} has no rows of numbers.")
        if "unsure" in marks and "," not in marks:
            raise self._refusal(*marks["unsure"], "may hold thousands or decimals. Write it without a comma")
        if "," in marks and "." in marks:
            raise self._refusal(*marks[","], "has a decimal comma, and other numbers have a point. Use only one")
        columns = zip(places, values, strict=True)
        return [np.array(column).reshape(-1, widths[place]) for place, column in columns]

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


def _numbers_in(cell: str) -> list[str]:
    """One number, a flag, or a list as Python and NumPy print it. It is empty for anything else."""
    is_list = cell.startswith("[") and cell.endswith("]")
    parts = cell[1:-1].replace(",", " ").split() if is_list else [FLAGS.get(cell.lower(), cell)]
    return parts if all(map(NUMBER.fullmatch, parts)) else []


def _header_place(rows: list[list[str]]) -> int | None:
    """The widest row of names above the numbers. Of two, it is the one with more names that differ, or the lower."""
    named = [_are_names(cells) for cells in rows]
    data = next((place for place in range(len(rows)) if not any(named[place : place + DATA_ROWS])), len(rows))
    above = [place for place in reversed(range(data)) if named[place]]
    return max(above, key=lambda place: len(set(rows[place]) - {""}), default=None)


def _are_names(cells: list[str]) -> bool:
    """Pandas numbers the columns that have no name."""
    numbers = list(filter(_numbers_in, cells))
    is_count = numbers == list(map(str, range(len(numbers)))) and len(numbers) >= (3 if numbers == cells else 2)
    return not numbers or is_count
