"""A look at a few pairs, to see whether a calibration that was made elsewhere suits them."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from poultrydata.core.dataset import Dataset
from poultrydata.core.errors import InputError, Problem
from poultrydata.core.parallel import parallel_map
from poultrydata.core.spacing import evenly_spaced
from poultrydata.thermal.calibration import OWN_CALIBRATION_FIX, PRESETS, Calibration
from poultrydata.thermal.files import read_thermal
from poultrydata.thermal.registration import MIN_PAIRS, VOTE_TOLERANCE, distance, register, votes
from poultrydata.thermal.registration.edges import Views
from poultrydata.thermal.rigs import CalibrationSource, Rig, read_photo

_CHECKED_PAIRS = 8
_SIDE = 128


def check_calibration(pairs: Dataset, rig: Rig, source: CalibrationSource | None) -> list[Problem]:
    """The sampled pairs that clearly match somewhere else, as after a camera was knocked.

    A preset is refused if the pairs agree on another calibration. Pairs that show nothing either
    way, such as dark ones, count against neither.
    """
    images = pairs.images[(pairs.images["thermal"] != "") & (pairs.images["path"] != "")]
    images = images.iloc[evenly_spaced(len(images), _CHECKED_PAIRS)]
    files, paths, partners = (images[name].tolist() for name in ("file", "path", "thermal"))

    def read(row: int) -> tuple[str, Views, Calibration] | None:
        with suppress(InputError, OSError):  # The job itself reports what it cannot read.
            views = Views.of(read_photo(paths[row], partners[row]), read_thermal(partners[row]))
            return files[row], views, rig(partners[row], views.rgb_size, views.thermal_size)
        return None

    seen = [each for each in parallel_map(read, range(len(files))) if each is not None]
    if len(seen) >= MIN_PAIRS and str(source).lower() in PRESETS:
        first = seen[0][2]
        _refuse_other_rig([views for _, views, each in seen if each == first], first, str(source))
    message = "its pair matches clearly better elsewhere. If a camera moved, calibrate again."
    problems = []
    for file, views, calibration in seen:
        stays, is_clear = votes([views], calibration, _SIDE)
        if np.all(is_clear & ~stays):
            problems.append(Problem(file, None, "misfit", message))
    return problems


def _refuse_other_rig(pairs: list[Views], preset: Calibration, name: str) -> None:
    try:
        gap = distance(register(pairs).calibration, preset)
    except InputError:
        return
    if gap > VOTE_TOLERANCE * max(preset.sizes[1]):
        raise InputError(
            f"The preset {name} belongs to another rig: the pictures match {gap:.0f} thermal "
            "pixels from where it puts them.",
            fix=OWN_CALIBRATION_FIX,
        )
