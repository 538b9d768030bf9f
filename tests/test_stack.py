"""The stacked path, on a CPU, against one client at a time."""

import pandas as pd
import pytest
import torch
from torch import nn

from fedsweep import Action
from fedsweep.federation import host
from fedsweep.training.network import Network
from fedsweep.training.stack import can_stack
from support import play, trial_and_data


def uneven(local, seen, round):
    clipped = {"clip_norm": 0.5, "weight_decay": 0.01, "crop": 1} if seen.imbalance > 0.3 else {}
    return Action(
        local.replace(batch_size=int(20 * seen.imbalance), lr=0.1 * seen.imbalance, **clipped), mu=seen.imbalance
    )


@pytest.fixture
def stacks(monkeypatch):
    """The size of each stack that is trained."""
    sizes, original = [], host.train_stack
    monkeypatch.setattr(host, "train_stack", lambda *given: sizes.append(len(given[1])) or original(*given))
    return sizes


@pytest.mark.parametrize(
    "setting",
    [
        {"method": "afl", "method.csa.high_loss": 2.3, "method.csa.batch_factors": [1, 0.5, 0.25]},
        {
            "method": "fedprox",
            "method.mu": 0.5,
            "model": "cnn",
            "attack": "backdoor",
            "local.crop": 2,
            "local.flip": True,
        },
        {"local.keep_momentum": True, "local.epochs": 2, "local.batch_size": 9, "attack": "label_noise"},
        {"local.steps": 3, "local.batch_size": 50},
        {"policy": uneven},
    ],
    ids=["afl", "fedprox, backdoor and augmentation", "kept momentum", "steps", "every rate differs"],
)
def test_a_stack_gives_what_one_client_at_a_time_gives(setting, stacks):
    trial, data = trial_and_data(rounds=2, **setting)
    alone = play(trial, data)
    assert not stacks
    stacked = play(trial, data, stack=5)
    assert stacks == [5, 3] * 2
    torch.testing.assert_close(stacked[0].weights, alone[0].weights, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(stacked[0].momentum, alone[0].momentum, rtol=1e-4, atol=1e-5)
    pd.testing.assert_frame_equal(stacked[2], alone[2], rtol=1e-4)


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


@pytest.mark.parametrize(
    ("layer", "stackable"),
    [(nn.GroupNorm(2, 4), True), (nn.BatchNorm1d(4), False), (nn.Dropout(), False), (Centred(), False)],
)
def test_which_models_can_be_stacked(layer, stackable):
    module = nn.Sequential(nn.Linear(3, 4), layer, nn.Linear(4, 2))
    assert can_stack(Network(module, (3,), torch.device("cpu")), (3,)) is stackable


def test_a_model_that_cannot_be_stacked_trains_a_client_at_a_time(stacks):
    trial, data = trial_and_data(
        model=lambda classes: nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, classes))
    )
    assert torch.equal(play(trial, data, stack=4)[0].weights, play(trial, data)[0].weights) and not stacks
