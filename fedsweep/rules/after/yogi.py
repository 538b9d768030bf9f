"""FedYogi (Reddi et al., 2021)."""

from torch import Tensor

from fedsweep.rules.after.adam import Adam


class Yogi(Adam):
    """An adaptive step, with v -= (1 - beta2) g^2 sign(v - g^2)."""

    name = "yogi"

    def second_moment(self, v: Tensor, square: Tensor) -> Tensor:
        return v - (1 - self.beta2) * square * (v - square).sign()
