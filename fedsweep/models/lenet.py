"""LeNet-5, as FedStrategist's published numbers use it."""

from torch import nn

from fedsweep.models.model import Model, convolutional


class LeNet(Model):
    """5x5 convolutions of 6 and 16 channels, then 120 and 84 units. Images under 16 pixels a side are padded."""

    name = "lenet"

    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        padding = 0 if min(shape[1:], default=0) >= 16 else 2
        return convolutional(shape, (6, 16), 5, padding, (120, 84), classes)
