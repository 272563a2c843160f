"""The arguments and options that the thermal commands share."""

from __future__ import annotations

from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poultrydata.cli import reading
from poultrydata.cli.bundles import Command, bundled, keyword
from poultrydata.thermal.defaults import MAX_GAP_SECONDS

if TYPE_CHECKING:
    from poultrydata.core.dataset import Dataset


PairingOptions = dict[str, Any]  # Keyword arguments for `thermal.pair`.

Rgb = Annotated[Path, typer.Argument(metavar="RGB", help="The RGB images, or FLIR files.")]
Tir = Annotated[
    Path | None,
    typer.Argument(metavar="[TIR]", help="The thermal files, unless RGB holds or names them."),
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


def _pairing(name: str, kind: Any, default: object, metavar: str, text: str) -> Parameter:
    option = typer.Option(metavar=metavar, help=text, rich_help_panel="Pairing the files")
    return keyword(name, Annotated[kind, option], default)


_PAIRING = (
    _pairing("by", str, "name", "name|time", "Pair by name, or by the nearest timestamp."),
    _pairing("pattern", str | None, None, "REGEX", r"What both names share, such as `shot(\d+)`."),
    _pairing("max_gap", float, MAX_GAP_SECONDS, "SECONDS", "How far apart a pair's times may be."),
    _pairing("clock_offset", float, 0.0, "SECONDS", "How far the thermal camera's clock is ahead."),
)


def pairing_options(command: Command) -> Command:
    """Give a command the pairing options, which reach it together as its parameter `pairing`."""
    return bundled(command, "pairing", _PAIRING)


def given(*paths: Path | None) -> list[Path]:
    return [path for path in paths if path is not None]
