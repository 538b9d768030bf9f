"""The full-knowledge attack on the trimmed mean and the median (Fang et al., 2020, section 3.3)."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedsweep.attacks.attack import Attack, Knowledge
from fedsweep.options import Real


class FangTrim(Attack):
    """Each coordinate lies beyond every honest value, against the sign of their mean, by up to a factor `b`.

    The paper applies the factor to a model's weights; here it applies to the update.
    """

    name = "fang_trim"

    b: Annotated[Real, Field(gt=1)] = 2.0

    def forge(self, known: Knowledge) -> Tensor:
        down = known.honest.mean(0) > 0
        edge = torch.where(down, known.honest.amin(0), known.honest.amax(0))
        beyond = torch.where(down == (edge > 0), edge / self.b, edge * self.b)
        return torch.lerp(edge, beyond, torch.from_numpy(known.rng.random(known.own.shape, np.float32)).to(edge))
