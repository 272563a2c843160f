"""Picking a few of many."""

from __future__ import annotations

import numpy as np


def evenly_spaced(count: int, most: int) -> list[int]:
    """At most `most` of the places from 0 to `count - 1`, evenly spread from the first on."""
    return np.rint(np.linspace(0, count - 1, min(count, most))).astype(int).tolist()
