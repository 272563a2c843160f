"""`poultrydata evaluate`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from poultrydata.cli import reading
from poultrydata.cli import scoring_options as shared
from poultrydata.cli.options import AsJson, ReportFolder, Seed, comma_list
from poultrydata.cli.printing import show


@reading.options
def evaluate(
    truth: Annotated[Path, typer.Argument(metavar="TRUTH", help="The labels, in any format.")],
    predictions: shared.PredictionFiles,
    read: reading.Options,
    out: ReportFolder = None,
    split: shared.Split = None,
    by: Annotated[
        list[str] | None,
        typer.Option("--by", metavar="COLUMN", help="Also score by this column, or by density."),
    ] = None,
    max_detections: Annotated[
        int | None,
        typer.Option(
            "--max-detections",
            min=1,
            help="Score only so many boxes per class and image. COCO uses 100.",
            show_default="no cap",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            "--threshold",
            help="The lowest score for precision, recall, F1 and counts.",
            show_default="chosen on validation, or else 0.25",
        ),
    ] = None,
    iou: Annotated[
        float, typer.Option("--iou", help="The overlap of a hit, for precision, recall and F1.")
    ] = 0.5,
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
    """Score predictions: COCO AP with no cap, intervals, ties, F1 and frame counts.

    Example: `poultrydata evaluate release/ yolo.json detr.json --by density --out scores`
    """
    from poultrydata import scoring
    from poultrydata.media.output import refuse_overlap
    from poultrydata.scoring.selection import load_truth

    inputs = [truth, *predictions, *(val_predictions or []), *filter(None, [val_truth])]
    if out is not None:
        refuse_overlap(out, inputs)
    evaluation = scoring.evaluate(
        load_truth(truth, **read) if read else truth,  # A path loads while the models are read.
        *predictions,
        names=comma_list(names) if names else None,
        split=split,
        validation=val_truth and load_truth(val_truth, **read),
        validation_predictions=val_predictions or None,
        threshold=threshold,
        iou=iou,
        max_detections=max_detections,
        by=[column for given in by or [] for column in comma_list(given)],
        group_by=group_by,
        resamples=resamples,
        seed=seed,
        classes=model_classes,
        first_class=first_class,
    )
    if out is not None:
        from poultrydata.reports.scores import write_scores

        write_scores(evaluation, out, inputs)
    show(evaluation, as_json, out=out)
