"""What a rule is: a method that is one function of the updates, and so can also be a bandit's arm."""

from typing import ClassVar

import torch
from torch import Tensor

from fedsweep.methods.method import Aggregate, Method, Server, Setting
from fedsweep.options import Count, OptionError
from fedsweep.rules.updates import Updates


class Rule(Method):
    kind = "rule"
    packages = ("fedsweep.rules",)


class TolerantRule(Rule):
    """A rule that withstands `f` attackers among n >= a x f + b updates, where `needs` is (a, b)."""

    needs: ClassVar[tuple[int, int]]

    f: Count | None = None

    def check(self, setting: Setting) -> None:
        (a, b), n, f = self.needs, setting.updates, setting.f if self.f is None else self.f
        if n < a * f + b:
            smaller = f"set `f` to {(n - b) // a} or less, " if n >= b else ""
            raise OptionError(
                f"{self.name} needs n >= {a}f+{b} updates a round, but n = {n} and f = {f}; "
                f"{smaller}raise the clients in a round to {a * f + b}, or exclude these trials",
                "method.f",
                "method",
            )

    def tolerance(self, updates: Updates, server: Server) -> int:
        """`f`, or the largest valid one if fewer updates arrived than planned."""
        a, b = self.needs
        return max(0, min(server.f if self.f is None else self.f, (len(updates) - b) // a))


def weighted_mean(updates: Updates, weights: Tensor, averages_statistics: bool = False) -> Aggregate:
    weights = weights.to(torch.float64) / weights.sum()
    return Aggregate(updates.combination(weights), weights, averages_statistics=averages_statistics)
