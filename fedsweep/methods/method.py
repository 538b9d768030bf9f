"""What a method is, and what it may know. It is never told who is malicious, and never sees the test set."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np
from torch import Tensor

from fedsweep.options import Component
from fedsweep.randomness import generator
from fedsweep.rules.updates import Updates
from fedsweep.training.options import Local
from fedsweep.training.scoring import Score


@dataclass(frozen=True)
class Setting:
    """What is known of a trial before it runs: updates and attackers expected in a round, and the data at hand."""

    updates: int
    f: int
    proxy_size: int
    local: Local


@dataclass(frozen=True)
class Observation:
    """What a client knows of itself. `accuracy` and `imbalance` (its largest class's share) are from 0 to 1."""

    loss: float
    accuracy: float
    gradient_norm: float
    imbalance: float


@dataclass(frozen=True)
class Action:
    """What a client does in a round. `mu` is the strength of FedProx's proximal term."""

    local: Local
    participates: bool = True
    quality: float | None = None
    mu: float = 0.0


class Proxy(Protocol):
    """The server's labelled samples, with the model as it stands."""

    def score(self, step: Tensor | None = None) -> Score:
        """Of the model, or of the model plus `step`."""


@dataclass(frozen=True)
class Server:
    """What the server knows in a round.

    `f` is the number of attackers that it expects. `memory` is all that lasts to the next round; it is checkpointed, so
    it may hold tensors, numbers, strings, and lists and dicts of them.
    """

    f: int
    round: int = 1
    seed: int = 0
    cost_weight: float = 0.0
    memory: dict[str, Any] = field(default_factory=dict)
    proxy: Proxy | None = None

    def rng(self, purpose: str) -> np.random.Generator:
        return generator(self.seed, f"server {purpose}", self.round)

    def within(self, part: str) -> "Server":
        """The server as one part of a method sees it, with a memory of its own."""
        return replace(self, memory=self.memory.setdefault(part, {}))


@dataclass(frozen=True)
class Aggregate:
    """The (d,) `step` that the server adds to the model, and how it came about.

    `weights` is (n,), for rules that choose or weigh updates. `selected` is an (n,) mask, by default of the updates
    with any weight. With `averages_statistics`, BatchNorm statistics are averaged by `weights`; otherwise they take
    their median. `details` is stored as JSON.
    """

    step: Tensor
    weights: Tensor | None = None
    selected: Tensor | None = None
    averages_statistics: bool = False
    rule: str | None = None
    f: int | None = None
    proxy_accuracy: float | None = None
    reward: float | None = None
    details: dict[str, Any] = field(default_factory=dict)


class Method(Component):
    kind = "method"
    packages: ClassVar[tuple[str, ...]] = ("fedsweep.rules", "fedsweep.methods")

    default_lambda: ClassVar[float | None] = None
    """Set by methods that read lambda."""
    observes: ClassVar[bool] = False
    """Whether clients measure an `Observation` for `act`."""

    def check(self, setting: Setting) -> None:
        """Raise `OptionError` if the method cannot work in this setting."""

    def act(self, local: Local, seen: Observation | None, round: int) -> Action:
        """A client's decision, from what it saw in the last round that it trained in."""
        return Action(local)

    def aggregate(self, updates: Updates, server: Server) -> Aggregate:
        """The server's decision, from at least one update."""
        raise NotImplementedError

    def learn(self, aggregate: Aggregate, server: Server) -> Aggregate:
        """Called once the step is taken, with the new model behind `server.proxy`. May add to the record."""
        return aggregate
