"""Temperature matrices as camera software exports them: one line of text per row of pixels."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from poultrydata.core.errors import InputError
from poultrydata.media.images import Pixels
from poultrydata.media.text import decode_text
from poultrydata.thermal.units import stated_unit

if TYPE_CHECKING:
    from poultrydata.thermal.files.scanning import Cells

MATRIX_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
MIN_SIDE = 4
MAX_LINES = 20_000
MAX_BYTES = 200 * 2**20

_SAMPLE_BYTES = 2**15
_SPACED_DECIMAL_COMMAS = re.compile(rb"\d,\d+ +-?\d+,\d")
# Label files end in .txt too, but their lines are short or start with a class number.
_LONG_ROW = re.compile(rb'(?m)^(?!\d{1,3} )[ \t,;"]*(?:-?\d[\d.eE+-]*[ \t,;|"]+){15}')
_FIX = "Export the matrix again, with one frame in each file."


def is_matrix(path: Path) -> bool:
    """Whether this is a text file that starts as a matrix does, and not as labels or notes do."""
    if path.suffix.lower() not in MATRIX_SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_LONG_ROW.search(file.read(_SAMPLE_BYTES).replace(b"\0", b"")))


def read_matrix(path: Path) -> tuple[Pixels, str]:
    """(height, width) values, and the unit that the lines above them name, if any.

    Lines of notes above and below, a label before the first row, and numbered rows and columns
    are left out. A fault between the first and the last row is refused.
    """
    from poultrydata.thermal.files.scanning import Cells  # Numba is slow to load.

    data = _bytes_of(path)
    separator = _separator(data)
    cells = Cells(data, separator, MAX_LINES + 1)
    first, stop = _rows_of_pixels(cells, path)
    notes = cells.above(first)
    headings, _, are_whole = cells.block(first, first + 1)
    if _counts_up(headings[0, 1:], are_whole[0, 1:]):
        notes, first = notes + cells.cell(first, 0), first + 1
    widths = cells.widths[first:stop]
    width = np.bincount(widths).argmax()
    for row in np.flatnonzero(widths != width)[:1]:
        cause = f"this row has {widths[row]} values, and the others have {width}."
        raise InputError(cause, file=path, line=int(cells.line_numbers[first + row]), fix=_FIX)

    values, are_numbers, are_whole = cells.block(first, stop)
    is_unnamed = not any(cells.cell(row, 0) for row in range(first + 1, stop))
    labels = int(is_unnamed or _counts_up(values[:, 0], are_whole[:, 0]))
    if not are_numbers[:, labels:].all():
        row, column = np.add(np.argwhere(~are_numbers[:, labels:])[0], (first, labels))
        cause = f"{cells.cell(row, column)[:40].decode(errors='replace')!r} is not a number."
        raise InputError(cause, file=path, line=int(cells.line_numbers[row]), fix=_FIX)
    if labels and not are_numbers[0, 0]:
        notes += cells.cell(first, 0)
    values = values[:, labels:]
    if separator == b"," and are_whole[:, labels:].all() and _alternates(values):
        raise InputError(
            "commas seem to part both the pixels and their decimals.",
            file=path,
            fix="Export it again with semicolons between the pixels, or with decimal points.",
        )
    return values, stated_unit(decode_text(notes, path))


def _bytes_of(path: Path) -> bytes:
    """The file in an encoding whose digits, signs and line ends are ASCII."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"a matrix may hold at most {MAX_BYTES:,} bytes.", file=path)
    data = path.read_bytes()
    if b"\0" in data:
        data = decode_text(data, path).encode()
    if not data.isascii():
        data = data.removeprefix("\ufeff".encode()).replace("−".encode(), b"-")
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _separator(data: bytes) -> bytes:
    """What parts the cells of most lines in the middle of the file, where no notes are."""
    start = max(0, len(data) - _SAMPLE_BYTES) // 2
    lines = [line for line in data[start : start + _SAMPLE_BYTES].split(b"\n") if line.strip()]
    votes: Counter[bytes] = Counter()
    for line in lines:
        marks = b"\t;|" if _SPACED_DECIMAL_COMMAS.search(line[:200]) else b"\t;|,"
        found = (bytes([mark]) for mark in marks if line.count(mark) >= MIN_SIDE - 1)
        votes[next(found, b" ")] += len(line) - len(line.translate(None, b"0123456789"))
    return max(votes, key=votes.__getitem__, default=b",")


def _rows_of_pixels(cells: Cells, path: Path) -> tuple[int, int]:
    """The first line that is mostly numbers, and the one after the last."""
    if len(cells.widths) > MAX_LINES:
        raise InputError(f"a matrix may have at most {MAX_LINES:,} lines.", file=path, fix=_FIX)
    numbers = cells.numbers_per_line()
    rows = np.flatnonzero((numbers >= MIN_SIDE) & (2 * numbers > cells.widths))
    if len(rows) < MIN_SIDE:
        raise InputError(
            "this is not a matrix of temperatures.",
            file=path,
            fix="Export one line of numbers for each row of pixels.",
        )
    # The stump of a row counts, so that a file cut short is refused and not read as a smaller one.
    after = rows[-1] + 1
    has_stump = after < len(numbers) and numbers[after] == cells.widths[after]
    return int(rows[0]), int(after + has_stump)


def _counts_up(values: Pixels, are_whole: Pixels) -> bool:
    return bool(are_whole.all() and values[0] in (0, 1, 2) and (np.diff(values) == 1).all())


def _alternates(values: Pixels) -> bool:
    """Whether whole numbers jump from each column to the next, and not to the one after."""
    if values.shape[1] % 2:
        return False
    whole, decimals = values[:, ::2], values[:, 1::2]
    return bool(np.abs(whole - decimals).mean() > 5 * np.abs(np.diff(whole)).mean() + 1)
