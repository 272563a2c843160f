"""Temperature matrices as camera software exports them: one line of text per row of pixels."""

from __future__ import annotations

import io
import re
from collections import Counter
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from poultrydata.core.errors import InputError
from poultrydata.media.images import Pixels
from poultrydata.media.text import read_text
from poultrydata.thermal.units import stated_unit

MIN_SIDE = 4
MAX_BYTES = 200 * 2**20

_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*|\s*nan\s*", re.IGNORECASE)
_FIX = "Export the matrix again, with one frame in each file."


def read_matrix(path: Path) -> tuple[Pixels, str]:
    """(height, width) values, and the unit that the lines above them name, if any.

    Lines of notes above and below, a label before the first row, and numbered rows and columns
    are left out. A fault between the first and the last row is refused.
    """
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"a matrix may hold at most {MAX_BYTES:,} bytes.", file=path)
    lines = read_text(path).replace("−", "-").splitlines()
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t,;|")]
    if len(filled) < MIN_SIDE:
        raise _no_matrix(path)
    sample = filled[:: max(1, len(filled) // 9)]
    separator = Counter(_separator(line) for _, line in sample).most_common(1)[0][0]
    rows = [(number, _plain(line, separator)) for number, line in filled]
    widths = {number: row.count(",") + 1 for number, row in rows}
    width = Counter(widths.values()).most_common(1)[0][0]
    numeric = [i for i, (_, row) in enumerate(rows) if _is_row_of_pixels(row)]
    if len(numeric) < MIN_SIDE or width < MIN_SIDE:
        raise _no_matrix(path)
    notes = " ".join(line for _, line in filled[: numeric[0]])
    # The stump of a row counts, so that a file cut short is refused and not read as a smaller one.
    stumps = takewhile(lambda row: _wrong_cell(row[1]) is None, rows[numeric[-1] + 1 :])
    rows = [*rows[numeric[0] : numeric[-1] + 1], *stumps]
    corner, *headings = rows[0][1].split(",")
    if _counts_up(headings):
        notes, rows = f"{notes} {corner}", rows[1:]
    first_column = [row.partition(",")[0] for _, row in rows]
    has_labels = _counts_up(first_column) or not any(cell.strip() for cell in first_column[1:])
    for number, _ in rows:
        if widths[number] != width:
            cause = f"this row has {widths[number]} values, and the others have {width}."
            raise InputError(cause, file=path, line=number, fix=_FIX)
    if has_labels:
        rows = [(number, row.partition(",")[2]) for number, row in rows]
    values = _values(rows, path)
    if separator == "," and _alternates(values):
        raise InputError(
            "commas seem to part both the pixels and their decimals.",
            file=path,
            fix="Export it again with semicolons between the pixels, or with decimal points.",
        )
    return values, stated_unit(notes)


def _alternates(values: Pixels) -> bool:
    """Whether whole numbers jump from each column to the next, and not to the one after."""
    if values.shape[1] % 2 or (values != np.rint(values)).any():
        return False
    whole, decimals = values[:, ::2], values[:, 1::2]
    return bool(np.abs(whole - decimals).mean() > 5 * np.abs(np.diff(whole)).mean() + 1)


def _separator(line: str) -> str | None:
    """What parts the cells of a row of pixels; None for spaces."""
    for separator in "\t;|":
        if line.count(separator) >= MIN_SIDE - 1:
            return separator
    spaced_decimal_commas = re.fullmatch(r"\s*(-?\d+(,\d+)?\s+)+-?\d+(,\d+)?\s*", line)
    return "," if "," in line and not spaced_decimal_commas else None


def _plain(line: str, separator: str | None) -> str:
    """A line with commas between its cells, decimal points, and no quotes."""
    line = line.rstrip(f" {separator or ''}")
    if separator == ",":
        if '"' not in line:
            return line
        parts = line.split('"')  # Every other part is inside quotes.
        parts[1::2] = [part.replace(",", ".") for part in parts[1::2]]
        return "".join(parts)
    line = line.replace('"', "").replace(",", ".")
    return line.replace(separator, ",") if separator else ",".join(line.split())


def _is_row_of_pixels(row: str) -> bool:
    sample = row.split(",", 8)[1:8]
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in sample)
    return len(sample) >= MIN_SIDE - 1 and 2 * numbers > len(sample)


def _wrong_cell(row: str) -> str | None:
    return next((cell for cell in row.split(",") if not _NUMBER.fullmatch(cell)), None)


def _values(rows: list[tuple[int, str]], path: Path) -> Pixels:
    """Parsed as one long column by pandas, which unlike NumPy lets other threads run meanwhile."""
    column = ",".join(row for _, row in rows).encode().replace(b",", b"\n") + b"\n"
    try:
        table = pd.read_csv(
            io.BytesIO(column),
            header=None,
            dtype=np.float64,
            na_values=["nan", "NaN", "NAN"],
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
        return table.to_numpy().clip(-1e30, 1e30).astype(np.float32).reshape(len(rows), -1)
    except ValueError:
        for number, row in rows:
            if (wrong := _wrong_cell(row)) is not None:
                cause = f"{wrong.strip()[:40]!r} is not a number."
                raise InputError(cause, file=path, line=number, fix=_FIX) from None
        raise _no_matrix(path) from None


def _counts_up(cells: list[str]) -> bool:
    texts = [cell.strip() for cell in cells]
    return any(
        texts[:1] == [str(start)] and texts == [str(n) for n in range(start, start + len(texts))]
        for start in (0, 1, 2)
    )


def _no_matrix(path: Path) -> InputError:
    return InputError(
        "this is not a matrix of temperatures.",
        file=path,
        fix="Export one line of numbers for each row of pixels.",
    )
