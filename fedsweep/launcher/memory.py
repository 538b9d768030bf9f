"""Estimates of the memory that a trial needs."""

from collections.abc import Iterable
from math import prod

from fedsweep.errors import InputError
from fedsweep.sweep.trial import Trial

_UPDATE_COPIES = 3  # as received, as one matrix, and a rule's own, such as the sorted one
_CUDA_CONTEXT_BYTES = 600e6
_MODEL_COPIES = 6  # weights, gradient, momentum, the global model, and two temporaries
_ACTIVATIONS_PER_INPUT = 400  # floats kept for each input float: generous for the built-in models


def update_bytes(trial: Trial) -> int:
    return _UPDATE_COPIES * 4 * trial.spec.clients_per_round * trial.weights


def gpu_bytes(trial: Trial) -> float:
    """Of one client actor: CUDA's own, the dataset, the model and a batch's activations."""
    batch = max(64, min(trial.spec.local.batch_size, trial.train_size)) * prod(trial.facts.shape)
    return (
        _CUDA_CONTEXT_BYTES + trial.facts.bytes + 4 * (_MODEL_COPIES * trial.weights + _ACTIVATIONS_PER_INPUT * batch)
    )


def check_memory(trials: Iterable[Trial], available: float, where: str) -> None:
    largest = max(trials, key=update_bytes)
    if update_bytes(largest) > available:
        raise InputError(
            f"a round's updates, {largest.spec.clients_per_round:,} clients x {largest.weights:,} weights in "
            f"{_UPDATE_COPIES} copies, need {update_bytes(largest) / 1e9:,.1f} GB, but {where} has "
            f"{available / 1e9:,.1f} GB; lower clients_per_round or use a smaller model"
        )
