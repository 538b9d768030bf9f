"""The driver actor, which runs a trial's method, and the client actors that it keeps from trial to trial.

Nothing here imports torch at first, so that a driver's client actors start while it is still importing.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

if TYPE_CHECKING:
    from fedsweep.federation.run import Job
    from fedsweep.results.progress import Progress


@ray.remote
class ClientActor:
    """Hosts any of a trial's clients."""

    def __init__(self, use_gpu: bool) -> None:
        import torch

        from fedsweep.federation.host import Host

        torch.set_num_threads(1)
        self.host = Host(use_gpu)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self.host, method)(*arguments)


class Driver(tune.Trainable):
    """It holds no core: the client actors do the model work. `config["job"]` is a `Parcel`."""

    def setup(self, config: dict[str, Any], datasets: dict[str, Any]) -> None:
        group = ray.util.get_current_placement_group()
        actors = [
            ClientActor.options(  # type: ignore[attr-defined]
                num_cpus=bundle["CPU"],
                num_gpus=bundle.get("GPU", 0),
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, index),
            ).remote("GPU" in bundle)
            for index, bundle in enumerate(group.bundle_specs)
        ]
        import torch

        from fedsweep.cluster.pool import RayPool

        torch.set_num_threads(1)
        self.pool = RayPool(actors, datasets)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        from fedsweep.federation.run import run

        job: Job = new_config.pop("job").open()  # popped, because Tune sends the config back with every result
        self.config.pop("job", None)
        self.reports: Iterator[Progress] = run(job, self.pool.data(job.trial), self.pool)
        return True

    def step(self) -> dict[str, Any]:
        progress = next(self.reports)
        return {"progress": progress, "done": progress.status != "running"}

    def cleanup(self) -> None:
        self.pool.close()
