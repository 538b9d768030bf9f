"""Free riding (Fraboni et al., 2021)."""

import torch
from torch import Tensor

from fedsweep.attacks.attack import Attack, Knowledge


class FreeRider(Attack):
    """An attacker sends a zero update."""

    name = "free_rider"

    def forge(self, known: Knowledge) -> Tensor:
        return torch.zeros_like(known.own)
