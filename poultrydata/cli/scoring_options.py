"""Options that `evaluate` and `fuse` share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

_CHOOSING = "Choosing on validation"
_NAMING = "Reading predictions"

PredictionFiles = Annotated[
    list[Path],
    typer.Argument(
        metavar="PREDICTIONS...",
        help="For each model, a COCO results file, a CSV of boxes or a folder of text with scores.",
    ),
]
Names = Annotated[
    str | None,
    typer.Option("--names", metavar="A,B", help="Call the models this.", rich_help_panel=_NAMING),
]
ModelClasses = Annotated[
    str | None,
    typer.Option(
        "--model-classes",
        metavar="FILE|A,B",
        help="The models' classes in order, or their data.yaml, if not the truth's.",
        rich_help_panel=_NAMING,
    ),
]
FirstClass = Annotated[
    int | None,
    typer.Option(
        "--first-class",
        min=0,
        max=1,
        metavar="0|1",
        help="The id of the first class in COCO results.",
        show_default="what the boxes show",
        rich_help_panel=_NAMING,
    ),
]
Split = Annotated[
    str | None,
    typer.Option(
        "--split",
        metavar="NAME",
        help="Score test, val, train or all.",
        show_default="the first of these with predictions",
    ),
]
GroupBy = Annotated[
    str | None,
    typer.Option(
        "--group-by",
        metavar="COLUMN",
        help="Resample the values of this column for the intervals.",
        show_default="groups or recordings",
    ),
]
Resamples = Annotated[int, typer.Option("--resamples", min=0, help="0 skips the intervals.")]
ValTruth = Annotated[
    Path | None,
    typer.Option(
        "--val-truth",
        metavar="SRC",
        help="Validation labels, if the truth has no val split.",
        rich_help_panel=_CHOOSING,
    ),
]
ValPredictions = Annotated[
    list[Path] | None,
    typer.Option(
        "--val-predictions",
        metavar="PATH",
        help="Validation predictions that are in a file of their own. Once for each model.",
        rich_help_panel=_CHOOSING,
    ),
]
