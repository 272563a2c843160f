"""The CSV of tracks, which unlike MOTChallenge text keeps videos, times and class names."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from poultrydata.core.boxes import Boxes
from poultrydata.core.dataset import Dataset
from poultrydata.core.errors import InputError
from poultrydata.media.tables import TOTALS, guarded, read_table, unguarded
from poultrydata.media.text import plain_name
from poultrydata.tracking.clock import frame_name

CORNERS = ["left", "top", "right", "bottom"]
_OF_FRAME = ["video", "frame", "time", "image_width", "image_height"]
_OF_BOX = ["track", *CORNERS, "score"]
_COLUMNS = [*_OF_FRAME, "track", "class", *CORNERS, "score"]
_NUMBERS = [*_OF_FRAME[1:], *_OF_BOX]
_WHOLE = ["frame", "image_width", "image_height", "track"]
HEADER = ",".join(_COLUMNS).encode() + b"\n"


def encode(part: Dataset) -> bytes:
    """One row per box, and a row without a box for each empty frame."""
    boxes, images = part.boxes, part.images
    frames = zip(images["video"], images["frame"], images["time"], *part.sizes.T, strict=True)
    cell = {text: _cell(text) for text in (*images["video"].unique(), *part.classes)}
    names = np.array([cell[name] for name in part.classes], object)[boxes.class_id]
    columns = [boxes.filled("track_id").astype(object), names, boxes.xyxy, boxes.filled("score")]
    values, lines = np.column_stack(columns), []
    for row, (video, frame, time, width, height) in enumerate(frames):
        own = values[part.offsets[row] : part.offsets[row + 1]]
        seconds = "" if np.isnan(time) else round(time, 6)
        start = f"{cell[video].replace('%', '%%')},{frame},{seconds},{width},{height},"
        pattern = (start + "%d,%s,%.2f,%.2f,%.2f,%.2f,%.4g\n") * len(own) or start + ",,,,,,\n"
        lines.append(pattern % tuple(own.ravel()))
    return "".join(lines).encode()


def _cell(text: str) -> str:
    line = io.StringIO()
    csv.writer(line).writerow([guarded(text), ""])
    return line.getvalue().removesuffix(",\r\n")


def is_table(path: Path) -> bool:
    if path.suffix.lower() != ".csv" or not path.is_file():
        return False
    with path.open("rb") as file:
        return b"image_width" in file.read(4096).lower().replace(b"\0", b"").replace(b" ", b"_")


def blocks(path: Path, rows: int) -> Iterator[pd.DataFrame]:
    """The table, some rows at a time. Raises ValueError unless it is just as `encode` wrote it."""
    types = dict.fromkeys(_NUMBERS, np.float64) | {"video": str, "class": str}
    blanks = {name: [""] for name in _NUMBERS}
    with pd.read_csv(
        path, dtype=types, keep_default_na=False, na_values=blanks, chunksize=rows
    ) as reader:
        for block in reader:
            # Where rows are longer than the header, pandas shifts them and indexes by the first.
            is_shifted = not isinstance(block.index, pd.RangeIndex)
            if is_shifted or list(block.columns) != _COLUMNS or _gaps(block).any(axis=None):
                raise ValueError
            if (block["class"].eq("") & block["left"].notna()).any():  # As in a row of totals.
                raise ValueError
            for name in ("video", "class"):
                codes, names = pd.factorize(block[name].fillna(""))
                plain = pd.Index([plain_name(unguarded(text.strip())) for text in names])
                block[name] = pd.Categorical.from_codes(codes, plain)
            yield block


def read_edited(path: Path) -> pd.DataFrame:
    """The table as a spreadsheet or a person may have saved it."""
    text = read_table(path, expect=_COLUMNS)
    for name in (name for name in _COLUMNS if name not in text):
        raise InputError(f"there is no column {name!r}.", file=path, fix="Run `track` again.")
    is_total = text["video"].str.fullmatch(TOTALS.pattern, case=False)
    text = text[~(is_total & text["class"].eq(""))]
    numbers = _with_points(text[_NUMBERS]).apply(pd.to_numeric, errors="coerce").astype(np.float64)
    table = pd.concat([text[["video", "class"]].map(plain_name), numbers], axis=1)
    is_wrong = _gaps(table) | (numbers.isna() & (text[_NUMBERS] != ""))
    for row, column in np.argwhere(is_wrong[_NUMBERS].to_numpy())[:1]:
        name, line = _NUMBERS[column], int(text.index[row])
        raise InputError(
            f"{name} cannot be {text[name][line][:40]!r}.",
            file=path,
            line=line,
            fix="Write a plain number, without a separator of thousands.",
        )
    return table


def _with_points(cells: pd.DataFrame) -> pd.DataFrame:
    """Commas as decimal points, unless every one of them could be parting thousands."""
    marks = (cells[name].str.contains(r"^-?0,|,(?!\d{3}\b)").any() for name in cells)
    return cells.replace(",", ".", regex=True) if any(marks) else cells


def _gaps(table: pd.DataFrame) -> pd.DataFrame:
    """Which cells lack the number that they need."""
    gaps = ~(table[_NUMBERS].abs() < 2**53)
    for name in _WHOLE:
        gaps[name] |= table[name] != table[name].round()
    gaps["frame"] |= table["frame"] < 0
    has_box = table[_OF_BOX].notna().any(axis=1).to_numpy()
    gaps[_OF_BOX] = gaps[_OF_BOX].to_numpy() & has_box[:, None]
    if table["time"].hasnans:  # A video has times for all of its frames, or for none.
        gaps["time"] &= table["time"].notna().groupby(table["video"]).transform("any")
    return gaps


def classes_in(table: pd.DataFrame) -> set[str]:
    return set(table["class"][table["left"].notna()].unique())


def as_dataset(table: pd.DataFrame, classes: Sequence[str]) -> Dataset:
    image = table.groupby(["video", "frame"], sort=False, observed=True).ngroup()
    images = table.loc[~image.duplicated(), _OF_FRAME].astype({"video": str, "frame": np.int64})
    images = images.rename(columns={"image_width": "width", "image_height": "height"})
    has_box = table["left"].notna()
    rows = table[has_box]
    class_id = pd.Index(classes, dtype=str).get_indexer(pd.Index(rows["class"]))
    boxes = Boxes(image[has_box], rows[CORNERS], class_id, rows["score"], rows["track"])
    files = list(map(frame_name, images["video"], images["frame"]))
    return Dataset(tuple(classes), images.assign(file=files), boxes)
