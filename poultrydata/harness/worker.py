"""One job, in a process of its own: it reads the job on stdin and reports epochs on stdout."""

from __future__ import annotations

import os
import pickle
import platform
import statistics
import sys
import threading
import time
import traceback
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil
from filelock import FileLock

from poultrydata import __version__
from poultrydata.core.errors import PoultryDataError
from poultrydata.detectors.history import Epoch
from poultrydata.detectors.inference import WindowedDetector
from poultrydata.detectors.loading import available_devices, load_class, load_network
from poultrydata.detectors.prediction import predict
from poultrydata.detectors.protocol import Detector
from poultrydata.formats.predictions import write_predictions
from poultrydata.harness.jobs import FAILURE, WEIGHTS, Job, ToTrain, UserClass
from poultrydata.harness.record import Record, read_record
from poultrydata.harness.scheduling import EPOCH_MARK, Order
from poultrydata.media.images import read_image
from poultrydata.tracking import write_tracks

_PACKAGES = (
    "numpy",
    "opencv-python-headless",
    "torch",
    "torchvision",
    "ultralytics",
    "onnxruntime",
)
_TIMED_IMAGES = 20


def main() -> None:
    order: Order = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with, args=(order.parent,), daemon=True).start()
    job = order.job
    # A cluster may hand the job of a worker that it thinks lost to another.
    with FileLock(job.folder / ".lock"):
        try:
            if not job.done:
                _perform(job, order.device or available_devices()[0], timed=not order.shared)
        except Exception as error:
            traceback.print_exc()
            ours = isinstance(error, PoultryDataError)
            cause = str(error) if ours else f"{type(error).__name__}: {error}"
            (job.folder / FAILURE).write_text(" ".join(cause.split())[:500], encoding="utf-8")
            sys.exit(1)


def _exit_with(parent: int) -> None:
    """A study that is killed must not leave its training running."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


def _perform(job: Job, device: str, *, timed: bool) -> None:
    record = read_record(job.folder) or _new_record(job)
    source = job.source
    detector: Detector
    if isinstance(source, UserClass):
        detector = load_class(source.address, source.options)
        if hasattr(detector, "fit"):
            detector.fit(job.train, job.val, job.seed)
    else:
        weights = job.folder / WEIGHTS if isinstance(source, ToTrain) else source
        if isinstance(source, ToTrain) and (record.history is None or not weights.exists()):
            record.trained_alone = timed
            _train(job, source, record, device)
        if weights.suffix.lower() != ".onnx":
            record.parameters, record.gflops = _size(weights)
        detector = load_network(weights, device)
    if not set(detector.classes) & set(job.val.classes) and len(job.val.classes) > 1:
        raise PoultryDataError(f"It knows none of the classes {', '.join(job.val.classes)}.")
    record.runtime = detector.runtime if isinstance(detector, WindowedDetector) else "own class"
    if timed:
        record.latency_ms = _latency_ms(detector, job.val.images["path"].tolist())
    record.write(job.folder)
    for target, file in job.targets.values():
        if not file.exists():
            write = write_tracks if isinstance(target, Path) else write_predictions
            write(predict(detector, target), file)


def _train(job: Job, source: ToTrain, record: Record, device: str) -> None:
    from poultrydata.detectors.training import checkpoint_of, train

    def report(epoch: Epoch) -> None:
        scores = "" if epoch.val_ap50 is None else f", val AP50 {epoch.val_ap50:.3f}"
        place = f"{EPOCH_MARK}{epoch.number}/{source.recipe.epochs}"
        print(f"{place}: {epoch.seconds:.1f} s, loss {epoch.loss:.3f}{scores}")

    if source.initial_weights is not None and not source.initial_weights.exists():
        raise PoultryDataError("The training that it starts from did not finish.")
    weights = job.folder / WEIGHTS
    record.history = train(
        source.blueprint,
        source.recipe,
        job.train,
        job.val,
        weights,
        seed=job.seed,
        device=device,
        initial_weights=source.initial_weights,
        on_epoch=report,
    )
    record.write(job.folder)
    checkpoint_of(weights).unlink()


def _size(weights: Path) -> tuple[int, float]:
    from poultrydata.detectors.nets.runtime import measure_size
    from poultrydata.detectors.nets.weights import load_weights

    network, blueprint = load_weights(weights)
    network.fuse()
    return measure_size(network, blueprint)


def _latency_ms(detector: Detector, paths: list[str]) -> float:
    """The median time from one decoded image to its final boxes, after two to warm up."""
    seconds = []
    for path in paths[:1] * 2 + (paths * 5)[: max(5, min(len(paths), _TIMED_IMAGES))]:
        picture = read_image(path)
        start = time.perf_counter()
        detector.detect([picture])
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[2:])


def _new_record(job: Job) -> Record:
    versions = {"poultrydata": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    machine = f"{platform.system()} {platform.machine()}"
    return Record(
        key=job.key,
        detector=job.detector,
        seed=job.seed,
        data=job.data,
        versions=versions,
        machine=machine,
    )


if __name__ == "__main__":
    main()
