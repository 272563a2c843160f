"""`poultrydata track`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from poultrydata.cli.options import AsJson, comma_list, number_list
from poultrydata.cli.printing import show
from poultrydata.cli.tracking_options import Fps
from poultrydata.tracking.settings import Settings


def _of_video(metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="From video", **more)


def _of_tracker(metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="The tracker", **more)


def track(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SRC", help="Detections in any format or, with --detector, a video or a folder."
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="A .csv, which keeps times and classes, or MOTChallenge .txt."
        ),
    ],
    fps: Fps = None,
    only: Annotated[str, typer.Option(metavar="CLASS,...", help="Track just these classes.")] = "",
    detector: Annotated[
        list[str] | None, _of_video("WEIGHTS", "A detector to run. Several are fused by WBF.")
    ] = None,
    weights: Annotated[str, _of_video("2,1", "The weight of each detector in the fusion.")] = "",
    stride: Annotated[int, _of_video("N", "Look at every Nth frame.", min=1)] = 1,
    device: Annotated[
        str | None, _of_video("NAME", "Such as cpu or cuda:1.", show_default="a GPU if any")
    ] = None,
    method: Annotated[
        str, _of_tracker("NAME", "flock, or the baselines bytetrack and bytetrack-python.")
    ] = Settings.method,
    min_score: Annotated[
        float, _of_tracker("SCORE", "Weaker boxes are ignored.")
    ] = Settings.min_score,
    start_score: Annotated[
        float, _of_tracker("SCORE", "From this score on, a box is probably a bird.")
    ] = Settings.start_score,
    memory: Annotated[
        float | None,
        _of_tracker(
            "SECONDS", "How long a hidden bird is looked for.", show_default="15; ByteTrack 1"
        ),
    ] = None,
    rest_memory: Annotated[
        float, _of_tracker("SECONDS", "How long a bird that was lost at rest is awaited there.")
    ] = Settings.rest_memory,
    fill: Annotated[
        float, _of_tracker("SECONDS", "The longest gap to fill for a moving bird; 0 fills none.")
    ] = Settings.fill,
    as_json: AsJson = False,
) -> None:
    """Give each bird one id through a video, from detections or with a detector.

    Example: `poultrydata track pen.mp4 --detector weights.safetensors --out tracks.csv`
    """
    from poultrydata import tracking
    from poultrydata.media.output import output_file
    from poultrydata.sampling.videos import find_videos
    from poultrydata.tracking.files.writing import check_name
    from poultrydata.tracking.summary import TrackSummary

    shares = number_list(weights, "--weights") or None
    check_name(out, len(find_videos([source])) if detector else 1)
    models = []
    if detector:
        from poultrydata.detectors import load_detector

        models = [load_detector(one, device=device) for one in detector]
    parts = tracking.stream_tracks(
        source,
        detectors=models,
        weights=shares,
        stride=stride,
        fps=fps,
        only=comma_list(only),
        method=method,
        min_score=min_score,
        start_score=start_score,
        memory=memory,
        rest_memory=rest_memory,
        fill=fill,
    )
    summary = TrackSummary()
    with output_file(out, "track", [source]) as staged:
        tracking.write_tracks(summary.passing(parts), staged)
    show(summary, as_json, out=out)
