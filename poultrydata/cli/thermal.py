"""`poultrydata thermal`: pair, calibrate, align and measure."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poultrydata.cli import reading
from poultrydata.cli.options import AsJson, OutFile, OutFolder, Workers, comma_list
from poultrydata.cli.printing import show
from poultrydata.core.errors import InputError

if TYPE_CHECKING:
    from poultrydata.core.dataset import Dataset
    from poultrydata.thermal.pairing import Pairing

thermal = typer.Typer(
    no_args_is_help=True,
    help="Map boxes between RGB and thermal images, and read temperatures.\n\n"
    "Example: `poultrydata thermal calibrate rgb tir --out rig.yaml`",
)


def _pairing(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Pairing the files")


def _radiometry(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Reading temperatures")


Rgb = Annotated[Path, typer.Argument(metavar="RGB", help="The RGB images, or FLIR files.")]
Tir = Annotated[
    Path | None,
    typer.Argument(metavar="[TIR]", help="The thermal files, unless RGB holds or names them."),
]
By = Annotated[str, _pairing("--by", "name|time", "Pair by name, or by the nearest timestamp.")]
Pattern = Annotated[
    str | None, _pairing("--pattern", "REGEX", r"What both names share, such as `shot(\d+)`.")
]
MaxGap = Annotated[float, _pairing("--max-gap", "SECONDS", "How far apart a pair's times may be.")]
ClockOffset = Annotated[
    float, _pairing("--clock-offset", "SECONDS", "How far the thermal camera's clock is ahead.")
]
CalibrationName = Annotated[
    str | None,
    typer.Option(
        "--calibration",
        metavar="FILE",
        help="A file from `calibrate`; or `bclayinghens`, `flir` or `registered`.",
        show_default="calibration.yaml among the images",
    ),
]
Formats = Annotated[str, typer.Option("--to", metavar="FORMAT[,FORMAT]", help="Labels to write.")]
Pictures = Annotated[int, typer.Option(min=0, metavar="N", help="How many images to draw.")]
OptionalFolder = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Also write the result to this folder.")
]


@thermal.command()
@reading.options
def pair(
    rgb: Rgb,
    tir: Tir = None,
    *,
    out: OptionalFolder = None,
    to: Formats = "yolo",
    by: By = "name",
    pattern: Pattern = None,
    max_gap: MaxGap = 0.5,
    clock_offset: ClockOffset = 0.0,
    as_json: AsJson = False,
    read: reading.Options,
) -> None:
    """List the pairs and the unpaired files. `--out` also takes the photos out of FLIR files.

    Example: `poultrydata thermal pair rgb tir --by time --out pairs`
    """
    from poultrydata import thermal as operations
    from poultrydata.media.output import output_folder
    from poultrydata.thermal.listing import PairList
    from poultrydata.thermal.writing import write_pairs

    pairs = operations.pair(_opened(rgb, read), tir, **_options(by, pattern, max_gap, clock_offset))
    if out is not None:
        with output_folder(out, "thermal pair", _given(rgb, tir)) as folder:
            write_pairs(pairs, folder, comma_list(to))
    show(PairList(pairs), as_json, out=out)


@thermal.command()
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
    max_gap: MaxGap = 0.5,
    clock_offset: ClockOffset = 0.0,
    as_json: AsJson = False,
    read: reading.Options,
) -> None:
    """Find where RGB pixels lie in the thermal image, by default from the pictures alone.

    Example: `poultrydata thermal calibrate rgb tir --out rig.yaml`
    """
    from poultrydata import thermal as operations

    pairing = _options(by, pattern, max_gap, clock_offset)
    source = _opened(rgb, read)
    fit = operations.calibrate(source, tir, points=points, boxes=boxes, out=out, **pairing)
    show(fit, as_json, out=out)


@thermal.command()
@reading.options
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
    pictures: Pictures = 50,
    by: By = "name",
    pattern: Pattern = None,
    max_gap: MaxGap = 0.5,
    clock_offset: ClockOffset = 0.0,
    workers: Workers = None,
    as_json: AsJson = False,
    read: reading.Options,
) -> None:
    """Map boxes to the other camera; write registered pairs, and overlays to check by eye.

    Example: `poultrydata thermal align rgb tir --calibration rig.yaml --out aligned`
    """
    from poultrydata import thermal as operations
    from poultrydata.reports.thermal import save_alignment
    from poultrydata.thermal.rigs import calibration_beside

    is_reversed = labels_on == "thermal" and tir is not None
    alignment = operations.align(
        rgb if is_reversed else _opened(rgb, read),
        _opened(tir, read) if is_reversed and tir else tir,
        calibration=calibration or calibration_beside(rgb),
        labels_on=labels_on,
        workers=workers,
        **_options(by, pattern, max_gap, clock_offset),
    )
    formats, inputs = comma_list(to), _given(rgb, tir)
    save_alignment(
        alignment, out, formats, grid=grid, pictures=pictures, workers=workers, inputs=inputs
    )
    show(alignment, as_json, out=out)


@thermal.command()
@reading.options
def measure(
    source: Annotated[
        Path, typer.Argument(metavar="SRC", help="Thermal files, labelled or not, or RGB labels.")
    ],
    *,
    tir: Annotated[
        Path | None, typer.Option("--thermal", metavar="DIR", help="The partners of RGB images.")
    ] = None,
    calibration: CalibrationName = None,
    out: OptionalFolder = None,
    boxes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Detections or tracks, in place of labels.")
    ] = None,
    min_score: Annotated[float, typer.Option(help="Leave out detections below this.")] = 0.25,
    normal: Annotated[
        str | None, typer.Option("--range", metavar="LOW:HIGH", help="Flag °C outside this.")
    ] = None,
    statistic: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="min, mean, max, p95 or p99: for the range, the references and the tracks.",
        ),
    ] = "p99",
    pictures: Pictures = 50,
    references: Annotated[
        Path | None,
        _radiometry("CSV", "Correct by columns `measured` or `image`, and `reference`."),
    ] = None,
    scale: Annotated[float | None, _radiometry("NUMBER", "Degrees for each count.")] = None,
    offset: Annotated[float, _radiometry("NUMBER", "Degrees to add after scaling.")] = 0.0,
    unit: Annotated[str | None, _radiometry("NAME", "celsius, kelvin or fahrenheit.")] = None,
    emissivity: Annotated[float | None, _radiometry("0..1", "In place of a FLIR file's.")] = None,
    distance: Annotated[float | None, _radiometry("METRES", "In place of a FLIR file's.")] = None,
    by: By = "name",
    pattern: Pattern = None,
    max_gap: MaxGap = 0.5,
    clock_offset: ClockOffset = 0.0,
    workers: Workers = None,
    as_json: AsJson = False,
    read: reading.Options,
) -> None:
    """Read °C in each box, or in whole frames when nothing is labelled.

    Example: `poultrydata thermal measure heads --thermal tir --calibration rig.yaml --out temps`
    """
    from poultrydata import thermal as operations
    from poultrydata.thermal.rigs import calibration_beside

    images, found = _with_tracks(_opened(source, read), boxes)
    measurement = operations.measure(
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
        workers=workers,
        **_options(by, pattern, max_gap, clock_offset),
    )
    if out is not None:
        from poultrydata.reports.thermal import save_measurement

        inputs = _given(source, tir, boxes, references)
        save_measurement(measurement, out, pictures=pictures, workers=workers, inputs=inputs)
    show(measurement, as_json, out=out)


def _opened(source: Path, read: reading.Options) -> Dataset | Path:
    """The path itself unless reading options were given, as it may hold more than labels."""
    if not read:
        return source
    from poultrydata.formats import load

    return load(source, **read)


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


def _options(by: str, pattern: str | None, max_gap: float, clock_offset: float) -> Pairing:
    return {"by": by, "pattern": pattern, "max_gap": max_gap, "clock_offset": clock_offset}


def _given(*paths: Path | None) -> list[Path]:
    return [path for path in paths if path is not None]


def _range(text: str) -> tuple[float, float]:
    number = r"\s*(-?\d+(?:\.\d+)?)\s*"
    ends = re.fullmatch(f"{number}(?::|,|-|\\.\\.){number}", text)
    if ends is None:
        raise InputError(f"--range takes two temperatures such as 38:42.5, not {text!r}.")
    return float(ends[1]), float(ends[2])
