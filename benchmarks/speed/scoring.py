"""Scoring beside the fastest COCO scorers, on synthetic boxes.

python benchmarks/speed/scoring.py [JOB...] [--all-peers]

The jobs are dense, sparse, medium, small, resamples, command and growth. `growth` and the slow
faster-coco-eval (`--all-peers`) run only when asked for.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import json
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from timing import best_seconds, report

sys.path.insert(0, str(Path(__file__).parents[2]))

from poultrydata.core.dataset import Dataset
from poultrydata.scoring import evaluate
from tests.scoring.flocks import as_coco, detect, flock

PEERS = {"ultrafast_pycocotools": "COCOeval", "hotcoco": "COCOeval"}
SLOW_PEERS = {"faster_coco_eval": "COCOeval_faster"}


@contextlib.contextmanager
def saved(truth: Dataset, *models: Dataset) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        converted = [as_coco(truth, model) for model in models]
        documents = [converted[0][0], *(results for _, results in converted)]
        paths = [Path(folder, f"{place}.json") for place in range(len(documents))]
        for path, document in zip(paths, documents, strict=True):
            path.write_text(json.dumps(document))
        del converted, documents
        yield [str(path) for path in paths]


def peer_load(peer: str, truth: str, results: str) -> tuple[Any, Any]:
    with contextlib.redirect_stdout(io.StringIO()):
        labels = importlib.import_module(peer).COCO(truth)
        return labels, labels.loadRes(results)


def peer_score(peer: str, loaded: tuple[Any, Any], cap: int) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):
        scorer = getattr(importlib.import_module(peer), (PEERS | SLOW_PEERS)[peer])(*loaded, "bbox")
        scorer.params.maxDets = [1, 10, cap]
        scorer.evaluate()
        scorer.accumulate()
    return scorer


def peer_seconds(peer: str, files: list[str], cap: int, our_ap: float) -> tuple[float, float]:
    """Seconds without and with reading the files. The peer must also agree with our AP."""
    start = time.perf_counter()
    loaded = peer_load(peer, *files)
    read = time.perf_counter()
    scorer = peer_score(peer, loaded, cap)
    done = time.perf_counter()
    precision = scorer.eval["precision"][..., 0, -1]
    assert abs(precision[precision > -1].mean() - our_ap) < 1e-9, peer
    return done - read, done - start


def beside_peers(job: str, truth: Dataset, predictions: Dataset, cap: int) -> None:
    print(f"{job}: {truth.headline()}; {len(predictions.boxes):,} predictions")
    in_memory, from_files = {}, {}
    with saved(truth, predictions) as files:
        ours = partial(evaluate, max_detections=cap)
        ap = ours(*files)[0].ap
        for peer in PEERS | SLOW_PEERS if "--all-peers" in sys.argv else PEERS:
            repeats = 1 if peer in SLOW_PEERS or (peer, job) == ("hotcoco", "dense") else 3
            runs = [peer_seconds(peer, files, cap, ap) for _ in range(repeats)]
            in_memory[peer], from_files[peer] = map(min, zip(*runs, strict=True))
        for label, resamples in (("", 0), (", with intervals", 1000)):
            scoring = partial(ours, resamples=resamples)
            report(f"{job}{label}", best_seconds(partial(scoring, truth, predictions)), in_memory)
            report(f"{job} from files{label}", best_seconds(partial(scoring, *files)), from_files)


def dense() -> None:
    truth = flock(videos=109, frames=10, birds=280)
    beside_peers("dense", truth, detect(truth, extra=1.2), cap=1000)


def sparse() -> None:
    truth = flock(videos=5000, frames=1, birds=7, classes=80, sizes=(12, 400))
    beside_peers("sparse", truth, detect(truth, extra=9), cap=100)


def medium() -> None:
    truth = flock(videos=30, frames=40, birds=25, classes=4, sizes=(30, 200))
    beside_peers("medium", truth, detect(truth, extra=3), cap=300)


def small() -> None:
    truth = flock(videos=10, frames=10, birds=15, classes=2)
    beside_peers("small", truth, detect(truth, extra=3), cap=100)


def resamples() -> None:
    """Every frame is a group, as hotcoco resamples frames. It is slow, so the set is small.

    Our time includes matching both models, and hotcoco's does not.
    """
    import hotcoco

    truth = flock(videos=40, frames=1, birds=100)
    models = [detect(truth, extra=1.2, seed=seed) for seed in (1, 2)]
    with saved(truth, *models) as (labels, *results):
        scorers = [peer_score("hotcoco", peer_load("hotcoco", labels, r), 1000) for r in results]
    theirs = best_seconds(lambda: hotcoco.compare(*scorers, n_bootstrap=1000), 1)
    ours = best_seconds(lambda: evaluate(truth, *models).against_best())
    report("1,000 paired resamples, 40 frames of 100", ours, {"hotcoco.compare": theirs})


def command() -> None:
    """Each whole command on a small input, once the kernels are cached."""
    truth = flock(4, 3, classes=2)
    with saved(truth, detect(truth), detect(truth, seed=2)) as (labels, *results):
        out = str(Path(labels).with_name("fused.json"))
        for words in (["evaluate", labels, *results], ["fuse", *results, "--out", out]):
            line = [sys.executable, "-m", "poultrydata", *words]
            run = partial(subprocess.run, line, check=True, capture_output=True)
            report(f"poultrydata {words[0]}, 12 frames", best_seconds(run), {})


def growth() -> None:
    for frames, birds, sizes in (
        (1090, 280, (45, 80)),
        (10900, 280, (45, 80)),
        (1090, 2800, (14, 25)),
    ):
        truth = flock(frames // 10, 10, birds, sizes=sizes)
        scoring = partial(evaluate, truth, detect(truth, extra=1.2))
        tracemalloc.start()
        scoring()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        report(f"{frames:,} frames of {birds:,} birds, {peak:.0f} MB", best_seconds(scoring, 1), {})


def main() -> None:
    jobs = (dense, sparse, medium, small, resamples, command, growth)
    for job in [job for job in jobs if job.__name__ in sys.argv] or jobs[:-1]:
        job()


if __name__ == "__main__":
    main()
