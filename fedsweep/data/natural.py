"""The partition that the data itself gives."""

import numpy as np

from fedsweep.data.partition import Partition


class Natural(Partition):
    """Each client holds the rows that the dataset's client column gives it. The default for data that has one."""

    name = "natural"

    def split(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Here `labels` are the rows' owners."""
        return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels, minlength=clients))[:-1])
