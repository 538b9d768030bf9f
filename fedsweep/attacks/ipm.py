"""Inner-product manipulation (Xie et al., 2019)."""

from torch import Tensor

from fedsweep.attacks.attack import Attack, Knowledge
from fedsweep.options import Positive


class Ipm(Attack):
    """-`epsilon` x the honest mean."""

    name = "ipm"

    epsilon: Positive = 0.5

    def forge(self, known: Knowledge) -> Tensor:
        return known.honest.mean(0) * -self.epsilon
