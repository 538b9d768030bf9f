"""The plain mean, which FedStrategist calls FedAvg."""

import torch

from fedsweep.methods.method import Aggregate, Server
from fedsweep.rules.rule import Rule, weighted_mean
from fedsweep.rules.updates import Updates


class Mean(Rule):
    """The unweighted mean."""

    name = "mean"
    breaks = ("huge",)
    passes_nan = True

    def aggregate(self, updates: Updates, server: Server) -> Aggregate:
        return weighted_mean(updates, torch.ones_like(updates.sizes), averages_statistics=True)
