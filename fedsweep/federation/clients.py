"""The clients' half of a round: they decide, train, and (the attackers) forge."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fedsweep.attacks.attack import Knowledge
from fedsweep.federation.layout import Layout
from fedsweep.federation.pool import Pool
from fedsweep.methods.method import Action, Observation
from fedsweep.randomness import generator
from fedsweep.rules.updates import finite_rows
from fedsweep.training.sgd import Trained


@dataclass
class Turn:
    """One client's round, filled in as it goes. `action` stays None if it has no data, `trained` if it sits out."""

    client: int
    size: int
    malicious: bool
    seen: Observation | None = None
    action: Action | None = None
    trained: Trained | None = None
    update_norm: float | None = None
    dropped: bool = False
    selected: bool = False
    weight: float | None = None


def decide(layout: Layout, pool: Pool, weights: Tensor, round: int, seen: dict[int, Observation]) -> list[Turn]:
    """The cohort's decisions. A client that has seen nothing yet looks at the model first, which adds to `seen`."""
    spec = layout.spec
    turns = [
        Turn(client, len(layout.holding(client).train), bool(layout.malicious[client]))
        for client in layout.cohort(round)
    ]
    able = [turn for turn in turns if turn.size]
    if spec.method.observes and (new := [turn for turn in able if turn.client not in seen]):
        clients = [turn.client for turn in new]
        seen.update(zip(clients, pool.observe(weights, round, clients, [turn.size for turn in new]), strict=True))
    for turn in able:
        turn.seen = seen.get(turn.client)
        turn.action = spec.method.act(spec.local, turn.seen, round)
        if turn.malicious and spec.attack.forges:
            turn.action = replace(turn.action, participates=True, quality=None if turn.action.quality is None else 1.0)
    return turns


def train(turns: list[Turn], pool: Pool, weights: Tensor, round: int, seen: dict[int, Observation]) -> Tensor:
    """One row for each turn that participates: its update, then its statistics. Updates `seen`."""
    jobs = [(turn, turn.action) for turn in turns if turn.action and turn.action.participates]
    costs = [action.local.epochs * action.local.epoch_length(turn.size) for turn, action in jobs]
    reports = pool.train(weights, round, [(turn.client, action) for turn, action in jobs], costs)
    sent = torch.empty((len(jobs), len(weights)), dtype=torch.float32)
    for (turn, _), report, row in zip(jobs, reports, sent.numpy(), strict=True):
        row[:], turn.trained = report.update, report.trained
        if report.seen:
            seen[turn.client] = report.seen
    return sent


def forge(layout: Layout, senders: list[Turn], updates: Tensor, round: int, memory: dict[str, Any]) -> None:
    """Overwrite the attackers' rows of `updates`."""
    attack, malicious = layout.spec.attack, torch.tensor([turn.malicious for turn in senders], dtype=torch.bool)
    if attack.forges and malicious.any():
        own, honest = updates[malicious], updates[~malicious & finite_rows(updates)]
        rng = generator(layout.spec.seed, "attack", round)
        updates[malicious] = attack.forge(Knowledge(own, honest if len(honest) else own, rng, memory)).to(updates)
