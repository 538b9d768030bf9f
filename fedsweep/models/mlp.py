"""A multilayer perceptron."""

from math import prod

from torch import nn

from fedsweep.models.model import Model, dense_layers
from fedsweep.options import PositiveCount


class Mlp(Model):
    """Dense layers with ReLU, on the flattened sample."""

    name = "mlp"

    hidden: tuple[PositiveCount, ...] = (128,)

    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        return nn.Sequential(*dense_layers(prod(shape), self.hidden, classes))
