"""Sign flipping."""

from torch import Tensor

from fedsweep.attacks.attack import Attack, Knowledge
from fedsweep.options import Positive


class SignFlip(Attack):
    """An attacker sends its own honest update times -`factor`."""

    name = "sign_flip"

    factor: Positive = 1.0

    def forge(self, known: Knowledge) -> Tensor:
        return known.own * -self.factor
