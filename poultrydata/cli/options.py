"""Arguments and options that mean the same in every command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from poultrydata.core.errors import InputError

Source = Annotated[
    Path, typer.Argument(metavar="SRC", help="A folder, a label file, a data.yaml or a zip.")
]
OutFolder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write.")]
OutFile = Annotated[Path, typer.Option("--out", metavar="FILE", help="The file to write.")]
ReportFolder = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Also write a report to this folder.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]
Seed = Annotated[int, typer.Option("--seed", min=0, help="The same seed gives the same result.")]
Workers = Annotated[
    int | None, typer.Option("--workers", min=1, help="Cores to use.", show_default="all")
]
Cluster = Annotated[
    str | None,
    typer.Option("--cluster", metavar="ADDRESS", help="Run the work on this Dask scheduler."),
]
Parameters = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Give one of the file's parameters."),
]


def comma_list(text: str) -> list[str]:
    """The items of `a,b,c`."""
    return [item.strip() for item in text.split(",") if item.strip()]


def number_list(text: str, flag: str) -> list[float]:
    """The numbers of `2,1,0.5`."""
    try:
        return [float(item) for item in comma_list(text)]
    except ValueError:
        raise InputError(f"{flag} takes numbers such as 2,1, not {text!r}.") from None


def assignments(given: list[str] | None, flag: str = "--set") -> dict[str, str]:
    """The values of a repeated `NAME=VALUE` option."""
    values = {}
    for text in given or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"{flag} takes NAME=VALUE, not {text!r}.")
        values[name.strip()] = value
    return values
