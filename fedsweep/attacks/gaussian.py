"""Random updates (as in Blanchard et al., 2017)."""

import numpy as np
import torch
from torch import Tensor

from fedsweep.attacks.attack import Attack, Knowledge
from fedsweep.options import Positive


class Gaussian(Attack):
    """Each attacker sends its own noise, of mean 0 and standard deviation `std`."""

    name = "gaussian"

    std: Positive = 1.0

    def forge(self, known: Knowledge) -> Tensor:
        return torch.from_numpy(known.rng.standard_normal(known.own.shape, np.float32)).to(known.own) * self.std
