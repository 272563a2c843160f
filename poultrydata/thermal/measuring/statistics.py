"""The statistics of the pixels in a box, compiled so that threads read frames side by side."""

from __future__ import annotations

import math

import numpy as np

from poultrydata.core.kernels import frozen, kernel
from poultrydata.media.images import Pixels
from poultrydata.thermal.calibration import Floats


def box_statistics(celsius: Pixels, xyxy: Floats) -> Floats:
    """(n, 6) min, mean, max, two percentiles and the number of the pixels centred in each box.

    NaN pixels are left out. The 95th and the 99th percentile are measured values, each the lower
    of two, so never the hottest of several.
    """
    rows = np.full((len(xyxy), 6), np.nan)
    values, spare = np.empty((2, celsius.size), np.float32)
    _fill(frozen(celsius, np.float32), frozen(xyxy, np.float64), values, spare, rows)
    return rows


@kernel
def _fill(celsius: Pixels, xyxy: Floats, values: Pixels, spare: Pixels, rows: Floats) -> None:
    for box in range(len(xyxy)):
        left, right = _span(xyxy[box, 0], xyxy[box, 2], celsius.shape[1])
        top, bottom = _span(xyxy[box, 1], xyxy[box, 3], celsius.shape[0])
        count, total = 0, 0.0
        lowest, highest = np.float32(np.inf), np.float32(-np.inf)
        for y in range(top, bottom):
            for value in celsius[y, left:right]:
                if value == value:
                    values[count] = spare[count] = value
                    count += 1
                    total += value
                    lowest, highest = min(lowest, value), max(highest, value)
        rows[box, 5] = count
        if count:
            rows[box, 0], rows[box, 1], rows[box, 2] = lowest, total / count, highest
            rows[box, 3] = _ranked(values, count, 95 * (count - 1) // 100)
            rows[box, 4] = _ranked(spare, count, 99 * (count - 1) // 100)


@kernel
def _span(low: float, high: float, length: int) -> tuple[int, int]:
    low, high = max(low, 0.0), min(high, float(length))
    if not low < high:
        return 0, 0
    first, last = math.ceil(low - 0.5), math.ceil(high - 0.5)
    if first < last:
        return first, last
    middle = int((low + high) / 2)  # A box between two pixel centres still lies on a pixel.
    return middle, middle + 1


@kernel
def _ranked(values: Pixels, count: int, rank: int) -> float:
    """Quickselect without branches, several times as fast as numba's `partition`."""
    while True:
        # Not the middle one, which in a box around a warm head is always the hottest.
        pivot = values[2654435761 % count]
        below = equal = 0
        for index in range(count):
            below += values[index] < pivot
            equal += values[index] == pivot
        if below <= rank < below + equal:
            return pivot
        goes_down, kept = rank < below, 0
        for index in range(count):
            value = values[kept] = values[index]
            kept += value < pivot if goes_down else value > pivot
        count, rank = kept, rank if goes_down else rank - below - equal
