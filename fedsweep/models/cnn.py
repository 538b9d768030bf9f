"""AFL's network (its section 4.3, which gives the layers but not the channels)."""

from torch import nn

from fedsweep.models.model import Model, convolutional
from fedsweep.options import PositiveCount


class Cnn(Model):
    """Padded 3x3 convolutions, each with ReLU and pooling, then hidden units."""

    name = "cnn"

    channels: tuple[PositiveCount, ...] = (32, 64)
    hidden: tuple[PositiveCount, ...] = (256,)

    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        return convolutional(shape, self.channels, 3, 1, self.hidden, classes)
