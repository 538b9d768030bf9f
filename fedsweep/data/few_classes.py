"""Label skew by count: each client holds only a few classes (McMahan et al., 2017; Li et al., 2022)."""

import numpy as np

from fedsweep.data.partition import Partition
from fedsweep.options import OptionError, PositiveCount


class FewClasses(Partition):
    """Each client holds `k` classes. Classes have equally many holders, within one, who share them equally."""

    name = "classes"

    k: PositiveCount = 2

    def check(self, clients: int, classes: int) -> None:
        least = -(-classes // clients)
        if not least <= self.k <= classes:
            message = f"k is {self.k}, but for {clients} clients to hold all {classes} classes it must be"
            raise OptionError(
                f"{message} {least} to {classes}; choose one of those", "heterogeneity.k", "heterogeneity"
            )

    def split(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> list[np.ndarray]:
        present = np.unique(labels)
        holds = np.zeros((clients, len(present)), bool)
        for client in range(clients):
            holds[client, np.argsort(holds.sum(0) + rng.random(len(present)))[: self.k]] = True
        owners = np.empty(len(labels), np.int64)
        for label, holders in zip(present, holds.T, strict=True):
            members = rng.permutation(np.flatnonzero(labels == label))
            owners[members] = np.resize(rng.permutation(np.flatnonzero(holders)), len(members))
        return [np.flatnonzero(owners == client) for client in range(clients)]
