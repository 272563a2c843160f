"""`poultrydata thermal calibrate`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from poultrydata.cli import reading
from poultrydata.cli.options import AsJson, OutFile
from poultrydata.cli.printing import show
from poultrydata.cli.thermal.options import (
    By,
    ClockOffset,
    MaxGap,
    Pattern,
    Rgb,
    Tir,
    opened,
    pairing,
)
from poultrydata.thermal.defaults import MAX_GAP_SECONDS


@reading.options
def calibrate(
    rgb: Rgb,
    tir: Tir = None,
    *,
    out: OutFile,
    points: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="Fit to rows of rgb_x, rgb_y, thermal_x, thermal_y."),
    ] = None,
    boxes: Annotated[bool, typer.Option("--boxes", help="Fit to both folders' labels.")] = False,
    by: By = "name",
    pattern: Pattern = None,
    max_gap: MaxGap = MAX_GAP_SECONDS,
    clock_offset: ClockOffset = 0.0,
    as_json: AsJson = False,
    read: reading.Options,
) -> None:
    """Find where RGB pixels lie in the thermal image, by default from the pictures alone.

    Example: `poultrydata thermal calibrate rgb tir --out rig.yaml`
    """
    from poultrydata import thermal

    how = pairing(by, pattern, max_gap, clock_offset)
    source = opened(rgb, read)
    fit = thermal.calibrate(source, tir, points=points, boxes=boxes, out=out, **how)
    show(fit, as_json, out=out)
