"""A set of samples that a client or the server holds."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

_CONVERTED_FLOATS = 2**17  # small batches are converted several at a time, up to what stays in the cache


def tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """On a CPU this shares the array's memory, so a node holds a dataset once. Never write to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array).to(device)


@dataclass(frozen=True)
class Samples:
    """The `rows` of `source`, with their `labels`. A model sees `source * scale + offset`; images are NHWC."""

    source: Tensor
    rows: Tensor
    labels: Tensor
    classes: int
    scale: float = 1.0
    offset: float = 0.0

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: slice | np.ndarray | Tensor) -> "Samples":
        return replace(self, rows=self.rows[positions], labels=self.labels[positions])

    def features(self) -> Tensor:
        """A float32 copy, as a model sees it."""
        return self.source.index_select(0, self.rows).float().mul_(self.scale).add_(self.offset)

    def batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        step = size * max(1, _CONVERTED_FLOATS // (size * self.source[0].numel()))
        for start in range(0, len(self), step):
            part = self[start : start + step]
            yield from zip(part.features().split(size), part.labels.split(size), strict=True)

    def with_labels(self, labels: Tensor) -> "Samples":
        return replace(self, labels=labels)

    def with_features(self, features: Tensor) -> "Samples":
        return Samples(features, torch.arange(len(features), device=features.device), self.labels, self.classes)
