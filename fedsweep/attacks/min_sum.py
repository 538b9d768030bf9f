"""Min-Sum (Shejwalkar and Houmansadr, 2021)."""

from torch import Tensor

from fedsweep.attacks.min_max import MinMax


class MinSum(MinMax):
    """Like `min_max`, until its squared distances to the honest updates sum to the most that an honest one's do."""

    name = "min_sum"

    def scale(self, along: Tensor, squares: Tensor, squared_distances: Tensor) -> Tensor:
        return (
            ((squared_distances.sum(1).max() - squares.sum()) / len(squares)).clamp(min=0).sqrt()
        )  # `along` sums to 0
