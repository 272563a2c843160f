"""Running a detector over images and video."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pandas as pd

from poultrydata import formats
from poultrydata.core.boxes import Boxes
from poultrydata.core.dataset import Dataset
from poultrydata.core.errors import InputError
from poultrydata.core.parallel import available_cores, parallel_map
from poultrydata.core.progress import progress
from poultrydata.detectors.inference import LEAST_SCORE, WindowedDetector
from poultrydata.detectors.loading import load_detector
from poultrydata.detectors.protocol import Detector
from poultrydata.media.images import IMAGE_SUFFIXES, Pixels, image_size, read_image
from poultrydata.media.output import StrPath
from poultrydata.tracking.detecting import detect_video
from poultrydata.tracking.files.reading import is_video


def predict(
    detector: Detector | StrPath,
    source: Dataset | StrPath,
    *,
    split: str | None = None,
    min_score: float = LEAST_SCORE,
    device: str | None = None,
) -> Dataset:
    """A detector's scored boxes on whole images, ready for `evaluate`, `fuse` or `track`.

    Args:
        detector: A `Detector`, or anything that `load_detector` opens.
        source: An image, a video, a folder of images, or a dataset. Its labels are not used.
        split: Only the images of this split.
        min_score: Boxes that score less are left out. The default keeps all that AP needs.
    """
    if not isinstance(source, Dataset):
        source = Path(source)
        if not source.exists():
            raise InputError("there is no such file or folder.", file=source, fix="Check the path.")
        if not is_video(source):
            source = _images_at(source)
    if split and not (isinstance(source, Dataset) and len(source := source.in_split(split))):
        raise InputError(f"No image is in the {split} split.", fix="Leave the split out.")
    if isinstance(detector, str | os.PathLike):
        detector = load_detector(detector, device=device)
    if isinstance(detector, WindowedDetector):
        detector = replace(detector, least_score=min_score)
    found = (
        predict_dataset(detector, source)
        if isinstance(source, Dataset)
        else detect_video(source, [detector])
    )
    return found.replace(boxes=found.boxes[found.boxes.filled("score") >= min_score])


def predict_dataset(detector: Detector, dataset: Dataset) -> Dataset:
    require_pixels(dataset)
    pictures = parallel_map(read_image, dataset.images["path"].tolist())
    boxes = _detect(detector, progress(pictures, "Predicting", len(dataset)))
    ran_on_all = dataset.with_columns(labelled=True)
    return ran_on_all.replace(classes=detector.classes, boxes=boxes, problems=())


def require_pixels(dataset: Dataset) -> None:
    """Refuse a dataset that has labels for images that are not there."""
    missing = dataset.images["file"][dataset.images["path"] == ""]
    if len(missing):
        raise InputError(
            f"{len(missing):,} of {len(dataset):,} images are missing, such as {missing.iloc[0]}.",
            fix="Put the images beside their labels.",
        )


def _images_at(path: Path) -> Dataset:
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        return formats.load(path)
    width, height = image_size(path)
    row = {"file": path.name, "path": str(path.resolve()), "width": width, "height": height}
    return Dataset((), pd.DataFrame([row]))


def _detect(detector: Detector, pictures: Iterable[Pixels]) -> Boxes:
    parts, done, remaining = [Boxes(score=())], 0, iter(pictures)
    while batch := list(islice(remaining, max(8, available_cores()))):
        boxes = detector.detect(batch)
        if not isinstance(boxes, Boxes) or boxes.score is None:
            raise InputError(f"{type(detector).__name__}.detect must return Boxes with scores.")
        if len(boxes) and not 0 <= boxes.image.min() <= boxes.image.max() < len(batch):
            raise InputError(f"{type(detector).__name__}.detect gave a box for no picture.")
        parts.append(boxes.replace(image=boxes.image + done))
        done += len(batch)
    return Boxes.concatenate(parts)
