"""The pass over the thermal files, which reads the pixels in each box."""

from __future__ import annotations

import numpy as np
import pandas as pd

from poultrydata.core.dataset import Dataset
from poultrydata.core.errors import InputError, Problem
from poultrydata.core.parallel import parallel_map
from poultrydata.core.progress import progress
from poultrydata.thermal.calibration import visible_share
from poultrydata.thermal.measuring.occlusion import Rivals, own_statistics
from poultrydata.thermal.measuring.readings import CORNERS, STATISTICS
from poultrydata.thermal.measuring.statistics import box_statistics
from poultrydata.thermal.own_picture import boxes_on_values
from poultrydata.thermal.radiometry import Radiometry
from poultrydata.thermal.rigs import Rig

_STATISTICS = [*STATISTICS, "pixels"]
_COLUMNS = [*_STATISTICS, *(f"own_{name}" for name in _STATISTICS), *CORNERS]

_BATCH = 8  # Files to a task, as a small one is read faster than a task is handed over.


def read_frames(
    dataset: Dataset,
    rig: Rig,
    radiometry: Radiometry,
    whole_frames: bool,
    all_pixels: bool,
    workers: int | None,
) -> tuple[pd.DataFrame, list[Problem]]:
    """A row for each box, or for each frame, and why some files could not be read.

    A row has the statistics of the whole box (less the percentiles) and of the bird's own pixels,
    its corners, the share of it that is `visible`, and its `Doubts`.
    """
    files, paths, partners = (dataset.images[n].tolist() for n in ("file", "path", "thermal"))
    sizes = dataset.sizes.tolist()
    offsets = np.arange(len(dataset) + 1) if whole_frames else dataset.offsets
    statistics, mapped = np.full((offsets[-1], 6), np.nan), np.full((offsets[-1], 4), np.nan)
    own = statistics.copy()
    limits, doubts = mapped.copy(), np.zeros((2, offsets[-1]), bool)
    rivals = None if whole_frames or all_pixels else Rivals(dataset.boxes)

    def read(row: int) -> InputError | None:
        try:
            celsius = radiometry.celsius(partners[row])
        except InputError as error:
            # Without its traceback, which would keep the file's pixels in memory.
            return InputError(error.cause, fix=error.fix, file=error.file, line=error.line)
        size, span = (celsius.shape[1], celsius.shape[0]), slice(offsets[row], offsets[row + 1])
        limits[span] = size * 2
        if whole_frames:
            mapped[span] = 0, 0, *size
        elif paths[row] == partners[row]:
            mapped[span] = boxes_on_values(paths[row], dataset.boxes.xyxy[span], sizes[row], size)
        else:
            calibration = rig(partners[row], tuple(sizes[row]), size)
            mapped[span] = calibration.to_thermal(dataset.boxes.xyxy[span], clip=False)
        if rivals is None:
            statistics[span] = own[span] = box_statistics(celsius, mapped[span])
        else:
            pairs = rivals.among(span.start, span.stop)
            own[span], doubts[:, span] = own_statistics(celsius, mapped[span], pairs)
            statistics[span], touched = own[span], span.start + np.unique(pairs[0])
            statistics[touched] = box_statistics(celsius, mapped[touched], percents=None)
        return None

    rows = [row for row in np.flatnonzero(np.diff(offsets)).tolist() if partners[row]]
    if not rows and len(dataset.boxes):
        raise InputError("No image that has boxes has a thermal file.", fix="Check the folders.")
    batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
    results = parallel_map(lambda batch: list(map(read, batch)), batches, workers=workers)
    each = progress((error for batch in results for error in batch), "Measuring", len(rows))
    errors = {row: error for row, error in zip(rows, each, strict=True) if error}
    if rows and len(errors) == len(rows):
        raise errors[rows[0]]
    problems = [
        Problem(files[row], error.line, "unreadable", f"{error.cause} {error.fix}")
        for row, error in errors.items()
    ]
    clipped = mapped.clip(0, limits)
    table = pd.DataFrame(np.hstack([statistics, own, clipped]), columns=_COLUMNS)
    return table.assign(
        pixels=table["pixels"].fillna(0).astype(np.int64),
        visible=np.where(np.isnan(limits[:, 0]), np.nan, visible_share(mapped, clipped)),
        overlapped=doubts[0],
        hidden=doubts[1],
    ), problems
