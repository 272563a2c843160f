"""What the writing commands do with awkward names, and when a run goes wrong."""

import errno
import shutil

import pandas as pd
import pytest

from poultrydata import InputError, load, save
from poultrydata.media.output import output_folder
from poultrydata.reports.thermal import write_alignment, write_measurement
from poultrydata.thermal import align, measure
from poultrydata.tracking import write_tracks


def words(command, pen, out):
    return {
        "pair": ["pair", pen.rgb, pen.tir],
        "align": ["align", pen.rgb, pen.tir, "--calibration", pen.file],
        "measure": ["measure", pen.tir],
    }[command] + ["--out", out]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", ["pair", "align", "measure"])
def test_the_output_is_never_inside_a_source_or_another_runs(command, pen, tmp_path, cli):
    inside = cli("thermal", *words(command, pen, pen.tir / "out"))
    assert inside.status == 2 and "overlaps" in inside.stderr
    with output_folder(tmp_path / "out", f"thermal {command}"):
        assert "another run" in cli("thermal", *words(command, pen, tmp_path / "out")).stderr


@pytest.mark.parametrize(
    ("fault", "status"), [(OSError(errno.ENOSPC, "No space left"), 2), (KeyboardInterrupt(), 130)]
)
@pytest.mark.parametrize("command", ["align", "measure"])
def test_a_failed_run_keeps_the_last(command, fault, status, pen, tmp_path, cli, monkeypatch):
    given = ["thermal", *words(command, pen, tmp_path / "out"), "--pictures", 1]
    assert cli(*given).status == 0
    before = contents(tmp_path)
    assert not [path for path in before if ".staged" in str(path)]

    def fail(*_, **__):
        raise fault

    monkeypatch.setattr("poultrydata.reports.thermal.write_image", fail)
    assert cli(*given).status == status
    assert contents(tmp_path) == before


def test_names_stay_text_and_inside_the_output(pen, tmp_path):
    files = ["../x.jpg", "=1+1.jpg", "<script>.jpg", "a.jpg", "A.png"]
    heads = pen.heads.with_columns(file=files).replace(classes=("=1+1",))
    result = measure(heads, calibration=pen.rig)
    write_measurement(result, tmp_path / "a" / "read")
    write_alignment(align(heads, calibration=pen.rig), tmp_path / "a" / "aligned", ["voc"])
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == ["aligned", "read"]
    for folder in ("read/pictures", "aligned/overlays"):
        drawn = {str(path).lower() for path in (tmp_path / "a" / folder).rglob("*.jpg")}
        assert len(drawn) == 5
    for table in ("read/readings.csv", "aligned/boxes.csv"):
        assert set(pd.read_csv(tmp_path / "a" / table)["class"]) == {"'=1+1"}
    assert len(load(tmp_path / "a" / "aligned" / "registered")) == 5
    assert "<script>" not in result._repr_html_()


def test_a_calibration_among_the_images_is_found(pen, tmp_path, cli):
    save(pen.heads, tmp_path / "pairs", "coco")
    assert "need a calibration" in cli("thermal", "measure", tmp_path / "pairs").stderr
    shutil.copy(pen.file, tmp_path / "pairs" / "calibration.yaml")
    readings = cli("thermal", "measure", tmp_path / "pairs", "--json").json["readings"]
    assert len(readings) == len(pen.heads.boxes)


@pytest.mark.parametrize("name", ["tracks.csv", "tracks.txt"])
def test_tracks_from_a_file_give_each_birds_spread(name, pen, tmp_path, cli):
    write_tracks(pen.heads, tmp_path / name)
    given = [pen.rgb, "--thermal", pen.tir, "--calibration", pen.file, "--boxes", tmp_path / name]
    outcome = cli("thermal", "measure", *given, "--json")
    assert outcome.status == 0, outcome.stderr
    medians = [bird["median"] for bird in outcome.json["tracks"]]
    assert medians == pytest.approx(pen.barn.head_celsius, abs=0.2)


def test_tracks_of_another_video_are_refused(pen):
    tracks = pen.heads.with_columns(file=list("abcde"))
    with pytest.raises(InputError, match="other frames"):
        measure(pen.heads, calibration=pen.rig, boxes=tracks.with_columns(frame=range(1, 6)))
    with pytest.raises(InputError, match="another size"):
        measure(pen.heads, calibration=pen.rig, boxes=tracks.with_columns(width=768))
