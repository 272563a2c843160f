"""`poultrydata thermal measure`"""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poultrydata.cli import reading
from poultrydata.cli.options import AsJson, ReportFolder, Workers
from poultrydata.cli.printing import show
from poultrydata.cli.thermal.options import (
    CalibrationName,
    PairingOptions,
    Pictures,
    given,
    opened,
    pairing_options,
)
from poultrydata.core.errors import InputError
from poultrydata.thermal.defaults import MIN_SCORE, PICTURES, STATISTIC

if TYPE_CHECKING:
    from poultrydata.core.dataset import Dataset


def _radiometry(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Reading temperatures")


@reading.options
@pairing_options
def measure(
    source: Annotated[
        Path, typer.Argument(metavar="SRC", help="Thermal files, labelled or not, or RGB labels.")
    ],
    *,
    tir: Annotated[
        Path | None, typer.Option("--thermal", metavar="DIR", help="The partners of RGB images.")
    ] = None,
    calibration: CalibrationName = None,
    out: ReportFolder = None,
    boxes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Detections or tracks, in place of labels.")
    ] = None,
    min_score: Annotated[
        float, typer.Option(metavar="SCORE", help="Leave out detections below this.")
    ] = MIN_SCORE,
    normal: Annotated[
        str | None, typer.Option("--range", metavar="LOW:HIGH", help="Flag °C outside this.")
    ] = None,
    statistic: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="min, mean, max, p95 or p99: for the range, the references and the tracks.",
        ),
    ] = STATISTIC,
    all_pixels: Annotated[
        bool,
        typer.Option("--all-pixels", help="Read every box whole, even where birds overlap."),
    ] = False,
    pictures: Pictures = PICTURES,
    references: Annotated[
        Path | None,
        _radiometry("CSV", "Correct by columns `measured` or `image`, and `reference`."),
    ] = None,
    scale: Annotated[float | None, _radiometry("NUMBER", "Degrees for each count.")] = None,
    offset: Annotated[float, _radiometry("NUMBER", "Degrees to add after scaling.")] = 0.0,
    unit: Annotated[str | None, _radiometry("NAME", "celsius, kelvin or fahrenheit.")] = None,
    emissivity: Annotated[float | None, _radiometry("0..1", "In place of a FLIR file's.")] = None,
    distance: Annotated[float | None, _radiometry("METRES", "In place of a FLIR file's.")] = None,
    pairing: PairingOptions,
    workers: Workers = None,
    as_json: AsJson = False,
    read: reading.Options,
) -> None:
    """Read °C in each box, or in whole frames when nothing is labelled.

    Example: `poultrydata thermal measure heads --thermal tir --calibration rig.yaml --out temps`
    """
    from poultrydata import thermal
    from poultrydata.thermal.rigs import calibration_beside

    images, found = _with_tracks(opened(source, read), boxes)
    measurement = thermal.measure(
        images,
        tir,
        calibration=calibration or (None if images is source else calibration_beside(source)),
        boxes=found,
        min_score=min_score,
        scale=scale,
        offset=offset,
        unit=unit and unit.lower(),
        emissivity=emissivity,
        distance=distance,
        references=references,
        normal=None if normal is None else _range(normal),
        statistic=statistic,
        all_pixels=all_pixels,
        workers=workers,
        **pairing,
    )
    if out is not None:
        from poultrydata.reports.thermal import write_measurement

        inputs = given(source, tir, boxes, references)
        write_measurement(measurement, out, pictures=pictures, workers=workers, inputs=inputs)
    show(measurement, as_json, out=out)


def _with_tracks(
    source: Dataset | Path, boxes: Path | None
) -> tuple[Dataset | Path, Dataset | Path | None]:
    """Reads the CSV that `track` writes, which names frames by video and number."""
    if boxes is not None and boxes.suffix.lower() == ".csv":
        from poultrydata.thermal.pairing import open_images
        from poultrydata.tracking import clock, read_tracks
        from poultrydata.tracking.files import csv_table

        if csv_table.is_table(boxes):
            return clock.numbered(open_images(source)), read_tracks(boxes)
    return source, boxes


def _range(text: str) -> tuple[float, float]:
    number = r"\s*(-?\d+(?:\.\d+)?)\s*"
    ends = re.fullmatch(f"{number}(?::|,|-|\\.\\.){number}", text)
    if ends is None:
        raise InputError(f"--range takes two temperatures such as 38:42.5, not {text!r}.")
    return float(ends[1]), float(ends[2])
