"""Random crops and flips."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def augmented(x: Tensor, crop: int, flip: bool, background: float, rng: np.random.Generator) -> Tensor:
    """Each NHWC image cut from a copy padded by `crop` pixels of `background`; with `flip`, half of them mirrored."""
    samples, height, width, _ = x.shape
    if flip:
        mirrored = torch.from_numpy(np.flatnonzero(rng.random(samples) < 0.5)).to(x.device)
        x = x.index_copy(0, mirrored, x.index_select(0, mirrored).flip(2))
    if crop:
        padded = F.pad(x, (0, 0, crop, crop, crop, crop), value=background)
        corners = rng.integers(2 * crop + 1, size=(samples, 2)).tolist()
        x = torch.stack(
            [image[top : top + height, left : left + width] for image, (top, left) in zip(padded, corners, strict=True)]
        )
    return x
