"""The comparison that users test their converters with."""

import pandas as pd
import pytest

from poultrydata import Boxes, Dataset
from poultrydata.testing import assert_same_labels

IMAGES = pd.DataFrame({"file": ["pen/a.jpg"], "width": 200, "height": 100})
HENS = Dataset(("hen",), IMAGES, Boxes([0], [[10, 20, 50, 60]], [0]))


def test_a_format_may_forget_folders_suffixes_and_sizes():
    assert_same_labels(HENS.with_columns(file="a.png", width=0, height=0), HENS)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (HENS.with_columns(file="pen/b.jpg"), "The images are"),
        (HENS.with_columns(width=100, height=200), "The size of pen/a.jpg"),
        (HENS.replace(boxes=Boxes()), "boxes of pen/a.jpg is 0, and should be 1"),
        (HENS.replace(classes=("Hen",)), "classes of pen/a.jpg"),
        (HENS.replace(boxes=HENS.boxes.replace(xyxy=[[10, 20, 49, 60]])), "tolerance"),
    ],
)
def test_each_kind_of_difference_is_named(wrong, message):
    with pytest.raises(AssertionError, match=message):
        assert_same_labels(wrong, HENS)
