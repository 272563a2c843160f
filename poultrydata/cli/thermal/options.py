"""The arguments and options that the thermal commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poultrydata.cli import reading

if TYPE_CHECKING:
    from poultrydata.core.dataset import Dataset
    from poultrydata.thermal.pairing import Pairing


def _pairing(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Pairing the files")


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


def opened(source: Path, read: reading.Options) -> Dataset | Path:
    """The path itself unless reading options were given, as it may hold more than labels."""
    if not read:
        return source
    from poultrydata.formats import load

    return load(source, **read)


def pairing(by: str, pattern: str | None, max_gap: float, clock_offset: float) -> Pairing:
    return {"by": by, "pattern": pattern, "max_gap": max_gap, "clock_offset": clock_offset}


def given(*paths: Path | None) -> list[Path]:
    return [path for path in paths if path is not None]
