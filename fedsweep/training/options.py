"""The options of local training."""

from typing import Annotated

from pydantic import Field

from fedsweep.options import NonNegative, Options, Positive, PositiveCount


class Local(Options):
    """Minibatch SGD on a client. Momentum starts from zero each round."""

    epochs: PositiveCount = 1
    batch_size: PositiveCount = 32
    lr: Annotated[Positive, Field(le=1e30)] = 0.01
    momentum: Annotated[NonNegative, Field(lt=1)] = 0.9
    validation_fraction: Annotated[NonNegative, Field(lt=1)] = 0.1
