"""Quantity skew (Li et al., 2022)."""

import numpy as np

from fedsweep.data.partition import Partition, apportion, dirichlet_shares
from fedsweep.options import Positive


class SkewedSizes(Partition):
    """Samples are drawn at random, but the clients' sizes are in Dir(concentration) proportions."""

    name = "sizes"

    concentration: Positive = 0.5

    def split(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> list[np.ndarray]:
        sizes = apportion(len(labels), dirichlet_shares(self.concentration, clients, rng), rng)
        return np.split(rng.permutation(len(labels)), np.cumsum(sizes)[:-1])
