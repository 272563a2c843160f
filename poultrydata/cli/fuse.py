"""`poultrydata fuse`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from poultrydata.cli import reading
from poultrydata.cli import scoring_options as shared
from poultrydata.cli.options import AsJson, OutFile, Seed, comma_list, number_list
from poultrydata.cli.printing import show
from poultrydata.core.errors import InputError


def _setting(flag: str, text: str, default: str | bool = False, metavar: str | None = None) -> Any:
    return typer.Option(
        flag, help=text, show_default=default, metavar=metavar, rich_help_panel="Fusion"
    )


@reading.options
def fuse(
    predictions: shared.PredictionFiles,
    out: OutFile,
    read: reading.Options,
    method: Annotated[str | None, _setting("--method", "wbf, nms, soft-nms or nmw.", "wbf")] = None,
    iou: Annotated[float | None, _setting("--iou", "Merge above this overlap.", "0.55")] = None,
    weights: Annotated[str | None, _setting("--weights", "One per model.", "equal", "2,1")] = None,
    min_score: Annotated[float | None, _setting("--min-score", "Drop lower scores.", "0")] = None,
    score_rule: Annotated[str | None, _setting("--score-rule", "WBF: avg or max.", "avg")] = None,
    one_per_model: Annotated[
        bool, _setting("--one-per-model", "WBF, NMW: never merge two boxes of one model.")
    ] = False,
    sigma: Annotated[float | None, _setting("--sigma", "Soft-NMS: less is harsher.", "0.5")] = None,
    keep_scores: Annotated[
        bool, _setting("--keep-scores", "Soft-NMS: do not lower scores, like ensemble-boxes.")
    ] = False,
    truth: Annotated[
        Path | None,
        typer.Option("--truth", metavar="SRC", help="The dataset: for its names, or for --tune."),
    ] = None,
    tune: Annotated[
        bool, typer.Option("--tune", help="Search the settings on validation, and report test.")
    ] = False,
    split: shared.Split = None,
    group_by: shared.GroupBy = None,
    resamples: shared.Resamples = 1000,
    seed: Seed = 0,
    val_truth: shared.ValTruth = None,
    val_predictions: shared.ValPredictions = None,
    names: shared.Names = None,
    model_classes: shared.ModelClasses = None,
    first_class: shared.FirstClass = None,
    as_json: AsJson = False,
) -> None:
    """Merge several models' boxes into one COCO results file.

    Example: `poultrydata fuse yolo.json detr.json --out fused.json --weights 2,1`

    Example: `poultrydata fuse yolo.json detr.json --out fused.json --tune --truth release/`
    """
    from poultrydata import fusion
    from poultrydata.core.summary import Summarised
    from poultrydata.formats.predictions import write_predictions
    from poultrydata.media.output import output_file, refuse_overlap
    from poultrydata.scoring.selection import load_truth

    options = {
        "iou": iou,
        "weights": None if weights is None else number_list(weights.replace(":", ","), "--weights"),
        "min_score": min_score,
        "score_rule": score_rule,
        "one_per_model": one_per_model or None,
        "sigma": sigma,
        "keep_scores": keep_scores or None,
    }
    settings: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    joining: dict[str, Any] = {
        "split": split,
        "classes": model_classes,
        "first_class": first_class,
    }
    if tune and settings:
        flag = "--" + next(iter(settings)).replace("_", "-")
        raise InputError(f"--tune chooses {flag} itself.", fix="Leave out one of the two.")
    if not tune and (val_truth or val_predictions):
        raise InputError("Validation data is only used for tuning.", fix="Add --tune.")
    if read and truth is None:
        flag = "--" + next(iter(read)).replace("_", "-")
        raise InputError(f"{flag} is for reading the truth.", fix="Add --truth SRC.")
    if out.suffix.lower() != ".json":
        raise InputError("the result is COCO JSON.", file=out, fix="End the name in .json.")
    refuse_overlap(out, [path for path in predictions if path.is_dir()])
    inputs = [*predictions, *(val_predictions or []), *filter(None, (truth, val_truth))]
    result: Summarised
    with output_file(out, "fuse", inputs) as scratch:
        labels = None if truth is None else load_truth(truth, **read)
        if not tune:
            result = fused = fusion.fuse(
                predictions, method=(method or "wbf").lower(), truth=labels, **settings, **joining
            )
        elif labels is None:
            raise InputError("--tune needs labels to score against.", fix="Add --truth SRC.")
        else:
            result = tuning = fusion.tune(
                labels,
                *predictions,
                names=comma_list(names) if names else None,
                methods=comma_list(method.lower()) if method else fusion.METHODS,
                validation=val_truth and load_truth(val_truth, **read),
                validation_predictions=val_predictions or None,
                group_by=group_by,
                resamples=resamples,
                seed=seed,
                **joining,
            )
            fused = tuning.fused
        write_predictions(fused, scratch)
    if not tune and not as_json:
        for problem in fused.problems:
            typer.echo(problem, err=True)
    show(result, as_json, out=out)
