"""How many planted copies and real recordings the pixel search finds, with no name to go by.

Run `python benchmarks/leaks.py`, with POULTRYDATA_SAMPLES set to the folder of real datasets.
"""

from __future__ import annotations

import os
import random
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from poultrydata import Dataset, load
from poultrydata.augmentation import OPERATIONS
from poultrydata.leakage import Grouping, find_groups
from poultrydata.media.images import Pixels, encode_image, read_image, write_image
from poultrydata.reports.drawing import shrink

Change = Callable[[Pixels, random.Random], Pixels]

HEALTH_PICTURES = [
    *map(str, (1021, 1022, 1024, 1025, 1027, 1028, 1029, 1030, 1033)),
    *(f"C1 ({number})" for number in (1, 10, 11, 13, 15, 18, 23, 32, 37, 8)),
    *(f"wild ({number})" for number in (282, 283, 285, 287, 292, 293)),
]


def augmented(name: str, pixels: Pixels, rng: random.Random) -> Pixels:
    operation = OPERATIONS[name]()
    return operation.apply(pixels, operation.draw(rng))


def crop(pixels: Pixels, rng: random.Random) -> Pixels:
    height, width = (round(0.8 * side) for side in pixels.shape[:2])
    top, left = rng.randint(0, pixels.shape[0] - height), rng.randint(0, pixels.shape[1] - width)
    return pixels[top : top + height, left : left + width]


def heavy_jpeg(pixels: Pixels, rng: random.Random) -> Pixels:
    data = np.frombuffer(encode_image(pixels, ".jpg", quality=10), np.uint8)
    return cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)


CHANGES: dict[str, Change] = {
    **{name: partial(augmented, name) for name in OPERATIONS},
    "quarter-turn": lambda pixels, rng: np.rot90(pixels, rng.choice((1, 3))),
    "crop": crop,
    "jpeg": heavy_jpeg,
}


def plant(
    originals: Sequence[Pixels], folder: Path, depths: Sequence[int], seed: int = 0
) -> pd.DataFrame:
    """Write each original, and one copy for each of `depths` with that many changes stacked."""
    rng, rows = random.Random(seed), []
    for source, original in enumerate(originals):
        singles = rng.sample(list(CHANGES), len(CHANGES))
        for depth in (0, *depths):
            names = [singles.pop()] if depth == 1 else rng.sample(list(CHANGES), depth)
            pixels = original
            for name in names:
                pixels = np.ascontiguousarray(CHANGES[name](pixels, rng))
            path = folder / f"{rng.getrandbits(48)}.jpg"
            write_image(path, pixels)
            rows.append((str(path), source, depth, "+".join(names)))
    return pd.DataFrame(rows, columns=["path", "source", "depth", "changes"])


def search(paths: Sequence[str]) -> Grouping:
    """The groups of unlabelled pictures, by pixels alone."""
    table = pd.DataFrame({"file": list(paths), "path": list(paths), "labelled": False})
    return search_renamed(Dataset((), table))


def search_renamed(dataset: Dataset) -> Grouping:
    """The groups by pixels and boxes, with shuffled numbers for names."""
    numbers = np.random.default_rng(0).permutation(len(dataset))
    images = dataset.images[["path", "width", "height", "labelled", "split"]]
    renamed = dataset.replace(images=images.assign(file=[f"{number}.jpg" for number in numbers]))
    return find_groups(renamed, ignore=["timestamps"])


def score_copies(planted: pd.DataFrame) -> None:
    """Search with one copy of each original at a time, so that no copy is found through another."""
    turn, found, unrelated = planted.groupby("source").cumcount(), [], 0
    for number in range(1, turn.max() + 1):
        chosen = planted[turn.isin([0, number])]
        grouping, source = search(chosen["path"].tolist()), chosen["source"].to_numpy()
        original = np.flatnonzero(chosen["depth"] == 0)[source]
        family, group = grouping.families, grouping.group
        found.append(chosen.assign(copy=family == family[original], leak=group == group[original]))
        links = grouping.links[grouping.links["kind"] != "camera"]
        unrelated += np.sum(source[links["first"]] != source[links["second"]])
    copies = pd.concat(found).query("depth > 0")
    print(f"  of {len(copies)} copies, found: {copies['leak'].sum()} ({copies['leak'].mean():.1%})")
    print(f"  found and called a copy: {copies['copy'].sum()} ({copies['copy'].mean():.1%})")
    print(f"  links between different originals: {unrelated}")


def held_out(samples: Path) -> list[Pixels]:
    """Pictures of different scenes. No copy of any was used to choose a threshold."""
    stills = {
        path.name.partition(".rf.")[0]: path
        for path in sorted(samples.glob("roboflow-chicken-coco/**/*.jpg"))
        if "_mp4" not in path.name
    }
    health = {path.stem: path for path in samples.glob("feathersense-health/**/*.jpg")}
    paths = [*stills.values(), *(health[name] for name in HEALTH_PICTURES)]
    return [shrink(read_image(path), 640)[0] for path in paths]


def score_recordings(samples: Path, folder: Path) -> None:
    rows = []
    for video in sorted(samples.glob("video-poultry/*")):
        with av.open(video) as container:
            for number, frame in enumerate(container.decode(video=0)):
                if number % 6 == 3:
                    path = folder / f"{video.stem}-{number}.jpg"
                    write_image(path, frame.to_ndarray(format="rgb24"))
                    scene = video.stem.removesuffix("_boxes_mjpeg")  # The fox clip, again.
                    rows.append((str(path), scene, number))
    frames = pd.DataFrame(rows, columns=["path", "scene", "number"])
    for every in (6, 24, 48):
        chosen = frames[frames["number"] % every == 3]
        index = adjusted_rand_score(chosen["scene"], search(chosen["path"].tolist()).group)
        print(f"Every {every}th frame ({len(chosen)} frames): adjusted Rand index {index:.3f}")


def score_published_sets(samples: Path) -> None:
    for name in ("roboflow-chicken-coco", "feathersense-health"):
        kinds = search_renamed(load(samples / name)).leaks()["kind"]
        print(f"{name}, renamed: {len(kinds)} leaks, {kinds.value_counts().to_dict()}")
    broilers = load(samples / "iccke-broilers-voc")
    # By the clock in the corner of the frames.
    day = broilers.images["folder"].replace({"Frames5": "Frames4", "Frames8": "Frames7"})
    paths = broilers.images["path"].tolist()
    for how, grouping in (("with", search_renamed(broilers)), ("without", search(paths))):
        days = day.groupby(grouping.group).nunique()
        print(f"iccke-broilers-voc {how} boxes: {(days > 1).sum()} of {len(days)} groups mix days")


def main() -> None:
    samples = Path(os.environ["POULTRYDATA_SAMPLES"])
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["POULTRYDATA_CACHE"] = scratch
        originals = held_out(samples)
        print(f"{len(originals)} originals, each with every single change")
        score_copies(plant(originals, Path(scratch), [1] * len(CHANGES)))
        print(f"{len(originals)} originals, each with four stacked copies")
        score_copies(plant(originals, Path(scratch), [2, 2, 3, 3], seed=1))
        score_recordings(samples, Path(scratch))
        score_published_sets(samples)


if __name__ == "__main__":
    main()
