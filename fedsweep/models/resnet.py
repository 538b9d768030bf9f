"""ResNet-18 (He et al., 2016) for small images."""

from functools import partial
from typing import Annotated, Literal

from pydantic import BeforeValidator
from torch import nn

from fedsweep.models.model import Model, require_images
from fedsweep.options import canonical


class ResNet18(Model):
    """ResNet-18 with a 3x3 stem and no first pooling. `norm` is batch, or group (two groups)."""

    name = "resnet18"

    norm: Annotated[Literal["batch", "group"], BeforeValidator(canonical)] = "batch"

    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        from torchvision.models import resnet18

        require_images(shape)
        module = resnet18(num_classes=classes, norm_layer=partial(nn.GroupNorm, 2) if self.norm == "group" else None)
        module.conv1, module.maxpool = nn.Conv2d(shape[0], 64, 3, padding=1, bias=False), nn.Identity()
        nn.init.kaiming_normal_(module.conv1.weight, mode="fan_out", nonlinearity="relu")
        return module
