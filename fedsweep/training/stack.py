"""Many clients trained at once. On a GPU a small model waits on kernel launches, and a stack shares them."""

from collections.abc import Callable
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call, vmap

from fedsweep.training.augmentation import moved
from fedsweep.training.network import Network, for_module
from fedsweep.training.sgd import Lesson, Rates, Trained, descend
from fedsweep.training.timetable import Timetable

_STEPS_BEFORE_CAPTURE = 3


def stacked_logits(network: Network, parameters: Tensor, x: Tensor) -> Tensor:
    """(k, batch, classes), from (k, d) parameters and (k, batch, ...) samples."""
    named = {name: part for name, part in network.module.named_parameters() if part.requires_grad}
    pieces = parameters.split([part.numel() for part in named.values()], dim=1)
    own = {name: piece.reshape(-1, *part.shape) for (name, part), piece in zip(named.items(), pieces, strict=True)}
    network.set_mode(training=True, batch=2)
    logits: Tensor = vmap(lambda own, x: functional_call(network.module, own, (for_module(x),)))(own, x)
    return logits


def can_stack(network: Network, shape: tuple[int, ...]) -> bool:
    """Not if the model keeps statistics, draws random numbers, or lets the samples of a batch affect each other.

    Clients with shorter batches are padded, and each has its own random stream.
    """
    if any(True for _ in network.module.buffers()):
        return False
    x = torch.linspace(-1, 1, 4 * prod(shape), device=network.device).view(2, 2, *shape)
    x[1, 0] = x[0, 0]
    try:
        logits = stacked_logits(network, network.parameters.expand(2, -1), x)
    except (RuntimeError, ValueError):
        return False
    return torch.allclose(logits[0, 0], logits[1, 0], rtol=1e-4, atol=1e-6)


def train_stack(network: Network, lessons: list[Lesson], cuda_graph: bool = False) -> tuple[Tensor, list[Trained]]:
    """The (k, d) parameters that `train` would give each lesson, from the network's own, up to rounding."""
    table, start = Timetable(lessons), network.parameters
    parameters = start.repeat(len(lessons), 1)
    velocity = torch.stack([torch.zeros_like(start) if one.velocity is None else one.velocity for one in lessons])
    losses, norms = start.new_zeros(2, len(lessons))
    now = torch.zeros(1, dtype=torch.int64, device=start.device)

    def step() -> None:
        """Reads and writes only tensors that stay where they are, so that it can be replayed as a CUDA graph."""
        rows, shares, rates, counted = (part.index_select(0, now)[0] for part in table.parts)
        x, labels = table.features.index_select(0, rows.view(-1)), table.labels.index_select(0, rows.view(-1))
        if table.moves is not None:
            x = moved(x, table.moves.index_select(0, now).view(-1, 3), table.background)
        leaf = parameters.detach().requires_grad_()
        with torch.enable_grad():
            logits = stacked_logits(network, leaf, x.unflatten(0, rows.shape))
            loss = (F.cross_entropy(logits.flatten(0, 1), labels, reduction="none").view_as(shares) * shares).sum(1)
            [gradient] = torch.autograd.grad(loss.sum(), leaf)
        lr, momentum, *others = rates.unsqueeze(2)
        used = (rate if is_used else None for rate, is_used in zip(others, table.terms, strict=True))
        descend(parameters, gradient, velocity, start, Rates(lr, momentum, *used))
        losses.addcmul_(loss.detach(), counted)
        norms.copy_(torch.where(counted > 0, gradient.norm(dim=1), norms))
        now.add_(1)

    _repeat(step, table.steps, cuda_graph and start.is_cuda)
    for lesson, row in zip(lessons, velocity, strict=True):
        if lesson.velocity is not None:
            lesson.velocity.copy_(row)
    return parameters, list(map(Lesson.outcome, lessons, losses.tolist(), norms.tolist()))


def _repeat(step: Callable[[], None], times: int, as_graph: bool) -> None:
    if not as_graph or times <= 2 * _STEPS_BEFORE_CAPTURE:
        for _ in range(times):
            step()
        return
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # libraries set themselves up in the first steps, which a capture cannot hold
        _repeat(step, _STEPS_BEFORE_CAPTURE, False)
        graph.capture_begin()  # torch.cuda.graph would also empty the allocator's cache, in every round
        step()
        graph.capture_end()
    torch.cuda.current_stream().wait_stream(side)
    for _ in range(times - _STEPS_BEFORE_CAPTURE):
        graph.replay()
    torch.cuda.synchronize()
