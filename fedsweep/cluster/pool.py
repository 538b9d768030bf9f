"""The pool of client actors."""

from typing import Any

import ray

from fedsweep.data.dataset import Data
from fedsweep.federation.pool import Pool
from fedsweep.federation.run import WorkerFailed, WorkerLost
from fedsweep.sweep.trial import Trial


class RayPool(Pool):
    """`datasets` maps fingerprints to references, so a node holds each dataset once, in Ray's shared memory."""

    def __init__(self, actors: list[Any], datasets: dict[str, Any]) -> None:
        self.actors, self.datasets, self.size = actors, datasets, len(actors)

    def data(self, trial: Trial) -> Data:
        data: Data = ray.get(self.datasets[str(trial.facts.fingerprint)])
        return data

    def begin(self, trial: Trial, data: Data) -> str:
        shared = self.datasets[str(trial.facts.fingerprint)]
        return ", ".join(sorted(set(_gather([actor.call.remote("begin", trial, shared) for actor in self.actors]))))

    def call(self, method: str, shared: tuple[Any, ...], shares: list[list[Any]]) -> list[list[Any]]:
        weights = ray.put(shared[0]) if len(shares) > 1 else shared[0]
        pairs = zip(self.actors, shares, strict=False)
        return _gather([actor.call.remote(method, weights, *shared[1:], share) for actor, share in pairs])

    def close(self) -> None:
        for actor in self.actors:
            ray.kill(actor)


def _gather(futures: list[Any]) -> list[Any]:
    try:
        results = list(ray.get(futures))
    except ray.exceptions.RayError as error:
        if isinstance(error, ray.exceptions.RayTaskError) and not isinstance(error.cause, ray.exceptions.RayError):
            raise WorkerFailed(str(error)) from None  # its arguments could not be rebuilt there
        raise WorkerLost(str(error)) from None
    for result in results:
        if isinstance(result, WorkerFailed):
            raise result
    return results
