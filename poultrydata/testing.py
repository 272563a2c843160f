"""Hypothesis strategies and a comparison, for testing converters of your own.

from hypothesis import given
from poultrydata.testing import assert_same_labels, datasets

@given(datasets())
def test_round_trip(dataset):
    assert_same_labels(my_reader(my_writer(dataset)), dataset)
"""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from poultrydata.core.boxes import Boxes
from poultrydata.core.dataset import SPLITS, Dataset
from poultrydata.core.errors import require_extra
from poultrydata.media.text import plain_name

require_extra("testing", "hypothesis")

from hypothesis import strategies as st  # noqa: E402

__all__ = ["assert_same_labels", "class_names", "datasets", "file_names", "mutations"]

# Names that have broken a converter: digits, YAML's words, markup, formulas, other scripts.
_AWKWARD = ["0", "1", "007", "no", "null", "chicken head", "Hen", "hen", "a,b", "a: b", "#1", "50%"]
_AWKWARD += ["<b>&", '"x"', "=1+1", "'-1", "{0}", "鸡头", "닭", "مرغ", "Küken"]
_PRINTABLE = st.characters(categories=["L", "N", "P", "S"], include_characters=" ")
_STEMS = [
    "frame001",
    "Frame001",
    "a.b.c",
    "hen (2)",
    "[1]",
    "鸡",
    "닭",
    "مرغ",
    "classes",
    "train",
    "gt",
]
_VALUES = st.sampled_from(
    [b"", b"-1", b"0", b"nan", b"1e999", b"9" * 30, b"null", b"[]", b"{}", b'"x"', b"1,5", b"\xff"]
)
_OPTIONAL: dict[str, st.SearchStrategy[Any]] = {
    "score": st.floats(0, 1).map(lambda score: round(score, 6)),
    "track_id": st.integers(-1, 50),
    "crowd": st.booleans(),
    "difficult": st.booleans(),
}


def class_names() -> st.SearchStrategy[str]:
    """Names with composed accents, and without line breaks or spaces at their ends."""
    made_up = st.text(_PRINTABLE, min_size=1, max_size=8).map(plain_name).filter(bool)
    return st.sampled_from(_AWKWARD) | made_up


def file_names() -> st.SearchStrategy[str]:
    """Relative paths of images, which often differ only in folder, case or suffix."""
    return st.tuples(
        st.sampled_from(["", "video1/", "video2/", "barn 2/day.1/"]),
        st.sampled_from(_STEMS) | st.text("abcXYZ019_-", min_size=1, max_size=6),
        st.sampled_from([".jpg", ".JPG", ".png"]),
    ).map("".join)


@st.composite
def datasets(
    draw: st.DrawFn, *, max_images: int = 5, max_boxes: int = 6, columns: Collection[str] = ()
) -> Dataset:
    """Labelled images without pixels: some empty, with boxes that often touch the edge.

    Args:
        max_boxes: For each image.
        columns: Optional columns of `Boxes` to fill: score, track_id, crowd, difficult.
    """
    classes = draw(st.lists(class_names(), min_size=1, max_size=4, unique=True))
    files = draw(st.lists(file_names(), min_size=1, max_size=max_images, unique=True))

    def each(values: st.SearchStrategy[Any], count: int = len(files)) -> list[Any]:
        return draw(st.lists(values, min_size=count, max_size=count))

    images = {
        "file": files,
        "width": each(st.integers(8, 8000)),
        "height": each(st.integers(8, 8000)),
        "split": each(st.sampled_from(draw(st.sampled_from([("",), SPLITS, ("", *SPLITS)])))),
        "group": each(st.sampled_from(["", "g1", "007", "=A1"])),
        "parent": each(st.sampled_from(["", "", *files])),
        "video": each(st.sampled_from(["", "barn 1.mp4", "鸡舍"])),
        "frame": each(st.integers(-1, 20)),
        "time": each(st.just(np.nan) | st.floats(0, 1e4)),
        "farm": [f"farm {name}" for name in each(class_names())],
    }
    rows, corners = [], []
    for row, size in enumerate(zip(images["width"], images["height"], strict=True)):
        for _ in range(draw(st.integers(0, max_boxes))):
            near = [draw(st.integers(0, n - 1) | st.floats(0, n - 1)) for n in size]
            far = [draw(st.floats(a + 0.5, n)) for a, n in zip(near, size, strict=True)]
            rows.append(row)
            corners.append(near + far)
    class_id = each(st.integers(0, len(classes) - 1), len(rows))
    extra = {name: each(_OPTIONAL[name], len(rows)) for name in sorted(columns)}
    return Dataset(tuple(classes), pd.DataFrame(images), Boxes(rows, corners, class_id, **extra))


