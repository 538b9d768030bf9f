"""A workload as the peers see it. Samples, batches and first weights are fedsweep's, so final weights must agree.

Every peer is tuned: float tensors that stay in memory, channels-last images and fused SGD.
"""

import json
import socket
import sys
import time
from importlib.metadata import version

import numpy as np
import psutil
import torch
import torch.nn.functional as F
from torch import nn

CORES, SCORING_BATCH = 2, 250


class Workload:
    """`rounds` lists, for each round, the rows that each client of its cohort trains on, in order.

    In a sweep the trials follow one another, and each starts from its own row of `initial`.
    """

    def __init__(self, path, device="cpu"):
        with np.load(path) as file:
            arrays = dict(file)
        self.path, self.device, self.initial = path, device, torch.from_numpy(arrays["initial"]).to(device)
        settings = json.loads(arrays["settings"].item())
        self.layers, self.batch, self.lr, self.momentum = (
            settings[key] for key in ("layers", "batch", "lr", "momentum")
        )
        self.train, self.test = (
            self._resident(arrays[f"{split}_x"], arrays[f"{split}_y"]) for split in ("train", "test")
        )
        orders = iter(torch.from_numpy(arrays["rows"]).to(device).split(arrays["sizes"].tolist()))
        self.rounds = [[next(orders) for _ in range(size)] for size in arrays["cohorts"]]

    def _resident(self, x, y):
        return torch.from_numpy(x).to(self.device).float().div_(127.5).sub_(1), torch.from_numpy(y).to(self.device)

    def model(self, trial=0):
        """As users write it, with ReLU before pooling."""
        model = nn.Sequential(*(getattr(nn, name)(*arguments) for name, *arguments in self.layers)).to(self.device)
        load(model, self.initial[trial])
        return model

    def shard(self, rows):
        """One gather for each client and round."""
        return self.train[0].index_select(0, rows).permute(0, 3, 1, 2), self.train[1][rows]

    @property
    def test_set(self):
        return self.test[0].permute(0, 3, 1, 2), self.test[1]

    @property
    def sgd_options(self):
        return {"momentum": self.momentum, "fused": True}

    def train_epoch(self, model, rows):
        optimiser = torch.optim.SGD(model.parameters(), lr=self.lr, **self.sgd_options)
        for x, y in batches(*self.shard(rows), self.batch):
            optimiser.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimiser.step()

    def warm_up(self):
        """One throw-away step, so that torch's lazy imports count as start-up."""
        self.train_epoch(self.model(), self.rounds[0][0][: self.batch])


def batches(x, y, size):
    return zip(x.split(size), y.split(size), strict=True)


@torch.inference_mode()
def count_correct(model, x, y):
    return int(sum((model(xs).argmax(1) == ys).sum() for xs, ys in batches(x, y, SCORING_BATCH)))


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def load(model, weights):
    nn.utils.vector_to_parameters(weights.clone(), model.parameters())


def require_isolation():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("use ./run: it switches telemetry off and leaves only loopback")


class Clock:
    """Tick once before round 1 and once after each round's scoring."""

    def __init__(self):
        self.ticks = []

    def tick(self):
        self.ticks.append(time.time())

    def report(self, peer, workload, accuracy, model):
        assert len(self.ticks) == len(workload.rounds) + 1
        result = {
            "version": version("torch" if peer == "plain" else peer),
            "first_round_ends": self.ticks[1] - psutil.Process().create_time(),
            "round_seconds": np.diff(self.ticks).tolist(),
            "accuracy": 100 * accuracy,
            "moved": float((flat(model) - workload.initial[-1]).norm()),
        }
        print(json.dumps(result), flush=True)
