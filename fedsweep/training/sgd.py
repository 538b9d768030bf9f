"""Local SGD."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from torch import Tensor

from fedsweep.data.samples import Samples
from fedsweep.randomness import seeded_torch
from fedsweep.training.augmentation import augmented
from fedsweep.training.network import Network
from fedsweep.training.options import Local


@dataclass(frozen=True)
class Trained:
    """The last epoch's mean loss, the last step's gradient norm, and how many samples went through."""

    loss: float
    gradient_norm: float
    samples: int


def train(
    network: Network,
    samples: Samples,
    local: Local,
    rng: np.random.Generator,
    mu: float = 0.0,
    velocity: Tensor | None = None,
) -> Trained:
    """Train the network in place, as `torch.optim.SGD` would. `mu` adds mu/2 x |w - w_start|^2 to the loss.

    `velocity` is the momentum to start from, and is updated in place.
    """
    parameters, gradient = network.parameters, network.gradient
    length = local.epoch_length(len(samples))
    start = parameters.clone() if mu else None
    velocity = torch.zeros_like(parameters) if velocity is None else velocity
    with seeded_torch(rng.spawn(1)[0], network.device):
        for _ in range(local.epochs):
            total: Tensor | float = 0.0
            passes = [rng.permutation(len(samples)) for _ in range(ceil(length / len(samples)))]
            for x, labels in samples[np.concatenate(passes)[:length]].batches(min(local.batch_size, len(samples))):
                if local.crop or local.flip:
                    x = augmented(x, local.crop, local.flip, samples.offset, rng)
                total += network.backward(x, labels) * len(labels)
                if start is not None:
                    gradient.add_(parameters - start, alpha=mu)
                if local.clip_norm:
                    gradient.mul_((local.clip_norm / (gradient.norm() + 1e-6)).clamp(max=1))
                torch.add(gradient, velocity, alpha=local.momentum, out=velocity)
                if local.weight_decay:
                    velocity.add_(parameters, alpha=local.weight_decay)
                parameters.add_(velocity, alpha=-local.lr)
    return Trained(float(total) / length, float(gradient.norm()), local.epochs * length)
