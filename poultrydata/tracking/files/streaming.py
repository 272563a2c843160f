"""Files of boxes read a block at a time, so that memory does not grow with their length.

Each is first read through once, to learn its classes and that it is sound and in order. One that
is not is left to the readers of whole files, which can sort it or say what is wrong with it.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from poultrydata.core.boxes import Boxes
from poultrydata.core.dataset import Dataset
from poultrydata.core.progress import progress
from poultrydata.formats import mot
from poultrydata.tracking import clock
from poultrydata.tracking.files import csv_table

BLOCK_ROWS = 100_000
LONG_BYTES = 2**22  # Shorter MOT text is read whole, with everything that may lie beside it.
_MOST_FRAMES = 50_000_000


def stream(path: Path, description: str) -> Iterator[Dataset] | None:
    """Successive frames of one video at a time, or None if the file must be read whole."""
    try:
        if csv_table.is_table(path):
            parts, count = _table_parts(path)
        elif path.suffix.lower() == ".txt" and path.is_file() and path.stat().st_size > LONG_BYTES:
            parts, count = _mot_parts(path)
        else:
            return None
    except ValueError:
        return None
    return progress(parts, description, count)


def _table_parts(path: Path) -> tuple[Iterator[Dataset], int]:
    classes: set[str] = set()
    reached: dict[str, float] = {}
    count = 0
    for video, run in progress(_runs(csv_table.blocks(path, BLOCK_ROWS)), f"Checking {path.name}"):
        is_resumed = video in reached and video != next(reversed(reached))
        if is_resumed or (np.diff(run["frame"], prepend=reached.get(video, 0)) < 0).any():
            raise ValueError
        reached[video], count = run["frame"].iloc[-1] + 1, count + 1
        classes |= csv_table.classes_in(run)
    if not count:
        raise ValueError
    runs = _runs(csv_table.blocks(path, BLOCK_ROWS))
    return (csv_table.as_dataset(run, sorted(classes)) for _, run in runs), count


def _mot_parts(path: Path) -> tuple[Iterator[Dataset], int]:
    class_ids: set[int] = set()
    first = last = -1
    step = count = 0
    for _, run in progress(_runs(_mot_blocks(path)), f"Checking {path.name}"):
        frames = run["frame"].to_numpy()
        if (np.diff(frames, prepend=last + 1) < 0).any() or frames[-1] > _MOST_FRAMES:
            raise ValueError
        first, last, count = frames[0] if first < 0 else first, frames[-1], count + 1
        step = np.gcd.reduce(np.unique(frames) - first, initial=step)
        class_ids |= set(run["class"].unique().tolist())
    if not count:
        raise ValueError
    sequence, ids, step = mot.sequence_of(path), sorted(class_ids), max(step, 1)
    names = mot.class_names(ids, path)
    classes = list(dict.fromkeys(names))
    class_of = np.array([classes.index(name) for name in names])
    origin = min(first, 1)  # Some tools count frames from 0.

    def parts() -> Iterator[Dataset]:
        start = (first - origin) % step
        for _, run in _runs(_mot_blocks(path)):
            own = run["frame"].to_numpy() - origin
            stop = own[-1] + 1
            frames = np.arange(
                start, max(stop, sequence.frames) if own[-1] + origin == last else stop, step
            )
            images = pd.DataFrame({"file": [clock.frame_name(sequence.video, f) for f in frames]})
            images = images.assign(video=sequence.video, frame=frames)
            images = images.assign(width=sequence.width, height=sequence.height)
            corner, size = run[["left", "top"]].to_numpy(), run[["width", "height"]].to_numpy()
            score = run["score"].mask(run["score"] == -1, 1.0)
            class_id = class_of[np.searchsorted(ids, run["class"])]
            xyxy = np.hstack([corner, corner + size])
            boxes = Boxes((own - start) // step, xyxy, class_id, score, run["track"].clip(lower=-1))
            time = frames / (sequence.fps or np.nan)
            yield Dataset(
                tuple(classes), images.assign(time=time), boxes[boxes.filled("score") != 0]
            )
            start = frames[-1] + step

    return parts(), count


def _mot_blocks(path: Path) -> Iterator[pd.DataFrame]:
    names = ["frame", "track", "left", "top", "width", "height", "score", "class"]
    whole = ["frame", "track", "class"]
    with pd.read_csv(path, header=None, dtype=np.float64, chunksize=BLOCK_ROWS) as reader:
        for block in reader:
            given = min(block.shape[1], 7 if block.shape[1] >= 10 else 8)  # Ten end in x, y, z.
            rows = block.iloc[:, :given].reindex(columns=range(8), fill_value=-1.0)
            rows.columns = pd.Index(names)
            is_sound = (rows.abs() < 2**53).all(axis=None) and not (rows[whole] % 1).any(axis=None)
            if given < 6 or not is_sound:
                raise ValueError
            yield rows.astype(dict.fromkeys(whole, np.int64)).assign(video=0)


def _runs(blocks: Iterator[pd.DataFrame]) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows of one video at a time, cut only between frames."""
    rest, name = None, ""
    for block in blocks:
        rows = block if rest is None else pd.concat([rest, block])
        video, videos = pd.factorize(rows["video"])
        is_new_video = np.diff(video, prepend=-1) != 0
        is_new_frame = is_new_video | (np.diff(rows["frame"], prepend=-1) != 0)
        cuts = np.union1d(np.flatnonzero(is_new_video), np.flatnonzero(is_new_frame)[-2:][:1])
        for start, stop in pairwise(cuts):
            yield videos[video[start]], rows.iloc[start:stop]
        if len(cuts):
            rest, name = rows.iloc[cuts[-1] :], videos[video[-1]]
    if rest is not None:
        yield name, rest
