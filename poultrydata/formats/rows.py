"""Rows of numbers in a text file, as YOLO and MOT have them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from poultrydata.media.tables import read_number

_COMMENT = re.compile(r"(?:#|//).*")
# A spreadsheet's number that holds a comma or a space, and would otherwise be cut in two.
_FORMATTED = re.compile(
    r'"(-?\d+,\d+(?:\.\d+)?)"|(?<![^;,\t])(-?\d{1,3}[\xa0\u202f]\d{3})(?![^;,.\t])'
)
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|-?inf", re.I)


def split_rows(data: bytes) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row that has any, whatever separates them.

    A comma is a decimal comma in a row that other separators already divide into five cells.
    """
    text = data.decode(errors="replace").replace("−", "-").replace("\ufeff", "")
    for line, row in enumerate(re.split(r"\r*\n|\r", text.rstrip("\x1a")), start=1):
        if '"' in row or not row.isascii():
            row = _FORMATTED.sub(_plain, row)
        row = re.sub(r'[;|"]', " ", _COMMENT.sub("", row))
        cells = row.split()
        if "," in row:
            if len(cells) >= 5 and not any(c.endswith(",") or c.startswith(",") for c in cells):
                cells = [cell.replace(",", ".") for cell in cells]
            else:
                cells = [cell.strip() for cell in row.strip(", \t").split(",")]
        if any(cells):
            yield line, cells


def _plain(number: re.Match[str]) -> str:
    try:
        return f"{read_number(number[1] or number[2]):.12g}"
    except ValueError:  # 1,079 can be read in two ways, so it stays a cell that is no number.
        return number[1].replace(",", "\N{FULLWIDTH COMMA}")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def data_rows(data: bytes) -> Iterator[tuple[int, list[str]]]:
    """`split_rows` without the titles, header or count that may stand above the first row."""
    above: list[tuple[int, list[str]]] = []
    rows = split_rows(data)
    for line, cells in rows:
        is_damaged = cells[0].isdecimal() and any(cell.startswith("0.") for cell in cells)
        if is_damaged or (len(cells) > 1 and sum(map(is_number, cells)) * 2 > len(cells)):
            yield line, cells
            yield from rows
            return
        above.append((line, cells))
    if [cells for _, cells in above] != [["0"]]:  # A count of no boxes.
        yield from above
