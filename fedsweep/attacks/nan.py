"""Updates that are not numbers."""

import torch
from torch import Tensor

from fedsweep.attacks.attack import Attack, Knowledge


class Nan(Attack):
    """An attacker sends NaN. The server drops such updates before any rule."""

    name = "nan"
    breaks = ("finite",)

    def forge(self, known: Knowledge) -> Tensor:
        return torch.full_like(known.own, torch.nan)
