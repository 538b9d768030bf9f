"""Distances in float64 from float32 data, in one pass and with no copy."""

import numpy as np

from fedsweep.kernels.compiler import kernel

_LANES = 256  # separate sums, so that the loop is vectorised although their order is fixed


@kernel()
def distances(matrix: np.ndarray, point: np.ndarray) -> np.ndarray:
    n, d = matrix.shape
    out, sums = np.empty(n), np.empty(_LANES)
    for row in range(n):
        sums[:] = 0
        for start in range(0, d, _LANES):
            values, centre = matrix[row, start:], point[start:]
            for lane in range(min(_LANES, d - start)):
                sums[lane] += (np.float64(values[lane]) - np.float64(centre[lane])) ** 2
        out[row] = np.sqrt(sums.sum())
    return out
