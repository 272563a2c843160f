"""Detections or tracks from wherever they are, whole or as a stream."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from poultrydata.core.dataset import Dataset
from poultrydata.core.errors import InputError
from poultrydata.core.progress import progress
from poultrydata.formats.predictions import read_together
from poultrydata.media.output import StrPath
from poultrydata.tracking import clock
from poultrydata.tracking.files import csv_table, streaming

_FRAMES_AT_A_TIME = 500


def is_video(source: Dataset | StrPath) -> bool:
    from poultrydata.media.video import VIDEO_SUFFIXES

    return not isinstance(source, Dataset) and Path(source).suffix.lower() in VIDEO_SUFFIXES


def read_tracks(source: Dataset | StrPath) -> Dataset:
    """Tracks or detections from a CSV of `write_tracks`, or from a file in any label format."""
    if isinstance(source, Dataset):
        return source
    path = _own_file(source)
    if not csv_table.is_table(path):
        return _labels(path)
    parts = streaming.stream(path, f"Reading {path.name}")
    return Dataset.concatenate(list(parts)) if parts else _edited_table(path)


def read_parts(source: Dataset | StrPath, description: str) -> Iterator[Dataset]:
    """The frames that were looked at, in order, some of one video at a time."""
    if isinstance(source, Dataset):
        whole = source
    elif parts := streaming.stream(path := _own_file(source), description):
        return parts
    else:
        whole = _edited_table(path) if csv_table.is_table(path) else read_tracks(path)
    if not len(whole):
        file = None if isinstance(source, Dataset) else source
        raise InputError("this holds no frames.", file=file, fix="Check that the detector ran.")
    if whole.boxes.difficult is not None and whole.boxes.track_id is not None:
        whole = whole.replace(boxes=whole.boxes[~whole.boxes.difficult])  # MOT's "not a target".
    problems = [problem for problem in whole.problems if problem.code != "no-images"]
    whole = clock.numbered(whole.replace(problems=problems))
    pieces = [
        piece
        for _, all_rows in clock.videos(whole)
        for rows in [clock.looked_at(whole, all_rows)]
        for piece in np.array_split(rows, -(-len(rows) // _FRAMES_AT_A_TIME))
    ]
    return map(whole.select, progress(pieces, description))


def require_ids(has_ids: bool, source: Dataset | StrPath) -> None:
    if not has_ids:
        file = None if isinstance(source, Dataset) else source
        raise InputError("these boxes have no track ids.", file=file, fix="Run `track` on them.")


def _own_file(source: StrPath) -> Path:
    path = Path(source)
    if is_video(path) and path.is_file():
        fix = "Track it first, as in `poultrydata track VIDEO --detector WEIGHTS --out tracks.csv`."
        raise InputError("a video has no boxes yet.", file=source, fix=fix)
    # A MOT sequence holds its truth beside its detections.
    return path / "det" / "det.txt" if (path / "det" / "det.txt").is_file() else path


def _labels(path: Path) -> Dataset:
    if path.is_file() and not path.stat().st_size:
        raise InputError("this file is empty.", file=path, fix="Check that any bird was found.")
    try:
        return read_together([path])[0]
    except InputError as error:
        if "--" in error.fix:  # An option of the commands that read datasets.
            error.fix = "Give MOTChallenge text, COCO results, or a CSV of `predict` or `track`."
        raise


def _edited_table(path: Path) -> Dataset:
    table = csv_table.read_edited(path)
    return csv_table.as_dataset(table, sorted(csv_table.classes_in(table)))
