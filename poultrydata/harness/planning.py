"""A study with its data read and its jobs named: every check that comes before any training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from poultrydata.core.dataset import Dataset
from poultrydata.harness.entries import read_saved
from poultrydata.harness.jobs import Job, plan_jobs
from poultrydata.harness.origins import check_origins
from poultrydata.harness.study import Study
from poultrydata.harness.trials import Trial, load_data, prepare_trials
from poultrydata.harness.videos import check_videos

JOBS = "jobs"


@dataclass(frozen=True)
class Plan:
    """`saved` has the predictions that the study brings; `notes` what a reader must know."""

    study: Study
    out: Path
    trials: Sequence[Trial]
    jobs: Sequence[Job]
    saved: dict[str, Dataset]
    notes: Sequence[str]


def make_plan(study: Study, out: Path, copies_folder: Path) -> Plan:
    """Only the copies for `robustness` are written."""
    check_videos(study)
    images, notes = load_data(study)
    saved = read_saved(study, images)
    trials = prepare_trials(study, images, copies_folder)
    jobs = plan_jobs(study, trials, out.resolve() / JOBS)
    notes += [note for trial in trials for note in trial.notes]
    notes += check_origins(study, trials)
    notes += [f"{name}: {one.message}" for name in saved for one in saved[name].problems]
    return Plan(study, out, trials, jobs, saved, list(dict.fromkeys(notes)))