@st.composite
def mutations(draw: st.DrawFn, data: bytes) -> bytes:
    """The bytes of a file after it is cut short, loses or gains bytes, or has a value changed."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        stop = draw(st.integers(start, min(len(data), start + 40)))
        values = [found.span() for found in re.finditer(rb'-?[\d.]+|"[^"]*"', data)]
        kind = draw(st.sampled_from(["value", "value", "value", "cut", "swap", "repeat"]))
        if kind == "value" and values:
            start, stop = draw(st.sampled_from(values))
            data = data[:start] + draw(_VALUES) + data[stop:]
        elif kind == "cut":
            data = data[:start]
        else:
            middle = draw(st.binary(max_size=4)) if kind == "swap" else data[start:stop] * 2
            data = data[:start] + middle + data[stop:]
    return data


def assert_same_labels(
    actual: Dataset, expected: Dataset, *, tolerance: float = 0.01, columns: Collection[str] = ()
) -> None:
    """Fail unless both have the same images with the same boxes, in the same order in each.

    Images are matched by `source` or `file` or, failing that, by the names of their files without
    folder and suffix. Classes are matched by name. Sizes must agree where both know them.

    Args:
        tolerance: In pixels.
        columns: Optional columns of `Boxes` that must also agree.
    """
    for name, (our_row, their_row) in _paired_images(actual, expected).items():
        got, wanted = actual.boxes_of(our_row), expected.boxes_of(their_row)
        sizes = actual.sizes[our_row].tolist(), expected.sizes[their_row].tolist()
        if all(map(all, sizes)):
            _assert_equal(f"The size of {name}", *sizes)
        _assert_equal(f"The number of boxes of {name}", len(got), len(wanted))
        _assert_equal(
            f"The list of classes of {name}",
            [actual.classes[i] for i in got.class_id],
            [expected.classes[i] for i in wanted.class_id],
        )
        np.testing.assert_allclose(got.xyxy, wanted.xyxy, rtol=0, atol=tolerance, err_msg=name)
        for column in columns:
            pair = got.filled(column).astype(float), wanted.filled(column).astype(float)
            np.testing.assert_allclose(*pair, atol=1e-6, err_msg=f"{column} of {name}")


def _paired_images(actual: Dataset, expected: Dataset) -> dict[str, tuple[int, int]]:
    def sources(dataset: Dataset) -> list[str]:
        pairs = zip(dataset.images["source"], dataset.images["file"], strict=True)
        return [source or file for source, file in pairs]

    def stems(dataset: Dataset) -> list[str]:
        return [PurePosixPath(file).stem for file in dataset.images["file"]]

    for names_of in (sources, stems):
        ours, theirs = names_of(actual), names_of(expected)
        if sorted(ours) == sorted(set(theirs)) and len(ours) == len(theirs):
            their_row = {name: row for row, name in enumerate(theirs)}
            return {name: (row, their_row[name]) for row, name in enumerate(ours)}
    raise AssertionError(
        f"The images are {sorted(sources(actual))}, and should be {sorted(sources(expected))}."
    )


def _assert_equal(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"{what} is {actual}, and should be {expected}.")
