"""`poultrydata thermal pair`"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poultrydata.cli import reading
from poultrydata.cli.options import AsJson, comma_list
from poultrydata.cli.printing import show
from poultrydata.cli.thermal.options import (
    Formats,
    PairingOptions,
    Rgb,
    Tir,
    given,
    opened,
    pairing_options,
)
from poultrydata.core.summary import Summarised, Table, counted

if TYPE_CHECKING:
    from poultrydata.core.dataset import Dataset

_PAIRS_SHOWN = 8


@reading.options
@pairing_options
def pair(
    rgb: Rgb,
    tir: Tir = None,
    *,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the pairs as a dataset.")
    ] = None,
    to: Formats = "yolo",
    pairing: PairingOptions,
    as_json: AsJson = False,
    read: reading.Options,
) -> None:
    """List the pairs and the unpaired files. `--out` also takes the photos out of FLIR files.

    Example: `poultrydata thermal pair rgb tir --by time --out pairs`
    """
    from poultrydata import thermal
    from poultrydata.media.output import output_folder
    from poultrydata.thermal.writing import write_pairs

    pairs = thermal.pair(opened(rgb, read), tir, **pairing)
    if out is not None:
        with output_folder(out, "thermal pair", given(rgb, tir)) as folder:
            write_pairs(pairs, folder, comma_list(to))
    show(_PairList(pairs), as_json, out=out)


@dataclass(frozen=True)
class _PairList(Summarised):
    dataset: Dataset

    def summary(self) -> list[Table | str]:
        from poultrydata.formats.ledger import problem_tables

        found = self.as_json()
        rows = [(each["rgb"], each["thermal"]) for each in found["pairs"][:_PAIRS_SHOWN]]
        return [
            f"{counted(len(found['pairs']), 'pair')}. Without a partner: "
            f"{len(found['unpaired_rgb']):,} RGB, {len(found['unpaired_thermal']):,} thermal.",
            Table("The first pairs", ("RGB", "thermal"), rows),
            *problem_tables(self.dataset.problems),
        ]

    def as_json(self) -> dict[str, Any]:
        from poultrydata.thermal.pairing import UNPAIRED_RGB, UNPAIRED_THERMAL

        images, problems = self.dataset.images, self.dataset.problems
        pairs = zip(images["file"], images["thermal"], strict=True)
        return {
            "pairs": [{"rgb": file, "thermal": path} for file, path in pairs if path],
            "unpaired_rgb": [each.file for each in problems if each.code == UNPAIRED_RGB],
            "unpaired_thermal": [each.file for each in problems if each.code == UNPAIRED_THERMAL],
            "problems": [problem.as_json() for problem in problems],
        }
