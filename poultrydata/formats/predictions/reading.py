"""Predictions from any tool, joined to the images and classes of a truth."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from poultrydata import formats
from poultrydata.core.boxes import Boxes
from poultrydata.core.dataset import Dataset
from poultrydata.core.errors import InputError, Problem
from poultrydata.core.summary import counted
from poultrydata.formats.classlists import given_classes
from poultrydata.formats.predictions import classes as class_join
from poultrydata.formats.predictions import fit
from poultrydata.formats.predictions.agreement import GIVE_THE_TRUTH, refuse_other_keys
from poultrydata.formats.predictions.classes import NAME_THE_CLASSES, NO_CLASS, JoinedClasses
from poultrydata.formats.predictions.images import join_images
from poultrydata.formats.predictions.results import Results, encode_results, read_results
from poultrydata.media.output import StrPath, write_whole

Predictions = Dataset | StrPath
ModelClasses = Sequence[str] | StrPath  # Names, "hen,egg", a data.yaml or a list in a text file.

_KINDS = "Give a COCO results file (.json), or a folder of YOLO text with scores."
_NUMBER = re.compile(r"-?\d{1,18}")
_FILES_AT_ONCE = 2  # Each takes twice its size in memory while it is read.
_PICKLES = {".pkl", ".pickle", ".pth", ".pt"}


def read_predictions(
    source: Predictions | Results,
    truth: Dataset,
    *,
    split: str | None = None,
    classes: ModelClasses | None = None,
    first_class: int | None = None,
) -> Dataset:
    """Predictions with exactly the images and classes of `truth`.

    `labelled` is False for the images that the predictions do not mention. An image that the truth
    lacks is refused, and so are ids and boxes that evidently follow another convention.

    Args:
        source: A COCO results file, YOLO text with scores, labels in any format, or a `Dataset`.
        split: The split that is meant where an id or a name occurs in several.
        classes: The model's class names in its own order, if they are not the truth's.
        first_class: Whether a results file counts its classes from 0 or from 1.
    """
    names = None if classes is None else given_classes(classes).names
    if isinstance(source, Dataset):
        return _join(Results.of(source), truth, split, names, first_class)
    found = source if isinstance(source, Results) else _results_or_path(source)
    with _blaming(found if isinstance(found, Path) else found.file):
        results = _read_labels(found, truth, split, names) if isinstance(found, Path) else found
        return _join(results, truth, split, names, first_class)


@contextmanager
def read_ahead(sources: Iterable[Predictions]) -> Iterator[Iterator[Predictions | Results]]:
    """The sources for `read_predictions`, with results files being read while the truth loads."""
    pool = ThreadPoolExecutor(_FILES_AT_ONCE)
    try:
        yield pool.map(lambda s: s if isinstance(s, Dataset) else _results_or_path(s), sources)
    finally:
        pool.shutdown(cancel_futures=True)


def read_together(sources: Sequence[Predictions]) -> list[Dataset]:
    """Several models' predictions without a truth, keyed alike so that they can be fused."""
    with read_ahead(sources) as opened:
        results = [one if isinstance(one, Results) else None for one in opened]
    filled = [one for one in results if one is not None and len(one.boxes)]
    by_file = all(one.file_names for one in filled) or any(one is None for one in results)
    by_class = all(one.category_names for one in filled) or any(one is None for one in results)
    datasets = [
        _read_alone(source) if one is None else one.as_dataset(by_file, by_class)
        for source, one in zip(sources, results, strict=True)
    ]
    refuse_other_keys(datasets, ids_in_doubt=not by_file and any(one.file_names for one in filled))
    return datasets


def write_predictions(dataset: Dataset, path: StrPath) -> None:
    """Write a COCO results file that `read_predictions` and pycocotools both read.

    Images and classes keep the ids of their COCO file, and each entry also carries their names.
    """
    write_whole(path, encode_results(dataset))


def _results_or_path(source: StrPath) -> Results | Path:
    path = Path(source)
    if path.suffix.lower() in _PICKLES:
        raise InputError(
            "this is a pickle, which can run code when it is read.",
            file=path,
            fix="Give the COCO results instead: MMDetection's *.bbox.json, Detectron2's "
            "coco_instances_results.json or Ultralytics' predictions.json.",
        )
    return read_results(path) or path


@contextmanager
def _blaming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if path and (not error.file or (path.is_dir() and (path / error.file).is_file())):
            error.file = str(path / (error.file or ""))
        raise


def _read_alone(source: Predictions) -> Dataset:
    if isinstance(source, Dataset):
        return source
    try:
        with _blaming(Path(source)):
            return formats.load(source, predictions=True)
    except InputError as error:
        if "--image-size" in error.fix:
            error.fix = GIVE_THE_TRUTH
        raise


