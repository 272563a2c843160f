"""`poultrydata thermal calibrate`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from poultrydata.cli import reading
from poultrydata.cli.options import AsJson, OutFile
from poultrydata.cli.printing import show
from poultrydata.cli.thermal.options import (
    PairingOptions,
    Rgb,
    Tir,
    opened,
    pairing_options,
)


@reading.options
@pairing_options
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
    pairing: PairingOptions,
    as_json: AsJson = False,
    read: reading.Options,
) -> None:
    """Find where RGB pixels lie in the thermal image, by default from the pictures alone.

    Example: `poultrydata thermal calibrate rgb tir --out rig.yaml`
    """
    from poultrydata import thermal

    source = opened(rgb, read)
    fit = thermal.calibrate(source, tir, points=points, boxes=boxes, out=out, **pairing)
    show(fit, as_json, out=out)
