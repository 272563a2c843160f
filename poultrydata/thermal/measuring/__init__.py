"""The temperature inside each box."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from poultrydata.core.boxes import NO_TRACK, Boxes
from poultrydata.core.dataset import Dataset
from poultrydata.core.errors import InputError, Problem, suggest
from poultrydata.core.parallel import parallel_map
from poultrydata.core.progress import progress
from poultrydata.thermal.alignment import visible_share
from poultrydata.thermal.calibration import Floats
from poultrydata.thermal.measuring.correction import Correction, References
from poultrydata.thermal.measuring.readings import CORNERS, STATISTICS, Measurement
from poultrydata.thermal.measuring.statistics import box_statistics
from poultrydata.thermal.measuring.subjects import open_subjects, with_boxes
from poultrydata.thermal.pairing import Pairing, Source, StrPath, pair
from poultrydata.thermal.radiometry import Radiometry
from poultrydata.thermal.rigs import CalibrationSource, Rig, open_rig, same_view

MIN_SCORE = 0.25
FEW_PIXELS = 9  # In a smaller box no pixel is clear of the edge.
EXTRAPOLATION = 2.0  # °C beyond the reference readings.

_COLUMNS = (*STATISTICS, "pixels", *CORNERS, "visible")
_BATCH = 8  # Files to a task, as a small one is read faster than a task is handed over.


def measure(
    source: Source,
    thermal: Source | None = None,
    *,
    calibration: CalibrationSource | None = None,
    boxes: Source | None = None,
    min_score: float = MIN_SCORE,
    scale: float | None = None,
    offset: float = 0.0,
    unit: str | None = None,
    emissivity: float | None = None,
    distance: float | None = None,
    references: StrPath | None = None,
    normal: tuple[float, float] | None = None,
    statistic: str = "p99",
    workers: int | None = None,
    **pairing: Unpack[Pairing],
) -> Measurement:
    """Read °C in every box, or in whole frames when nothing is labelled.

    A file that holds no temperatures is listed among the problems. If none does, it is an error.

    Args:
        source: A thermal file, a folder of them with or without labels, or labelled RGB images.
        thermal, calibration: For RGB images, as for `align`.
        boxes: Detections or tracks on `source`, to read in place of its labels.
        min_score: Detections below it are left out.
        scale, offset, unit, emissivity, distance: See `Radiometry`.
        references: A CSV file of reference readings, to fit a linear correction to.
        normal: Lowest and highest °C; a `statistic` outside is flagged `low` or `high`.
        statistic: min, mean, max, p95 or p99. No single hot pixel can move a percentile, and
            p99 finds the head even in a box around the whole bird.
    """
    if statistic not in STATISTICS:
        raise InputError(
            f"There is no statistic {statistic!r}.", fix=suggest(statistic, STATISTICS)
        )
    if normal is not None and not normal[0] < normal[1]:
        raise InputError(f"The range must go from low to high, unlike {normal[0]}:{normal[1]}.")
    radiometry = Radiometry(scale, offset, unit, emissivity, distance)
    known = None if references is None else References.read(Path(references))
    rig = open_rig(calibration, source)
    # With a calibration these are RGB images, whose partners may lie in their own folder.
    is_paired = thermal is not None or calibration is not None
    dataset = (
        pair(source, thermal, **pairing) if is_paired else open_subjects(source, boxes is None)
    )
    dataset = with_boxes(dataset, boxes, min_score)
    whole_frames = boxes is None and dataset.boxes.score is None and not len(dataset.boxes)
    is_own_partner = dataset.images["path"] == dataset.images["thermal"]
    if calibration is not None and dataset.box_counts[is_own_partner].any():
        raise InputError(
            "A calibration maps boxes from photos, and these are on the FLIR files' own pictures.",
            fix="Leave it out, or label the photos that `poultrydata thermal pair --out` gives.",
        )
    misfits = []
    if not whole_frames and not is_own_partner.all():
        from poultrydata.thermal.checking import check_calibration

        misfits = check_calibration(dataset.select(~is_own_partner), rig, calibration)
    values, was_read, problems = _read(dataset, rig, radiometry, whole_frames, workers)

    readings = _describe(dataset, whole_frames)
    readings[list(_COLUMNS)] = values
    readings["pixels"] = readings["pixels"].fillna(0).astype(np.int64)
    correction = None if known is None else known.fit(readings, statistic)
    measured = readings[statistic].to_numpy(copy=True)
    if correction is not None:
        readings[list(STATISTICS)] = correction(readings[list(STATISTICS)].to_numpy())
        readings[f"uncorrected_{statistic}"] = measured
        problems += correction.problems
    flags = _flags(readings.pop("visible"), readings, measured, statistic, normal, correction)
    readings.insert(list(readings.columns).index("pixels") + 1, "flags", flags)
    if whole_frames:
        readings = readings[was_read].reset_index(drop=True)
    found = (*misfits, *dataset.problems, *problems)
    return Measurement(readings, statistic, dataset, radiometry, correction, found)


def _read(
    dataset: Dataset, rig: Rig, radiometry: Radiometry, whole_frames: bool, workers: int | None
) -> tuple[Floats, np.ndarray, list[Problem]]:
    """`_COLUMNS` for each reading, which images could be read, and why the others could not."""
    files, paths, partners = (dataset.images[n].tolist() for n in ("file", "path", "thermal"))
    sizes = dataset.sizes.tolist()
    offsets = np.arange(len(dataset) + 1) if whole_frames else dataset.offsets
    statistics, mapped = np.full((offsets[-1], 6), np.nan), np.full((offsets[-1], 4), np.nan)
    limits = mapped.copy()

    def read(row: int) -> InputError | None:
        try:
            celsius = radiometry.celsius(partners[row])
        except InputError as error:
            return _detached(error)
        size, span = (celsius.shape[1], celsius.shape[0]), slice(offsets[row], offsets[row + 1])
        if whole_frames:
            mapped[span] = 0, 0, *size
        else:
            view = same_view if paths[row] == partners[row] else rig
            calibration = view(partners[row], tuple(sizes[row]), size)
            mapped[span] = calibration.to_thermal(dataset.boxes.xyxy[span], clip=False)
        statistics[span], limits[span] = box_statistics(celsius, mapped[span]), size * 2
        return None

    rows = [row for row in np.flatnonzero(np.diff(offsets)).tolist() if partners[row]]
    batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
    results = parallel_map(lambda batch: list(map(read, batch)), batches, workers=workers)
    each = progress((error for batch in results for error in batch), "Measuring", len(rows))
    errors = {row: error for row, error in zip(rows, each, strict=True) if error}
    if rows and len(errors) == len(rows):
        raise errors[rows[0]]
    if not rows and len(dataset.boxes):
        raise InputError("No image that has boxes has a thermal file.", fix="Check the folders.")
    was_read = np.zeros(len(dataset), dtype=bool)
    was_read[[row for row in rows if row not in errors]] = True
    problems = [
        Problem(files[r], e.line, "unreadable", f"{e.cause} {e.fix}") for r, e in errors.items()
    ]
    clipped = mapped.clip(0, limits)
    visible = np.where(np.isnan(limits[:, 0]), np.nan, visible_share(mapped, clipped))
    return np.column_stack([statistics, clipped, visible]), was_read, problems


def _detached(error: InputError) -> InputError:
    """The error without its traceback, which would keep the file's pixels in memory."""
    return InputError(error.cause, fix=error.fix, file=error.file, line=error.line)