def _read_labels(path: Path, truth: Dataset, split: str | None, names: list[str] | None) -> Results:
    """Predictions in a label format, which take their images' names and sizes from the truth."""
    chosen = truth.images["split"] == split
    try:
        try:
            reading = formats.read_source(path, predictions=True, like=truth, classes=names)
        except InputError:
            if not chosen.any():
                raise
            like = truth.select(chosen)  # The same names may come again in another split.
            reading = formats.read_source(path, predictions=True, like=like, classes=names)
    except InputError as error:
        # The loader's advice names options that are the truth's here.
        if "--classes" in error.fix:
            error.fix = NAME_THE_CLASSES
        elif "--images" in error.fix:
            error.fix = "Say which split they are for with --split, or keep the images' folders."
        elif path.exists() and ("formats are" in error.fix or "YOLO row" in error.fix):
            error.fix = _KINDS
        error.fix = error.fix.partition("To go on without")[0].strip()
        raise
    dataset = reading.dataset
    lost = [p for p in dataset.problems if p.code == "dropped-not-a-number"]
    if lost:
        raise InputError(
            f"{counted(len(lost), 'prediction')} cannot be used. The first: {lost[0]}",
            fix="Check that the model's training did not diverge.",
        )
    return Results.of(dataset, order_assumed=reading.format == "yolo" and names is None)


def _join(
    results: Results, truth: Dataset, split: str | None, names: list[str] | None, first: int | None
) -> Dataset:
    boxes = results.boxes
    if not (np.isfinite(boxes.xyxy).all() and np.isfinite(boxes.filled("score")).all()):
        raise InputError(
            "A predicted box or score is not a finite number.",
            fix="Check that the model's training did not diverge.",
        )
    rows, by_id = join_images(results.image_ids, results.file_names, boxes, truth, split)
    boxes = boxes.replace(image=rows[boxes.image])
    if results.file:
        _refuse_other_layouts(boxes, truth)
    class_ids, remark = _join_classes(results, boxes, truth, by_id, names, first)
    if class_ids != tuple(range(len(class_ids))):
        class_id = np.array(class_ids, np.int64)[boxes.class_id]
        boxes = boxes.replace(class_id=class_id)
        boxes = boxes[class_id != NO_CLASS] if NO_CLASS in class_ids else boxes
    labelled = np.zeros(len(truth), bool)
    labelled[rows if results.mentioned is None else rows[results.mentioned]] = True
    problems = (Problem("", None, "classes-joined", remark),) if remark else ()
    images = truth.images.assign(labelled=labelled)
    return truth.replace(images=images, boxes=boxes, problems=problems)


def _join_classes(
    results: Results,
    boxes: Boxes,
    truth: Dataset,
    follows_coco: bool,
    names: list[str] | None,
    first: int | None,
) -> JoinedClasses:
    labels = results.category_names or [str(id_) for id_ in results.category_ids]
    # Digits are names only in a truth whose classes are called so too.
    are_names = results.category_names and not set(labels).isdisjoint(truth.classes)
    if not are_names and all(_NUMBER.fullmatch(label) for label in labels):
        numbers = [int(label) for label in labels]
        return class_join.by_number(
            numbers, boxes, truth, follows_coco=follows_coco, names=names, first=first
        )
    used = np.flatnonzero(np.bincount(boxes.class_id)).tolist()
    joined = class_join.by_name(labels, used, truth)
    if results.order_assumed and len(labels) > 1:
        votes = fit.class_votes(boxes, len(labels), truth.boxes, len(truth.classes))
        class_join.refuse_other_order(votes, range(len(labels)), joined.ids, truth)
    return joined


def _refuse_other_layouts(boxes: Boxes, truth: Dataset) -> None:
    """Stop if the four numbers of `bbox` are evidently not left, top, width and height."""
    if not len(boxes) or not len(truth.boxes):
        return
    witnesses = fit.confident(boxes, truth.boxes)
    if witnesses.xyxy.max() <= 2 < truth.boxes.xyxy.max() / 8:
        raise InputError(
            "its boxes lie within two pixels of the corner, so these are shares of the image.",
            fix="COCO results are in pixels: multiply by the width and the height.",
        )
    own = fit.best_overlaps(witnesses, truth.boxes)
    if np.count_nonzero(own) > len(own) / 2:
        return
    first, second = witnesses.xyxy[:, :2], witnesses.wh
    layouts = {
        "two corners": (first, second),
        "the centre and the size": (first - second / 2, first + second / 2),
    }
    for meaning, corners in layouts.items():
        other = fit.best_overlaps(witnesses.replace(xyxy=np.hstack(corners)), truth.boxes)
        needed = max(3.0 * int(np.count_nonzero(own)), len(own) / 4)
        if fit.fits_better(other, own) and np.count_nonzero(other) > needed:
            raise InputError(
                f"its boxes fit the truth only if `bbox` is read as {meaning}.",
                fix="COCO results hold left, top, width and height: write them so.",
            )
