"""Synthetic recordings as datasets and as files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from poultrydata.core.boxes import Boxes
from poultrydata.core.dataset import Dataset
from poultrydata.core.parallel import parallel_map
from poultrydata.demo.barn import Barn
from poultrydata.demo.flock import BEHAVIOURS
from poultrydata.media.images import write_image


def true_tracks(barn: Barn, video: str = "pen", every: int = 1) -> Dataset:
    """The exact boxes, behaviours and tracks of every `every`th frame. Nothing is drawn."""
    frames = np.arange(0, barn.frames, every)
    images = pd.DataFrame(
        {
            "file": [f"{video}_frame{frame:05d}.jpg" for frame in frames],
            "width": barn.size[0],
            "height": barn.size[1],
            "video": video,
            "frame": frames,
            "time": frames / barn.fps,
        }
    )
    boxes = Boxes.concatenate([barn.boxes(frame) for frame in frames.tolist()])
    boxes = boxes.replace(image=np.repeat(np.arange(len(frames)), barn.birds))
    return Dataset(BEHAVIOURS if barn.dead else BEHAVIOURS[:-1], images, boxes)


def render_footage(
    folder: Path,
    barns: Sequence[Barn],
    *,
    every: int = 10,
    thermal_folder: Path | None = None,
    name: str = "pen{}",
) -> Dataset:
    """Draw every `every`th frame of each recording into `folder`, and return them labelled.

    Each video is called `name` with its number, from 1. With `thermal_folder`, each frame also
    gets a float TIFF in °C of the same name.
    """

    def render(numbered: tuple[int, Barn]) -> Dataset:
        number, barn = numbered
        truth = true_tracks(barn, name.format(number), every)
        paths = [folder.resolve() / file for file in truth.images["file"]]
        for path, frame in zip(paths, truth.images["frame"], strict=True):
            write_image(path, barn.picture(frame))
        if thermal_folder is not None:
            partners = [thermal_folder.resolve() / f"{path.stem}.tif" for path in paths]
            for partner, frame in zip(partners, truth.images["frame"], strict=True):
                write_image(partner, barn.temperatures(frame))
            truth = truth.with_columns(thermal=list(map(str, partners)))
        return truth.with_columns(path=list(map(str, paths)))

    return Dataset.concatenate(list(parallel_map(render, enumerate(barns, start=1))))


def render_labelled(
    folder: Path, barns: Sequence[Barn], *, every: int, thermal_folder: Path, name: str = "pen{}"
) -> Dataset:
    """`render_footage` as a labelling tool leaves it: with no tracks, and no thermal partners."""
    footage = render_footage(folder, barns, every=every, thermal_folder=thermal_folder, name=name)
    return footage.replace(boxes=footage.boxes.replace(track_id=None)).with_columns(thermal="")
