"""The options of local training."""

from typing import Annotated

from pydantic import Field

from fedsweep.options import NonNegative, Options, Positive, PositiveCount


class Local(Options):
    """Minibatch SGD on a client. With `steps`, an epoch is that many full batches instead of one pass over the data."""

    epochs: PositiveCount = 1
    steps: PositiveCount | None = None
    batch_size: PositiveCount = 32
    lr: Annotated[Positive, Field(le=1e30)] = 0.01
    momentum: Annotated[NonNegative, Field(lt=1)] = 0.9
    validation_fraction: Annotated[NonNegative, Field(lt=1)] = 0.1

    def epoch_length(self, size: int) -> int:
        """The samples in one epoch of a client that holds `size`."""
        return size if self.steps is None else self.steps * min(self.batch_size, size)
