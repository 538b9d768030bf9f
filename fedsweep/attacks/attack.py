"""What an attack is: it poisons its clients' data, forges their updates, or both."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from fedsweep.data.samples import Samples
from fedsweep.options import Component


@dataclass(frozen=True)
class Knowledge:
    """What the attackers know in a round. Never write to these tensors.

    `own` is (m, d): the updates that they trained themselves. `honest` is (h, d): the other clients' finite updates or,
    in a round with none, `own`. `memory` lasts to the next round, like a method's.
    """

    own: Tensor
    honest: Tensor
    rng: np.random.Generator
    memory: dict[str, Any]


class Attack(Component):
    kind = "attack"
    packages = ("fedsweep.attacks",)

    def poison(self, samples: Samples, rng: np.random.Generator) -> Samples:
        """An attacker's training or validation data. `rng` starts alike in every round."""
        return samples

    def forge(self, known: Knowledge) -> Tensor:
        """What the attackers send: (m, d), or (d,) for all of them."""
        return known.own

    @property
    def forges(self) -> bool:
        """Such an attacker never sits out, and reports the best quality."""
        return type(self).forge is not Attack.forge


class NoAttack(Attack):
    """The malicious clients behave honestly."""

    name = "none"
