"""A checkpoint's weights, back in a torch module."""

from typing import Any

import torch
from torch import nn

from fedsweep.federation.layout import initial_model
from fedsweep.federation.state import State
from fedsweep.models.model import Model
from fedsweep.training.network import statistics, trainable


def final_model(config: dict[str, Any], checkpoint: bytes) -> nn.Module:
    data = config["data"]
    module = initial_model(Model.model_validate(config["model"]), tuple(data["shape"]), data["classes"], config["seed"])
    parts = [*trainable(module), *statistics(module)]
    with torch.no_grad():
        for part, values in zip(
            parts, State.from_bytes(checkpoint).weights.split([p.numel() for p in parts]), strict=True
        ):
            part.copy_(values.view(part.shape))
    return module.eval()
