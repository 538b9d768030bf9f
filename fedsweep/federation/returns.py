"""Checks on what a part returns. A wrong shape would otherwise broadcast into a wrong result."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fedsweep.options import Component


def checked_tensor(value: object, part: Component, *shapes: Sequence[int]) -> Tensor:
    if isinstance(value, Tensor) and value.is_floating_point() and tuple(value.shape) in map(tuple, shapes):
        return value.detach()
    wanted = " or ".join(str(tuple(shape)) for shape in shapes)
    got = f"a {value.dtype} tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else _kind(value)
    raise TypeError(f"{part.name} returned {got}; it must return a float tensor of shape {wanted}")


def checked_shards(shards: object, part: Component, clients: int, samples: int) -> list[np.ndarray]:
    if not isinstance(shards, list | tuple | np.ndarray) or len(shards) != clients:
        got = f"{len(shards)} parts" if isinstance(shards, list | tuple | np.ndarray) else _kind(shards)
        raise TypeError(f"{part.name} returned {got}; it must return a list of positions for each of {clients} clients")
    arrays = [np.asarray(shard) if len(shard) else np.empty(0, np.int64) for shard in shards]
    every = np.concatenate(arrays)
    if every.dtype.kind not in "iu" or every.ndim != 1 or not len(every) or every.min() < 0 or every.max() >= samples:
        raise TypeError(f"{part.name} must return positions in `labels`: whole numbers from 0 to {samples - 1}")
    if (counts := np.bincount(every)).max() > 1:
        raise ValueError(f"{part.name} gave the sample at {counts.argmax()} out more than once")
    return arrays


def _kind(value: object) -> str:
    return "None (is a `return` missing?)" if value is None else f"a {type(value).__name__}"
