"""A pixel-pattern backdoor (Gu et al., 2017)."""

import numpy as np
import torch
from torch import Tensor

from fedsweep.attacks.attack import Attack
from fedsweep.data.samples import Samples
from fedsweep.options import Count, OptionError, PositiveCount, Real, Share


class Backdoor(Attack):
    """A `share` of an attacker's images gets a square in the bottom right corner, and the label `target`.

    The square is `size` pixels a side, at `value` as the model sees it (1 is white). The success rate is the share of
    test images of the other classes that the square turns into `target`.
    """

    name = "backdoor"

    target: Count = 0
    share: Share = 0.5
    size: PositiveCount = 3
    value: Real = 1.0

    def check(self, shape: tuple[int, ...], classes: int) -> None:
        if len(shape) != 3:
            raise OptionError(
                f"{self.name} marks images, but a sample has shape {shape}; choose another attack", "attack"
            )
        if self.size > min(shape[:2]):
            message = f"a trigger of {self.size} pixels does not fit images of {shape[1]}x{shape[0]}; lower `size`"
            raise OptionError(message, "attack.size", "attack")
        if self.target >= classes:
            message = f"the target is class {self.target}, but the classes are 0 to {classes - 1}; lower `target`"
            raise OptionError(message, "attack.target", "attack")

    def poison(self, samples: Samples, rng: np.random.Generator) -> Samples:
        return self._marked(
            samples, torch.from_numpy(rng.permutation(len(samples))[: round(self.share * len(samples))])
        )

    def goal(self, test: Samples) -> Samples:
        return self._marked(test[test.labels != self.target], slice(None))

    def _marked(self, samples: Samples, positions: Tensor | slice) -> Samples:
        if not len(samples):
            return samples
        images, labels = samples.features(), samples.labels.clone()
        images[positions, -self.size :, -self.size :] = self.value
        labels[positions] = self.target
        return samples.with_labels(labels).with_features(images)
