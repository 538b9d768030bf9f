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
from fedsweep.training.network import Network
from fedsweep.training.scoring import Score, score
from fedsweep.training.sgd import Trained, train

Split = Literal["test", "proxy"]


@dataclass(frozen=True)
class Report:
    """`update` is the change in the client's parameters, followed by its model's statistics."""

    update: np.ndarray
    trained: Trained
    seen: Observation | None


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
        self.spec, self.layout = trial.spec, Layout(trial, data.train_y)
        module = initial_model(self.spec.model, data.shape, data.classes, self.spec.seed)
        self.network = Network(module, data.shape, self.device)
        self._splits = {"test": self._test, "proxy": self._train[self.layout.proxy.copy()]}
        return torch.cuda.get_device_name() if self.device.type == "cuda" else "cpu"

    def observe(self, weights: np.ndarray, round: int, clients: list[int]) -> list[Observation]:
        """What each client sees of the model that it receives, with the gradient of one batch."""
        observations = []
        for client in clients:
            self._load(weights)
            samples, validation = self._samples(client)
            loss, accuracy = score(self.network, samples).loss, score(self.network, validation).accuracy
            with seeded_torch(generator(self.spec.seed, "first look", round, client), self.device):
                self.network.backward(*next(samples[: self.spec.local.batch_size].batches(self.spec.local.batch_size)))
            observations.append(Observation(loss, accuracy, float(self.network.gradient.norm()), _imbalance(samples)))
        return observations

    def train(self, weights: np.ndarray, round: int, jobs: list[tuple[int, Action]]) -> list[Report]:
        network, reports = self.network, []
        for client, action in jobs:
            start = self._load(weights)[: len(network.parameters)]
            samples, validation = self._samples(client)
            trained = train(network, samples, action.local, generator(self.spec.seed, "sgd", round, client), action.mu)
            seen = None
            if self.spec.method.observes:
                accuracy = score(network, validation).accuracy
                seen = Observation(trained.loss, accuracy, trained.gradient_norm, _imbalance(samples))
            network.parameters.sub_(start)
            reports.append(Report(network.weights.to("cpu", copy=True).numpy(), trained, seen))
        return reports

    def score(self, weights: np.ndarray, split: Split, chunks: list[slice]) -> list[Score]:
        self._load(weights)
        return [score(self.network, self._splits[split][chunk]) for chunk in chunks]

    def _load(self, weights: np.ndarray) -> torch.Tensor:
        loaded = tensor(weights, self.device)
        self.network.load(loaded)
        return loaded

    def _samples(self, client: int) -> tuple[Samples, Samples]:
        """What a client trains and validates on. With no validation sample, it validates on its training data."""
        holding = self.layout.holding(client)
        samples, validation = self._train[holding.train], self._train[holding.validation]
        if self.layout.malicious[client]:
            rng = generator(self.spec.seed, "poison", client=client)
            samples = self.spec.attack.poison(samples, rng)
            validation = self.spec.attack.poison(validation, rng) if len(validation) else validation
        return samples, validation if len(validation) else samples


def _imbalance(samples: Samples) -> float:
    return int(samples.labels.bincount().max()) / len(samples)
