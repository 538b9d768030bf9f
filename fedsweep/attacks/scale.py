"""FedStrategist's standard poisoning attack (its section 4.3)."""

from torch import Tensor

from fedsweep.attacks.attack import Attack, Knowledge
from fedsweep.options import Real


class Scale(Attack):
    """An attacker sends its own honest update times `factor`."""

    name = "scale"

    factor: Real = 5.0

    def forge(self, known: Knowledge) -> Tensor:
        return known.own * self.factor
