"""All that one round hands to the next. It is also the checkpoint."""

import io
from dataclasses import astuple, dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from fedsweep.methods.method import Observation


@dataclass(frozen=True)
class State:
    """After `round` rounds: the model as `flat_weights`, the method's and the attack's memory, and each client's."""

    weights: Tensor
    round: int = 0
    diverged: bool = False
    method: dict[str, Any] = field(default_factory=dict)
    attack: dict[str, Any] = field(default_factory=dict)
    seen: dict[int, Observation] = field(default_factory=dict)
    momentum: dict[int, Tensor] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        torch.save(vars(self) | {"seen": {client: astuple(seen) for client, seen in self.seen.items()}}, buffer)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, checkpoint: bytes) -> Self:
        """Runs no code, whoever wrote the checkpoint."""
        saved = torch.load(io.BytesIO(checkpoint), weights_only=True)
        return cls(**saved | {"seen": {client: Observation(*seen) for client, seen in saved["seen"].items()}})
