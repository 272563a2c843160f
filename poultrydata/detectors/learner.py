"""One step of training, and the state that a checkpoint keeps between steps."""

from __future__ import annotations

import copy
import io
import math
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from poultrydata.detectors.batches import Batch
from poultrydata.detectors.history import Epoch
from poultrydata.detectors.nets.network import Network, Targets
from poultrydata.detectors.nets.runtime import as_input
from poultrydata.detectors.recipe import Recipe
from poultrydata.media.output import write_whole

_GRADIENT_LIMIT = 10.0


@dataclass
class Learner:
    """A network, its optimizer, and the running average of its weights, which is what is kept."""

    network: Network
    average: Network
    optimizer: torch.optim.Optimizer
    recipe: Recipe
    device: torch.device
    from_scratch: bool = True

    @staticmethod
    def of(network: Network, recipe: Recipe, device: torch.device) -> Learner:
        network.to(device, memory_format=torch.channels_last).train()
        average = copy.deepcopy(network).eval().requires_grad_(False)
        trainable = [p for p in network.parameters() if p.requires_grad]
        groups = [
            {"params": [p for p in trainable if p.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [p for p in trainable if p.ndim <= 1], "weight_decay": 0.0},
        ]
        if recipe.optimizer == "adamw":
            optimizer = torch.optim.AdamW(groups, betas=(recipe.momentum, 0.99), fused=True)
        else:
            nesterov = recipe.momentum > 0
            optimizer = torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=nesterov)
        return Learner(network, average, optimizer, recipe, device)

    def step(self, batch: Batch, step: int, steps: int) -> torch.Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.recipe, step, steps)
        boxes = batch.boxes
        columns = boxes.image, boxes.xyxy.astype(np.float32), boxes.class_id
        targets = Targets(*(torch.tensor(column, device=self.device) for column in columns))
        if self.from_scratch:
            # Batch norms start as plain means, or a short run would keep their initial values.
            for norm, momentum in self._norms:
                norm.momentum = max(momentum, 1 / (step + 1))
        halved = self.recipe.precision == "bfloat16"
        with torch.autocast(self.device.type, torch.bfloat16, enabled=halved):
            loss = self.network.loss(as_input(batch.windows, self.device), targets, step / steps)
        loss.backward()
        self._clip_gradients()
        self.optimizer.step()
        self.optimizer.zero_grad()
        # The average spans the last tenth or so of the steps, however short the run.
        torch._foreach_lerp_(*self._averaged_tensors, max(1e-4, 9 / (10 + step)))
        return loss.detach()

    def _clip_gradients(self) -> None:
        gradients = [p.grad for p in self.network.parameters() if p.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        if self.device.type == "cpu" and not norm.isfinite():
            # In bfloat16, torch's depthwise convolution of a tiny map multiplies memory that it
            # never set by zero. Now and then that is NaN, which clipping would spread to all.
            norm = torch.nn.utils.get_total_norm([g.nan_to_num_(0, 0, 0) for g in gradients])
        torch.nn.utils.clip_grads_with_norm_(self.network.parameters(), _GRADIENT_LIMIT, norm)

    @cached_property
    def _norms(self) -> list[tuple[torch.nn.BatchNorm2d, float]]:
        layers = self.network.modules()
        return [(one, one.momentum) for one in layers if isinstance(one, torch.nn.BatchNorm2d)]

    @cached_property
    def _averaged_tensors(self) -> list[list[torch.Tensor]]:
        states = self.average.state_dict(), self.network.state_dict()
        return [[t for t in state.values() if t.is_floating_point()] for state in states]

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "average": self.average, "optimizer": self.optimizer}

    def save(self, path: Path, epochs: list[Epoch]) -> None:
        state = {name: part.state_dict() for name, part in self._parts().items()}
        # Through memory, as torch would report a full disk as a fault of its own.
        torch.save(state | {"epochs": msgspec.to_builtins(epochs)}, buffer := io.BytesIO())
        write_whole(path, buffer.getvalue())

    def restore(self, path: Path) -> list[Epoch]:
        """The epochs that are done: none if there is no checkpoint, or a power cut damaged it."""
        if not zipfile.is_zipfile(path):
            return []
        state = torch.load(path, map_location="cpu", weights_only=True)
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        return msgspec.convert(state["epochs"], list[Epoch])


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    """A linear warm-up over at most a fifth of the run, under a cosine decay."""
    warm = min(1.0, (step + 1) / max(1, min(recipe.warmup_steps, steps // 5)))
    remaining = (1 + math.cos(math.pi * step / steps)) / 2
    return (recipe.learning_rate or 0) * warm * (recipe.final_rate * (1 - remaining) + remaining)
