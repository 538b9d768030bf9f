"""A pool of hosts. It divides work among them, and returns results in an order that does not depend on how."""

import heapq
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

from torch import Tensor

from fedsweep.data.dataset import Data
from fedsweep.federation.host import Host, Report, Split
from fedsweep.methods.method import Action, Observation
from fedsweep.sweep.trial import Trial
from fedsweep.training.scoring import Score

_SCORING_CHUNK = 500  # fixed, so that losses add up in the same order on any number of hosts


class Pool:
    """Subclasses say where the hosts are."""

    size: int

    def begin(self, trial: Trial, data: Data) -> str:
        """Get every host ready for a trial, and name their devices."""
        raise NotImplementedError

    def call(self, method: str, shared: tuple[Any, ...], shares: list[list[Any]]) -> list[list[Any]]:
        """`method(*shared, shares[i])` of host i, for each i."""
        raise NotImplementedError

    def observe(self, weights: Tensor, round: int, clients: list[int], costs: list[int]) -> list[Observation]:
        return self._spread("observe", (weights.numpy(), round), clients, costs)

    def train(self, weights: Tensor, round: int, jobs: list[tuple[int, Action]], costs: list[int]) -> list[Report]:
        return self._spread("train", (weights.numpy(), round), jobs, costs)

    def score(self, weights: Tensor, split: Split, samples: int) -> Score:
        chunks = [slice(start, start + _SCORING_CHUNK) for start in range(0, samples, _SCORING_CHUNK)]
        scores: list[Score] = self._spread("score", (weights.numpy(), split), chunks, [1] * len(chunks))
        return reduce(add, scores)

    def _spread(self, method: str, shared: tuple[Any, ...], items: Sequence[Any], costs: Sequence[int]) -> list[Any]:
        shares = balance(costs, self.size)
        results = self.call(method, shared, [[items[index] for index in share] for share in shares])
        by_index = {i: result for pair in zip(shares, results, strict=True) for i, result in zip(*pair, strict=True)}
        return [by_index[index] for index in range(len(items))]


def balance(costs: Sequence[int], hosts: int) -> list[list[int]]:
    """Indices for each host that gets any: the costliest first, each to the host with the least so far."""
    shares: list[list[int]] = [[] for _ in range(min(hosts, len(costs)))]
    loads = [(0, host) for host in range(len(shares))]
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        load, host = loads[0]
        shares[host].append(index)
        heapq.heapreplace(loads, (load + max(1, costs[index]), host))
    return shares


class LocalPool(Pool):
    """Hosts in this process, for debuggers, tests and machines without Ray."""

    def __init__(self, use_gpu: bool = False, size: int = 1) -> None:
        self.size, self.hosts = size, [Host(use_gpu) for _ in range(size)]

    def begin(self, trial: Trial, data: Data) -> str:
        return ", ".join(sorted({host.begin(trial, data) for host in self.hosts}))

    def call(self, method: str, shared: tuple[Any, ...], shares: list[list[Any]]) -> list[list[Any]]:
        return [getattr(host, method)(*shared, share) for host, share in zip(self.hosts, shares, strict=False)]
