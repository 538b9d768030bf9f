"""A round's updates, and the algebra that its diagnostics and rules share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

_CHUNK_FLOATS = 2**16
_CANCELLATION = 1e-7


@dataclass(frozen=True)
class Updates:
    """n finite updates. Nothing here says who is malicious. Never write to these tensors.

    `matrix` is (n, d), each row a client's model minus the global one. `clients` (ids), `sizes` (training samples) and
    `quality` (self-reported, from 0 to 1) are (n,).
    """

    matrix: Tensor
    clients: Tensor
    sizes: Tensor
    quality: Tensor

    @classmethod
    def of(cls, matrix: Tensor) -> "Updates":
        """From equal clients, numbered in order."""
        ones = torch.ones(len(matrix), dtype=torch.float64, device=matrix.device)
        return cls(matrix, torch.arange(len(matrix), device=matrix.device), ones, ones)

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: Tensor) -> "Updates":
        return Updates(self.matrix[rows], self.clients[rows], self.sizes[rows], self.quality[rows])

    @cached_property
    def gram(self) -> Tensor:
        """(n, n) inner products. In float64, like all that derives from it, so that no float32 update overflows it."""
        total = self.matrix.new_zeros((len(self), len(self)), dtype=torch.float64)
        for chunk in self.matrix.split(max(256, _CHUNK_FLOATS // len(self)), dim=1):
            wide = chunk.double()
            total.addmm_(wide, wide.T)
        return total

    @cached_property
    def norms(self) -> Tensor:
        return self.gram.diagonal().sqrt()

    @cached_property
    def cosines(self) -> Tensor:
        """(n, n). A zero update has cosine 0 with everything."""
        lengths = torch.where(self.norms > 0, self.norms, 1)
        return (self.gram / lengths[:, None] / lengths).clamp(-1, 1)

    @cached_property
    def squared_distances(self) -> Tensor:
        """(n, n). Where the Gram matrix loses them to cancellation, they come from differences instead."""
        lengths = self.gram.diagonal()[:, None] + self.gram.diagonal()
        distances = (lengths - self.gram - self.gram.T).fill_diagonal_(0)
        unsure = (distances < _CANCELLATION * lengths).fill_diagonal_(False)
        while unsure.any():
            centre = unsure.any(1).nonzero()[0]
            near = torch.cat([centre, unsure[centre[0]].nonzero()[:, 0]])
            distances[near[:, None], near] = Updates.of(self.matrix[near] - self.matrix[centre]).squared_distances
            unsure[near[:, None], near] = False
        return distances

    @cached_property
    def sorted(self) -> Tensor:
        """(n, d), each coordinate ascending."""
        if not self._compilable:
            return self.matrix.sort(dim=0).values
        from fedsweep.rules.compiled.sorting import network, sort_columns

        matrix = self.matrix.contiguous().numpy()
        out = np.empty_like(matrix)
        sort_columns(matrix, network(len(self)), out)
        return torch.from_numpy(out)

    def distances_to(self, point: Tensor) -> Tensor:
        """(n,) in float64, from a (d,) point."""
        if not self._compilable:
            return (self.matrix.double() - point).norm(dim=1)
        from fedsweep.rules.compiled.distances import distances

        return torch.from_numpy(distances(self.matrix.contiguous().numpy(), point.to(self.matrix).contiguous().numpy()))

    def combination(self, weights: Tensor) -> Tensor:
        """The sum of the updates times the (n,) `weights`, or one such sum for each row of (m, n) weights."""
        return weights.to(self.matrix) @ self.matrix

    @property
    def _compilable(self) -> bool:
        return self.matrix.is_cpu and self.matrix.dtype in (torch.float32, torch.float64)


def finite_rows(matrix: Tensor) -> Tensor:
    return matrix.amax(1).isfinite() & matrix.amin(1).isfinite()  # no (n, d) mask; both pass NaN on
