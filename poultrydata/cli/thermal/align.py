"""`poultrydata thermal align`"""

from __future__ import annotations

from typing import Annotated

import typer

from poultrydata.cli import reading
from poultrydata.cli.options import AsJson, OutFolder, Workers, comma_list
from poultrydata.cli.printing import show
from poultrydata.cli.thermal.options import (
    CalibrationName,
    Formats,
    PairingOptions,
    Pictures,
    Rgb,
    Tir,
    given,
    opened,
    pairing_options,
)
from poultrydata.thermal.defaults import PICTURES


@reading.options
@pairing_options
def align(
    rgb: Rgb,
    tir: Tir = None,
    *,
    out: OutFolder,
    calibration: CalibrationName = None,
    labels_on: Annotated[
        str, typer.Option(metavar="rgb|thermal", help="The camera whose images have the boxes.")
    ] = "rgb",
    to: Formats = "yolo",
    grid: Annotated[
        str, typer.Option(metavar="thermal|rgb", help="The resolution of the registered pairs.")
    ] = "thermal",
    pictures: Pictures = PICTURES,
    pairing: PairingOptions,
    workers: Workers = None,
    as_json: AsJson = False,
    read: reading.Options,
) -> None:
    """Map boxes to the other camera; write registered pairs, and overlays to check by eye.

    Example: `poultrydata thermal align rgb tir --calibration rig.yaml --out aligned`
    """
    from poultrydata import thermal
    from poultrydata.reports.thermal import write_alignment
    from poultrydata.thermal.rigs import calibration_beside

    is_reversed = labels_on == "thermal" and tir is not None
    alignment = thermal.align(
        rgb if is_reversed else opened(rgb, read),
        opened(tir, read) if is_reversed and tir else tir,
        calibration=calibration or calibration_beside(rgb),
        labels_on=labels_on,
        workers=workers,
        **pairing,
    )
    formats, inputs = comma_list(to), given(rgb, tir)
    write_alignment(
        alignment, out, formats, grid=grid, pictures=pictures, workers=workers, inputs=inputs
    )
    show(alignment, as_json, out=out)
