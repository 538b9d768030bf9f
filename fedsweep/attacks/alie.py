"""A little is enough (Baruch et al., 2019)."""

from statistics import NormalDist
from typing import Literal

from torch import Tensor

from fedsweep.attacks.attack import Attack, Knowledge
from fedsweep.options import Real


def paper_z(n: int, m: int) -> float:
    """The normal quantile of (h - s) / h, where s = floor(n/2 + 1) - m of the h honest clients complete a majority.

    Where that is infinite, half a client stands in for none.
    """
    honest, supporters = max(1, n - m), n // 2 + 1 - m
    return NormalDist().inv_cdf(min(max(honest - supporters, 0.5), honest - 0.5) / honest)


class Alie(Attack):
    """The honest mean minus `z` standard deviations, in each coordinate.

    `z: paper` takes the paper's formula. It is not the default, because it gives 0 for 2 attackers among 10.
    """

    name = "alie"

    z: Real | Literal["paper"] = 1.5

    def forge(self, known: Knowledge) -> Tensor:
        z = paper_z(known.n, len(known.own)) if self.z == "paper" else self.z
        return known.honest.mean(0) - z * known.spread
