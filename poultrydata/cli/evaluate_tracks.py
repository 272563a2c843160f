"""`poultrydata evaluate-tracks`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from poultrydata.cli import tracking_options as shared
from poultrydata.cli.options import AsJson
from poultrydata.cli.printing import show
from poultrydata.tracking.settings import CROSSING_TOLERANCE, CrossingRule


def evaluate_tracks(
    truth: Annotated[
        Path, typer.Argument(metavar="TRUTH", help="True tracks: MOT, CVAT or the CSV of `track`.")
    ],
    tracks: Annotated[
        list[Path], typer.Argument(metavar="TRACKS...", help="The output of one or more trackers.")
    ],
    fps: shared.Fps = None,
    line: shared.Lines = None,
    band: shared.Band = CrossingRule.band,
    min_age: shared.MinAge = CrossingRule.min_age,
    no_recount: shared.NoRecount = CrossingRule.no_recount,
    tolerance: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            min=0,
            help="How early or late a crossing may be.",
            rich_help_panel="Crossings",
        ),
    ] = CROSSING_TOLERANCE,
    as_json: AsJson = False,
) -> None:
    """Score tracks: HOTA, MOTA, IDF1, tracks per bird and, with lines, crossing F1.

    Example: `poultrydata evaluate-tracks gt.txt tracks.txt --fps 30 --line 320,0,320,480`
    """
    from poultrydata import tracking

    rule = CrossingRule(band, min_age, no_recount)
    scores = tracking.evaluate_tracks(
        truth, *tracks, lines=line or [], rule=rule, tolerance=tolerance, fps=fps
    )
    show(scores, as_json)
