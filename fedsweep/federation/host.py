"""Where the model work happens. A host keeps nothing that cannot be rebuilt, so any host can serve any client."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from fedsweep.data.dataset import Data
from fedsweep.data.samples import Samples, tensor
from fedsweep.federation.layout import Layout, initial_model
from fedsweep.methods.method import Action, Observation
from fedsweep.randomness import generator, seeded_torch
from fedsweep.sweep.trial import Trial
from fedsweep.training.network import Network, trainable
from fedsweep.training.options import Local
from fedsweep.training.scoring import BATCH, Score, score
from fedsweep.training.sgd import Trained, train

Split = Literal["test", "goal", "proxy", "pooled"]
"""`goal` is what a targeted attack makes of the test set, and `pooled` the attackers' own data."""


@dataclass(frozen=True)
class Task:
    """`momentum` is what the client kept from its last round, if anything."""

    client: int
    action: Action
    momentum: np.ndarray | None = None


@dataclass(frozen=True)
class Report:
    """`update` is the change in the client's parameters, followed by its model's statistics."""

    update: np.ndarray
    trained: Trained
    seen: Observation | None
    momentum: np.ndarray | None


class Host:
    """Tensors cross to and from a host as NumPy arrays, which Ray shares without a copy."""

    def __init__(self, use_gpu: bool) -> None:
        self.device = torch.device("cuda" if use_gpu and torch.cuda.is_available() else "cpu")
        self._fingerprint: str | None = None
        if self.device.type == "cuda":
            torch.backends.cudnn.allow_tf32 = False  # results must match a CPU's up to float32 rounding

    def begin(self, trial: Trial, data: Data) -> str:
        """Get ready for a trial, and name the device."""
        if trial.facts.fingerprint != self._fingerprint:
            self._fingerprint = trial.facts.fingerprint
            self._train, self._test = (
                Samples(
                    tensor(x, self.device),
                    torch.arange(len(y), device=self.device),
                    tensor(y, self.device),
                    data.classes,
                    data.scale,
                    data.offset,
                )
                for x, y in ((data.train_x, data.train_y), (data.test_x, data.test_y))
            )
        self.spec, self.layout = trial.spec, Layout(trial, data.train_y, data.owners)
        module = initial_model(self.spec.model, data.shape, data.classes, self.spec.seed)
        self.network = Network(module, data.shape, self.device)
        return torch.cuda.get_device_name() if self.device.type == "cuda" else "cpu"

    def observe(self, weights: np.ndarray, round: int, clients: list[int]) -> list[Observation]:
        """What each client sees of the model that it receives, with the gradient of one batch."""
        observations = []
        for client in clients:
            self._load(weights)
            samples, validation = self._samples(client, round)
            loss, accuracy = score(self.network, samples).loss, score(self.network, validation).accuracy
            with seeded_torch(generator(self.spec.seed, "first look", round, client), self.device):
                self.network.backward(*next(samples[: self.spec.local.batch_size].batches(self.spec.local.batch_size)))
            observations.append(Observation(loss, accuracy, float(self.network.gradient.norm()), _imbalance(samples)))
        return observations

    def train(self, weights: np.ndarray, round: int, tasks: list[Task]) -> list[Report]:
        network, reports = self.network, []
        for task in tasks:
            start, local = self._load(weights), task.action.local
            samples, validation = self._samples(task.client, round)
            momentum = (
                torch.zeros_like(network.parameters)
                if task.momentum is None
                else tensor(task.momentum, self.device).clone()
            )
            trained = train(
                network, samples, local, generator(self.spec.seed, "sgd", round, task.client), task.action.mu, momentum
            )
            seen = None
            if self.spec.observes:
                accuracy = score(network, validation).accuracy
                seen = Observation(trained.loss, accuracy, trained.gradient_norm, _imbalance(samples))
            kept = momentum.cpu().numpy() if local.keep_momentum and momentum.isfinite().all() else None
            reports.append(Report(self._change_since(start), trained, seen, kept))
        return reports

    def train_on(
        self, weights: np.ndarray, round: int, split: Split, local: Local, chunks: list[slice]
    ) -> list[np.ndarray]:
        """For each chunk, what a client that held it would send."""
        updates = []
        for chunk in chunks:
            start = self._load(weights)
            train(self.network, self._chunk(split, chunk), local, generator(self.spec.seed, "server sgd", round))
            updates.append(self._change_since(start))
        return updates

    def score(self, weights: np.ndarray, split: Split, chunks: list[slice]) -> list[Score]:
        self._load(weights)
        nothing = Score(0.0, *np.zeros((2, self._test.classes), np.int64))
        return [score(self.network, part) if len(part := self._chunk(split, chunk)) else nothing for chunk in chunks]

    def logits(self, models: np.ndarray, split: Split, jobs: list[tuple[int, slice]]) -> list[np.ndarray]:
        """For each job, of one row of `models` on one chunk."""
        outputs = []
        for model, chunk in jobs:
            self._load(models[model])
            batches = self._chunk(split, chunk).batches(BATCH)
            outputs.append(torch.cat([self.network.logits(x) for x, _ in batches]).cpu().numpy())
        return outputs

    def gradient(
        self, weights: np.ndarray, round: int, split: Split, offsets: np.ndarray, chunks: list[slice]
    ) -> list[np.ndarray]:
        """Of each chunk's total loss, with `offsets` added to the output layer's bias if the model has one."""
        network, gradients = self.network, []
        biases = [part for part in trainable(network.module) if part.shape == offsets.shape]
        for chunk in chunks:
            self._load(weights)
            for bias in biases[-1:]:
                bias.data += tensor(offsets, self.device)
            total = torch.zeros_like(network.gradient)
            with seeded_torch(generator(self.spec.seed, "server gradient", round, chunk.start), self.device):
                for x, labels in self._chunk(split, chunk).batches(BATCH):
                    network.backward(x, labels)
                    total.add_(network.gradient, alpha=len(labels))
            gradients.append(total.cpu().numpy())
        return gradients

    def _chunk(self, split: Split, chunk: slice) -> Samples:
        if split in ("test", "goal"):
            return self._test[chunk] if split == "test" else self.spec.attack.goal(self._test[chunk])
        return self._train[(self.layout.proxy if split == "proxy" else self.layout.pooled)[chunk]]

    def _change_since(self, start: torch.Tensor) -> np.ndarray:
        self.network.parameters.sub_(start[: len(self.network.parameters)])
        return self.network.weights.to("cpu", copy=True).numpy()

    def _load(self, weights: np.ndarray) -> torch.Tensor:
        loaded = tensor(weights, self.device)
        self.network.load(loaded)
        return loaded

    def _samples(self, client: int, round: int) -> tuple[Samples, Samples]:
        """What a client trains and validates on. With no validation sample, it validates on its training data."""
        holding = self.layout.holding(client)
        samples, validation = self._train[holding.train], self._train[holding.validation]
        if self.layout.attacks(client, round):
            rng = generator(self.spec.seed, "poison", client=client)
            samples = self.spec.attack.poison(samples, rng)
            validation = self.spec.attack.poison(validation, rng) if len(validation) else validation
        return samples, validation if len(validation) else samples


def _imbalance(samples: Samples) -> float:
    return int(samples.labels.bincount().max()) / len(samples)
