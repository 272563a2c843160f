"""How to train. One recipe serves every family, so that a comparison is fair."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

Share = Annotated[float, Meta(ge=0, le=1)]
Side = Annotated[int, Meta(ge=64, le=8192)]


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    """Training settings. Nothing here is changed behind the user's back.

    Attributes:
        epochs: Passes over the training pixels; a tiled image counts by its area.
        image_size: The longer side that images are scaled to. By default 640, or as much more
            as keeps the median box 32 px wide, and never more than the images have.
        tile: Side of the square tiles that are trained and predicted on; 0 for whole images.
            By default, large images of small birds are tiled.
        learning_rate: The peak; by default the one that suits the family and the optimizer.
        final_rate: The last learning rate, as a share of the peak. 1 holds it constant.
        zoom: Each sample is scaled by up to this share, either way.
        turn: Each sample is turned by up to this many degrees, either way.
        mosaic: Share of samples that join four images; none do in the last tenth of training.
        colour: Strength of the random changes in brightness, contrast and saturation.
        overhead: The camera looks straight down, so samples may be upturned as well as mirrored.
        suppression_iou: Of two detections that overlap more than this, the weaker goes.
        precision: Of the layers while they train; by default bfloat16 where the hardware has it.
            Weights, boxes, losses and predictions are always float32.
    """

    epochs: Annotated[int, Meta(ge=1, le=1_000_000)] = 200
    batch: Annotated[int, Meta(ge=2, le=4096)] = 8
    image_size: Side | None = None
    tile: Annotated[int, Meta(ge=0, le=8192, multiple_of=32)] | None = None
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: Annotated[float, Meta(gt=0, le=10)] | None = None
    final_rate: Share = 0.02
    momentum: Annotated[float, Meta(ge=0, lt=1)] = 0.9
    weight_decay: Annotated[float, Meta(ge=0, le=10)] | None = None
    warmup_steps: Annotated[int, Meta(ge=0)] = 100
    zoom: Annotated[float, Meta(ge=0, le=0.9)] = 0.3
    turn: Annotated[float, Meta(ge=0, le=180)] = 0.0
    mosaic: Share = 0.5
    colour: Share = 0.3
    overhead: bool = False
    suppression_iou: Share = 0.6
    precision: Literal["float32", "bfloat16"] | None = None
