"""The pool of client actors."""

from typing import Any

import ray

from fedsweep.data.dataset import Data
from fedsweep.federation.pool import Pool
from fedsweep.federation.run import WorkerLost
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
        return list(ray.get(futures))
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, ray.exceptions.RayError):
            raise WorkerLost(str(error)) from None
        raise RuntimeError(f"in a client actor:\n{error.traceback_str.strip()}") from None
    except ray.exceptions.RayError as error:
        raise WorkerLost(str(error)) from None
