"""`poultrydata count`"""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from poultrydata.cli import tracking_options as shared
from poultrydata.cli.options import AsJson, ReportFolder
from poultrydata.cli.printing import show
from poultrydata.core.errors import InputError
from poultrydata.core.summary import Summarised
from poultrydata.tracking.settings import Alarms, CrossingRule


def _of_behaviour(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Behaviour")


def count(
    source: Annotated[
        Path,
        typer.Argument(metavar="TRACKS", help="Tracks or, with --preview, a video or a picture."),
    ],
    out: ReportFolder = None,
    video: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="The footage or its folder, for times and an annotated video."
        ),
    ] = None,
    fps: shared.Fps = None,
    zone: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]X,Y,X,Y...", help="Two opposite corners or a polygon; repeat for more."
        ),
    ] = None,
    preview: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.png", help="Only draw a grid, lines and zones on a first frame."
        ),
    ] = None,
    line: shared.Lines = None,
    band: shared.Band = CrossingRule.band,
    min_age: shared.MinAge = CrossingRule.min_age,
    no_recount: shared.NoRecount = CrossingRule.no_recount,
    dead_after: Annotated[
        float, _of_behaviour("SECONDS", "Warn of a bird that is classed as dead for this long.")
    ] = Alarms.dead_after,
    inactive_after: Annotated[
        float, _of_behaviour("SECONDS", "Warn of a bird that keeps still for this long.")
    ] = Alarms.inactive_after,
    dead_class: Annotated[
        str | None, _of_behaviour("NAME", "The class of dead birds, if it is not called dead.")
    ] = None,
    pixels_per_metre: Annotated[
        float | None, _of_behaviour("N", "Also give distances in metres.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Count tracked birds across lines and in zones, and time their behaviours.

    Example: `poultrydata count tracks.csv --line door=320,0,320,480 --video pen.mp4 --out report`
    """
    from poultrydata import tracking
    from poultrydata.media.output import output_folder

    if preview is not None:
        if out is not None:
            raise InputError("--preview counts nothing.", fix="Give either --preview or --out.")
        show(_preview(video or source, preview, line or [], zone or []), as_json, out=preview)
        return
    inputs = [source, *filter(None, [video])]
    with output_folder(out, "count", inputs) if out else nullcontext() as folder:
        counts = tracking.count(
            source,
            lines=line or [],
            zones=zone or [],
            video=video,
            fps=fps,
            rule=CrossingRule(band, min_age, no_recount),
            dead_after=dead_after,
            inactive_after=inactive_after,
            dead_class=dead_class,
            pixels_per_metre=pixels_per_metre,
        )
        if folder is not None:
            from poultrydata.reports.flock import fill_folder

            fill_folder(counts, folder)
    show(counts, as_json, out=out)


@dataclass(frozen=True)
class _Previewed(Summarised):
    width: int
    height: int

    def summary(self) -> list[str]:
        return [f"The picture is {self.width}x{self.height}, with x to the right and y downwards."]

    def as_json(self) -> dict[str, Any]:
        return {"width": self.width, "height": self.height}


def _preview(source: Path, out: Path, lines: list[str], zones: list[str]) -> _Previewed:
    from poultrydata.media.images import IMAGE_SUFFIXES, read_image, write_image
    from poultrydata.media.output import output_file
    from poultrydata.reports import annotation
    from poultrydata.tracking.files.reading import is_video
    from poultrydata.tracking.places import Line, Zone, check_in_picture, named

    if out.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError("a preview is a picture.", file=out, fix="End the name in .png or .jpg.")
    if source.is_dir():  # Of footage, or a MOT sequence with its frames in img1.
        inside = sorted([*source.glob("[!.]*"), *source.glob("img1/[!.]*")])
        shown = (path for path in inside if is_video(path) or path.suffix.lower() in IMAGE_SUFFIXES)
        source = next(shown, source)
    is_picture = source.suffix.lower() in IMAGE_SUFFIXES
    if not is_picture and not is_video(source):
        raise InputError("this has no picture to draw on.", file=source, fix="Add --video FILE.")
    places: list[Line | Zone] = [*named(lines, Line), *named(zones, Zone)]
    picture = read_image(source) if is_picture else annotation.first_picture(source)
    height, width = picture.shape[:2]
    check_in_picture(places, (width, height))
    with output_file(out, "count", [source]) as staged:
        write_image(staged, annotation.preview(picture, places))
    return _Previewed(width, height)
