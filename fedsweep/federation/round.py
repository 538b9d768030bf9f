"""One round, as a function of its state."""

import copy
import math
import time
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedsweep.data.dataset import Data
from fedsweep.federation import clients, records
from fedsweep.federation.clients import Turn
from fedsweep.federation.layout import Layout, initial_model
from fedsweep.federation.pool import Pool
from fedsweep.federation.records import Row
from fedsweep.federation.state import State
from fedsweep.methods.method import Aggregate, Server
from fedsweep.rules.median import median
from fedsweep.rules.updates import Updates, finite_rows
from fedsweep.sweep.trial import Trial
from fedsweep.training.network import flat_weights, trainable
from fedsweep.training.scoring import Score


@dataclass(frozen=True)
class _Proxy:
    pool: Pool
    weights: Tensor
    size: int

    def score(self, step: Tensor | None = None) -> Score:
        return self.pool.score(self.weights if step is None else _moved(self.weights, step), "proxy", self.size)


def _moved(weights: Tensor, step: Tensor) -> Tensor:
    moved = weights.clone()
    moved[: len(step)] += step
    return moved


class Federation:
    """A trial's clients and server. The pool does all model work, so what runs here is n x d algebra."""

    def __init__(self, trial: Trial, data: Data, pool: Pool) -> None:
        self.trial, self.spec, self.pool, self.test_size = trial, trial.spec, pool, len(data.test_y)
        self.device = pool.begin(trial, data)
        self.layout = Layout(trial, data.train_y)
        model = initial_model(self.spec.model, data.shape, data.classes, self.spec.seed)
        self.parameters = sum(parameter.numel() for parameter in trainable(model))
        self.initial = State(flat_weights(model))

    def round(self, state: State) -> tuple[State, Row, list[Row]]:
        """The next state, the round's row and its clients' rows. `state` is left as it is."""
        began, number = time.perf_counter(), state.round + 1
        turns: list[Turn] = []
        row: Row = {"round": number}
        if state.diverged:
            state = replace(state, round=number)
        else:
            memories = copy.deepcopy({"method": state.method, "attack": state.attack})
            state = State(state.weights, number, False, memories["method"], memories["attack"], dict(state.seen))
            turns = clients.decide(self.layout, self.pool, state.weights, number, state.seen)
            state = self._exchange(state, turns, row)
        row |= records.traffic(turns, len(state.weights)) | {"diverged": state.diverged}
        if state.diverged:
            row["test_accuracy"] = 100 / self.trial.facts.classes
        elif self.spec.scores(number):
            row |= records.test_score(self.pool.score(state.weights, "test", self.test_size))
        client_rows = [records.client(turn, number, self.layout.holding(turn.client)) for turn in turns]
        return state, row | {"seconds": time.perf_counter() - began}, client_rows

    def _exchange(self, state: State, turns: list[Turn], row: Row) -> State:
        """Train and aggregate. Fills in the turns, the row and the memories in `state`."""
        sent = clients.train(turns, self.pool, state.weights, state.round, state.seen)
        senders = [turn for turn in turns if turn.trained]
        if not senders:
            return state
        clients.forge(self.layout, senders, sent[:, : self.parameters], state.round, state.attack)
        finite = finite_rows(sent)
        for turn, is_finite in zip(senders, finite.tolist(), strict=True):
            turn.dropped = not is_finite
        if not finite.any():
            return replace(state, diverged=self._overflows(state, senders[0]))
        sent, senders = sent if finite.all() else sent[finite], [turn for turn in senders if not turn.dropped]

        updates, method = _updates(sent[:, : self.parameters], senders), self.spec.method
        aggregate = method.aggregate(updates, self._server(state))
        weights = _moved(state.weights, aggregate.step)
        if len(weights) > self.parameters:
            weights[self.parameters :] = _statistics(Updates.of(sent[:, self.parameters :]), aggregate)
        state = replace(state, weights=weights, diverged=not finite_rows(weights[None]))
        if not state.diverged:
            aggregate = method.learn(aggregate, self._server(state))
        row |= records.decision(senders, updates, replace(aggregate, rule=aggregate.rule or method.name))
        return state

    def _server(self, state: State) -> Server:
        size = self.trial.proxy_size
        proxy = _Proxy(self.pool, state.weights, size) if size else None
        return Server(self.spec.f, state.round, self.spec.seed, self.trial.cost_weight or 0.0, state.method, proxy)

    def _overflows(self, state: State, turn: Turn) -> bool:
        """Finite weights can be so large that the model's outputs are not, and then no client can train it again."""
        [seen] = self.pool.observe(state.weights, state.round, [turn.client], [turn.size])
        return not math.isfinite(seen.loss)


def _updates(matrix: Tensor, senders: list[Turn]) -> Updates:
    quality = [1.0 if not turn.action or turn.action.quality is None else turn.action.quality for turn in senders]
    return Updates(
        matrix,
        torch.tensor([turn.client for turn in senders]),
        torch.tensor([turn.size for turn in senders], dtype=torch.float64),
        torch.tensor(quality, dtype=torch.float64),
    )


def _statistics(statistics: Updates, aggregate: Aggregate) -> Tensor:
    """Either way a convex combination of the clients' own, so variances stay valid."""
    if aggregate.averages_statistics and aggregate.weights is not None:
        return statistics.combination(aggregate.weights)
    return median(statistics)
