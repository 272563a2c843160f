"""`poultrydata receptive-field`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from poultrydata.cli import reading
from poultrydata.cli.options import AsJson, Source
from poultrydata.cli.printing import show
from poultrydata.detectors.defaults import FIELD_PICTURES, FIELD_STRIDE


@reading.options
def receptive_field(
    src: Source,
    weights: Annotated[
        list[Path], typer.Argument(metavar="WEIGHTS...", help="`.safetensors` or `.pt` files.")
    ],
    read: reading.Options,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="Also draw them into this PNG.")
    ] = None,
    stride: Annotated[
        int, typer.Option(help="Which of the maps that the head reads: 8, 16 or 32.")
    ] = FIELD_STRIDE,
    pictures: Annotated[
        int, typer.Option(min=1, help="How many pictures to average over.")
    ] = FIELD_PICTURES,
    device: Annotated[
        str | None, typer.Option(help="Such as cpu or cuda:1.", show_default="a GPU, if any")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure how much of a picture one cell of each trained network really looks at.

    Example: `poultrydata receptive-field farm/images r18.safetensors fcbd.safetensors --out f.png`
    """
    from poultrydata.harness import receptive_fields

    result = receptive_fields.receptive_field(
        src,
        *weights,
        out=out,
        stride=stride,
        pictures=pictures,
        device=device,
        **read,
    )
    show(result, as_json, out=out)
