"""The kernels of the fused block, each specialised to one layer's shape by closure.

Images are NHWC, so a row of a patch (kernel width x channels floats) is contiguous. Vectors may run past the end of a
row, or of an array into the `slack` that its owner allocates; those lanes meet zero weights or are never read back.
That is exact only for finite numbers, so the callers check for them.
"""

from dataclasses import astuple, dataclass
from functools import cache
from math import ceil

import numpy as np

from fedsweep.kernels.compiler import Kernel, kernel
from fedsweep.kernels.vectors import (
    LANES,
    WIDE,
    fill,
    fold,
    largest,
    load,
    mark_of_largest,
    multiply_add,
    spread,
    store,
)

Array = np.ndarray
_ACCUMULATORS = 24 if WIDE else 12  # of 32 or 16 registers


@dataclass(frozen=True)
class Geometry:
    """One layer's sizes. `height` and `width` include the padding."""

    height: int
    width: int
    channels: int
    filters: int
    kernel_height: int
    kernel_width: int

    @property
    def pooled(self) -> tuple[int, int]:
        return (self.height - self.kernel_height + 1) // 2, (self.width - self.kernel_width + 1) // 2

    @property
    def patch_row(self) -> int:
        return self.kernel_width * self.channels

    @property
    def group(self) -> int:
        """Taps that share a vector: two, when the filters would leave half of the lanes empty."""
        return 2 if 2 * self.filters <= LANES else 1

    @property
    def filter_vectors(self) -> int:
        """Vectors of filters that the forward pass works on at once."""
        return 2 if WIDE and self.filters > LANES else 1

    @property
    def bands(self) -> tuple[int, int]:
        """The backward pass cuts a patch row into (so many) bands of (so many) vectors, which fit in registers."""
        vectors = ceil(self.patch_row / LANES)
        count = ceil(vectors / max(1, _ACCUMULATORS // self.kernel_height))
        return count, ceil(vectors / count)

    @property
    def slack(self) -> int:
        """Floats that a kernel may touch past the end of an image or output array."""
        return max(self.bands[0] * self.bands[1] * LANES - self.patch_row, self.filter_vectors * LANES)

    def forward_shape(self) -> tuple[int, int, int]:
        """Of the weights as `forward` reads them: chunks of filters, steps (the bias first), lanes."""
        lanes = self.filter_vectors * LANES
        return (
            ceil(self.filters * self.group / lanes),
            1 + self.kernel_height * ceil(self.patch_row / self.group),
            lanes,
        )

    def backward_shape(self) -> tuple[int, int, int]:
        """Of the weights and their gradient as `backward` holds them: filters, patch rows, a padded row."""
        return self.filters, self.kernel_height, self.bands[0] * self.bands[1] * LANES


@cache
def forward(g: Geometry) -> Kernel:
    """Filters lie in the lanes. Two windows' sums stay in registers; only each maximum and its place are stored."""
    rows, columns = g.pooled
    channels, filters, kernel_height = g.channels, g.filters, g.kernel_height
    line, image, size = g.width * channels, g.height * g.width * channels, g.group
    steps = ceil(g.patch_row / size)
    chunks, depth, lanes = g.forward_shape()
    group = tuple(range(size))
    corners = (0, channels, line, line + channels)
    vectors = tuple(range(0, lanes, LANES))
    inputs_at = tuple(corner for corner in corners for _ in vectors)
    weights_at = vectors * len(corners)

    @kernel(*astuple(g))
    def convolve_and_pool(x: Array, weights: Array, samples: int, out: Array, places: Array) -> None:
        last = samples * rows * columns - 1
        for first in range(0, last + 1, 2):
            second = min(first + 1, last)
            a_at = first // (rows * columns) * image + 2 * (first // columns % rows * line + first % columns * channels)
            b_at = second // (rows * columns) * image
            b_at += 2 * (second // columns % rows * line + second % columns * channels)
            # Last chunk first: its spare lanes spill into the next window, whose own values are stored afterwards.
            for chunk in range(chunks - 1, -1, -1):
                w_at = chunk * depth * lanes
                a = b = load(weights, w_at, weights_at)
                for row in range(kernel_height):
                    for step in range(steps):
                        w_at += lanes
                        w = load(weights, w_at, weights_at)
                        tap = row * line + step * size
                        a = multiply_add(spread(x, a_at + tap, inputs_at, group), w, a)
                        b = multiply_add(spread(x, b_at + tap, inputs_at, group), w, b)
                a, b = fold(a, group), fold(b, group)
                store(out, first * filters + chunk * lanes, vectors, largest(a, corners))
                store(out, second * filters + chunk * lanes, vectors, largest(b, corners))
                store(places, first * filters + chunk * lanes, vectors, mark_of_largest(a, corners))
                store(places, second * filters + chunk * lanes, vectors, mark_of_largest(b, corners))

    return convolve_and_pool


@cache
def backward(g: Geometry, to_inputs: bool) -> Kernel:
    """Pooling and ReLU pass under a quarter of the gradients, so list the live ones and visit only their patches.

    Adds to `weights_gradient`, `bias_gradient` and, if `to_inputs`, `x_gradient`.
    """
    rows, columns = g.pooled
    channels, filters = g.channels, g.filters
    line, image = g.width * channels, g.height * g.width * channels
    bands, band = g.bands[0], g.bands[1] * LANES
    _, kernel_height, padded_row = g.backward_shape()
    patch_at = tuple(row * line + at for row in range(kernel_height) for at in range(0, band, LANES))
    weights_at = tuple(row * padded_row + at for row in range(kernel_height) for at in range(0, band, LANES))

    @kernel(*astuple(g), to_inputs)
    def unpool_and_convolve(
        x: Array,
        weights: Array,
        samples: int,
        places: Array,
        gradient: Array,
        weights_gradient: Array,
        bias_gradient: Array,
        x_gradient: Array,
    ) -> None:
        starts, values = np.empty(rows * columns, np.int64), np.empty(rows * columns, np.float32)
        for sample in range(samples):
            for filter_ in range(filters):
                live = np.uint64(0)  # unsigned indices spare Numba's test for negative ones
                for row in range(rows):
                    for column in range(columns):
                        at = np.uint64(((sample * rows + row) * columns + column) * filters + filter_)
                        place = np.int64(places[at])
                        starts[live] = sample * image + 2 * (row * line + column * channels) + place
                        values[live] = gradient[at]
                        live += np.uint64(place >= 0)
                bias = np.float32(0)
                for index in range(bands):
                    w_at = filter_ * kernel_height * padded_row + index * band
                    total, bias = fill(0, patch_at), np.float32(0)
                    for entry in range(live):
                        bias += values[entry]
                        patch = load(x, starts[entry] + index * band, patch_at)
                        total = multiply_add(patch, fill(values[entry], patch_at), total)
                    total = multiply_add(total, fill(1, patch_at), load(weights_gradient, w_at, weights_at))
                    store(weights_gradient, w_at, weights_at, total)
                    if to_inputs:
                        w = load(weights, w_at, weights_at)
                        for entry in range(live):
                            start = starts[entry] + index * band
                            patch = load(x_gradient, start, patch_at)
                            store(x_gradient, start, patch_at, multiply_add(w, fill(values[entry], patch_at), patch))
                bias_gradient[filter_] += bias

    return unpool_and_convolve
