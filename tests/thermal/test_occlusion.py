"""A reading is the bird's own, or there is none."""

import numpy as np
import pandas as pd
import pytest

from poultrydata import Boxes, Dataset
from poultrydata.demo.barn import Barn
from poultrydata.thermal import Calibration, measure, write_thermal

FLOOR, PLUMAGE = 24, 31
LEFT, RIGHT = (0, 0, 20, 12), (14, 0, 34, 12)


def read(folder, patches, xyxy, *, class_id=0, score=None, **options):
    frame = np.full((60, 120), FLOOR, np.float32)
    for (left, top, right, bottom), celsius in patches:
        frame[top:bottom, left:right] = celsius
    images = pd.DataFrame({"file": ["a.tiff"], "path": str(write_thermal(folder / "a", frame))})
    boxes = Boxes(np.zeros(len(xyxy)), xyxy, np.broadcast_to(class_id, len(xyxy)), score)
    return measure(Dataset(("hen", "head"), images, boxes), **options).readings


def head(x, y, celsius):
    return (x, y, x + 4, y + 4), celsius


BODIES = [(LEFT, PLUMAGE), (RIGHT, PLUMAGE)]


@pytest.mark.parametrize(
    ("heads", "p99", "flags"),
    [
        ([head(1, 4, 39), head(29, 4, 42)], [39, 42], ["", ""]),
        ([head(1, 4, 39), head(15, 4, 42)], [np.nan, np.nan], ["overlapped"] * 2),
        ([head(1, 4, 42), head(15, 4, 39)], [42, np.nan], ["", "overlapped"]),
        ([head(29, 4, 40)], [np.nan, 40], ["hidden", ""]),
    ],
)
def test_two_birds_that_overlap(tmp_path, heads, p99, flags):
    readings = read(tmp_path, BODIES + heads, [LEFT, RIGHT], normal=(38, 43))
    np.testing.assert_array_equal(readings["p99"], p99)
    assert readings["flags"].tolist() == flags
    whole = read(tmp_path, BODIES + heads, [LEFT, RIGHT], all_pixels=True)
    kept = ["min", "mean", "max", "pixels"]
    pd.testing.assert_frame_equal(readings[kept], whole[kept])
    by_max = read(tmp_path, BODIES + heads, [LEFT, RIGHT], normal=(38, 43), statistic="max")
    np.testing.assert_array_equal(by_max["own_max"], p99)
    assert by_max["flags"].tolist() == flags


def test_regions_can_be_read_whole(tmp_path):
    readings = read(tmp_path, [*BODIES, head(15, 4, 42)], [LEFT, RIGHT], all_pixels=True)
    assert readings[["max", "pixels", "flags"]].to_numpy().tolist() == [[42, 240, ""]] * 2


@pytest.mark.parametrize(
    ("second", "options"), [((1, 4, 5, 8), {"class_id": [0, 1]}), (LEFT, {"score": [0.9, 0.5]})]
)
def test_a_birds_own_head_or_double_is_no_rival(tmp_path, second, options):
    readings = read(tmp_path, [*BODIES, head(1, 4, 40)], [LEFT, second], **options)
    assert readings["p99"].tolist() == [40, 40]


@pytest.mark.parametrize(
    ("body", "celsius", "expected"),
    [(PLUMAGE, PLUMAGE, np.nan), (PLUMAGE, 36, 36), (25, 25, 25)],
    ids=["under another bird", "cold", "dead"],
)
def test_a_cold_head_among_heads(tmp_path, body, celsius, expected):
    heads = [head(20 * n + 6, 20, 40 if n else celsius) for n in range(6)]
    bodies = [((20 * n, 14, 20 * n + 16, 30), PLUMAGE if n else body) for n in range(6)]
    readings = read(tmp_path, bodies + heads, [box for box, _ in heads])
    np.testing.assert_array_equal(readings["p99"], [expected] + [40] * 5)


def test_in_a_crowded_pen_no_bird_gets_anothers_temperature(tmp_path):
    barn, frames = Barn(seed=5, birds=30, dead=1), range(0, 100, 20)
    paths = [str(write_thermal(tmp_path / str(n), barn.temperatures(n))) for n in frames]
    images = pd.DataFrame({"file": list("abcde"), "thermal": paths, "width": 384, "height": 256})
    boxes = Boxes.concatenate([barn.boxes(n) for n in frames])
    birds = Dataset(tuple("wprd"), images, boxes.replace(image=np.repeat(range(5), 30)))
    camera = barn.thermal_camera
    rig = Calibration.from_scale((camera.kx, camera.ky), (camera.bx, camera.by))
    own, whole = (
        measure(birds, calibration=rig, all_pixels=all_pixels).readings["p99"]
        - barn.head_celsius[boxes.track_id - 1]
        for all_pixels in (False, True)
    )
    assert whole.abs().max() > 5
    assert own.abs().max() < 2 and (own.abs() > 0.2).mean() < 0.02 and own.notna().mean() > 0.7