def _describe(dataset: Dataset, whole_frames: bool) -> pd.DataFrame:
    """The columns that say what each reading is of."""
    if whole_frames:
        rows = np.arange(len(dataset))
        dataset = replace(
            dataset, classes=("",), boxes=Boxes(rows, np.zeros((len(rows), 4)), rows * 0)
        )
    boxes = dataset.boxes
    images = dataset.images.iloc[boxes.image].reset_index(drop=True)
    number = pd.Series(np.arange(len(boxes)) - dataset.offsets[boxes.image] + 1, dtype="Int64")
    track = pd.Series(boxes.filled("track_id"), dtype="Int64")
    table = pd.DataFrame(
        {
            "image": images["file"],
            "video": images["video"],
            "time": images["time"],
            "box": number.mask(np.full(len(boxes), whole_frames)),
            "class": pd.Series(np.array(dataset.classes, dtype=object)[boxes.class_id], dtype=str),
            "track": track.mask(track == NO_TRACK),
        }
    )
    return table if boxes.score is None else table.assign(score=boxes.score)


def _flags(
    visible: pd.Series[float],
    readings: pd.DataFrame,
    measured: Floats,
    statistic: str,
    normal: tuple[float, float] | None,
    correction: Correction | None,
) -> pd.Series[str]:
    low, high = normal or (-np.inf, np.inf)
    coolest, warmest = correction.span if correction else (-np.inf, np.inf)
    pixels = readings["pixels"]
    conditions = {
        "low": readings[statistic] < low,
        "high": readings[statistic] > high,
        "no-data": (pixels == 0) & (visible != 0),
        "outside-view": visible == 0,
        "partly-outside": (visible > 0) & (visible < 1),
        "few-pixels": (pixels > 0) & (pixels < FEW_PIXELS),
        "extrapolated": (measured < coolest - EXTRAPOLATION) | (measured > warmest + EXTRAPOLATION),
    }
    codes = sum(np.asarray(holds) << bit for bit, holds in enumerate(conditions.values()))
    texts = [
        " ".join(name for bit, name in enumerate(conditions) if code >> bit & 1)
        for code in range(2 ** len(conditions))
    ]
    return pd.Series(np.array(texts, dtype=object)[codes], dtype=str)
