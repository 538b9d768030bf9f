"""What the cluster has."""

from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedsweep.cluster.shape import Node


def live_nodes() -> list[Node]:
    return [
        Node(has.get("CPU", 0), int(has.get("GPU", 0)), has.get("memory", 0) + has.get("object_store_memory", 0))
        for has in (node["Resources"] for node in ray.nodes() if node["Alive"])
    ]


def gpu_memory() -> float | None:
    """The bytes of the smallest GPU; None if no node has one that CUDA can use."""

    @ray.remote(num_cpus=0, max_calls=1)
    def smallest() -> float | None:
        import torch

        devices = range(torch.cuda.device_count())
        return min((torch.cuda.get_device_properties(device).total_memory for device in devices), default=None)

    asked = [
        smallest.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)).remote()
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("GPU")
    ]
    return min(filter(None, ray.get(asked)), default=None)


def has_autoscaler() -> bool:
    """KubeRay's autoscaler tells the cluster its node groups; `ray up` leaves its configuration on the head node."""
    from ray._private.state import state

    config = state.get_cluster_config()
    return bool(config and config.node_group_configs) or (Path.home() / "ray_bootstrap_config.yaml").exists()
