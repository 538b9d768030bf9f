"""All randomness derives from (seed, purpose, round, client), never from a global generator or from the method.

So methods with one seed share their partition, initial weights, attackers and cohorts, and a round gives the same
numbers on any actor, at any time.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def generator(seed: int, purpose: str, round: int = 0, client: int = 0) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(purpose.encode()), round, client, seed])


@contextmanager
def seeded_torch(rng: np.random.Generator, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's own generators, which initialisers and dropout use, and put them back afterwards."""
    gpus = [torch.cuda.current_device()] if device is not None and device.type == "cuda" else []
    seed = int(rng.integers(2**63))
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield
