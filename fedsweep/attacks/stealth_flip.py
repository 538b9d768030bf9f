"""What FedStrategist's stealth attack was meant to be."""

from torch import Tensor

from fedsweep.attacks.attack import Attack, Knowledge
from fedsweep.attacks.stealth import at_mean_norm


class StealthFlip(Attack):
    """The opposite of the honest mean, at the honest clients' mean norm."""

    name = "stealth_flip"

    def forge(self, known: Knowledge) -> Tensor:
        return at_mean_norm(-known.honest.mean(0), known.honest)
