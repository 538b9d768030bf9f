"""scikit-learn's digits (Alpaydin and Kaynak, 1998)."""

import numpy as np

from fedsweep.data.cache import cached
from fedsweep.data.dataset import Data, Dataset


class Digits(Dataset):
    """1,797 images of 8x8 that ship with scikit-learn; every fifth of each class is a test image."""

    name = "digits"

    def load(self) -> Data:
        return cached(self.name, [], self._read)  # importing scikit-learn takes longer than many a trial

    def _read(self) -> Data:
        from sklearn.datasets import load_digits

        digits = load_digits()
        x, y = digits.images.astype(np.uint8)[..., None], digits.target.astype(np.int64)
        test = np.zeros(len(y), bool)
        for label in range(10):
            test[np.flatnonzero(y == label)[4::5]] = True
        return Data(x[~test], y[~test], x[test], y[test], classes=10, scale=1 / 8)
