import copy
import ctypes
import mmap
import os
import subprocess
import sys
from math import prod

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fedsweep.kernels import layers
from fedsweep.kernels.chain import compile_chain
from fedsweep.training.network import Network
from support import ROOT

CPU = torch.device("cpu")

# channels, filters, kernel, padding, height, width
SHAPES = [
    (3, 6, 5, 0, 32, 32),
    (1, 1, 1, 0, 2, 3),
    (2, 9, 2, 1, 7, 9),
    (17, 33, 3, 1, 5, 6),
    (32, 64, 3, 1, 16, 16),
    (19, 11, 3, 0, 9, 4),
    (5, 70, (3, 1), (2, 0), 6, 11),
    (40, 3, 7, 3, 9, 4),
]


def fenced(*shape):
    """Zeros that end where unreadable memory begins, so that one float too far is a segmentation fault."""
    size = 4 * prod(shape)
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, room + 2 * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for fence in start, start + mmap.PAGESIZE + room:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), mmap.PAGESIZE, 0) == 0
    return np.frombuffer(memory, np.float32, prod(shape), mmap.PAGESIZE + room - size).reshape(shape)


def fenced_copy(tensor):
    array = fenced(*tensor.shape)
    array[...] = tensor.detach().numpy()
    return array


def fence_parameters(module):
    for parameter in module.parameters():
        parameter.data, parameter.grad = (torch.from_numpy(fenced_copy(parameter)) for _ in range(2))
    return module


def compare_with_torch(layer, module, reference, shape):
    exact = copy.deepcopy(module).double()
    for samples in 3, 1, 37, 2:  # buffers grow, then hold an earlier batch's values
        x = torch.randn(samples, *shape, dtype=torch.float64).float().double().requires_grad_()
        expected = reference(exact, x)
        gradient = torch.randn(expected.shape)
        wanted = expected, *torch.autograd.grad(expected, [x, *exact.parameters()], gradient.double())
        got = layer.forward(fenced_copy(x)), layer.backward(fenced_copy(gradient)), module.weight.grad, module.bias.grad
        for ours, theirs in zip(got, wanted, strict=True):
            np.testing.assert_allclose(ours, theirs.detach(), rtol=0, atol=1e-5 * max(1, theirs.abs().max().item()))


@pytest.mark.parametrize(("channels", "filters", "kernel", "padding", "height", "width"), SHAPES)
def test_block_matches_torch_and_stays_inside_its_arrays(
    channels, filters, kernel, padding, height, width, monkeypatch
):
    monkeypatch.setattr(layers, "_zeros", fenced)
    torch.manual_seed(0)
    conv = fence_parameters(nn.Conv2d(channels, filters, kernel, padding=padding))

    def reference(conv, x):
        return F.max_pool2d(conv(x.permute(0, 3, 1, 2)).relu(), 2).permute(0, 2, 3, 1)

    compare_with_torch(layers.ConvBlock(conv, height, width, first=False), conv, reference, (height, width, channels))


@pytest.mark.parametrize(("inputs", "units"), [(1, 1), (64, 32), (33, 7), (400, 120), (5, 97)])
@pytest.mark.parametrize("relu", [False, True])
def test_dense_matches_torch_and_stays_inside_its_arrays(inputs, units, relu, monkeypatch):
    monkeypatch.setattr(layers, "_zeros", fenced)
    torch.manual_seed(0)
    linear = fence_parameters(nn.Linear(inputs, units))
    layer = layers.Dense(linear, relu, first=False)
    compare_with_torch(layer, linear, lambda linear, x: linear(x).relu() if relu else linear(x), (inputs,))


def test_kernels_are_right_on_a_processor_with_narrow_vectors_and_are_cached(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    chosen = "stays_inside and (3-6-5 or 17-33 or 33-7)"
    command = [sys.executable, "-m", "pytest", "-qs", "-p", "no:cacheprovider", __file__, "-k", chosen]
    first, second = (
        subprocess.run(command, env=environment | {"NUMBA_DEBUG_CACHE": "1"}, cwd=ROOT, capture_output=True, text=True)
        for _ in range(2)
    )
    assert "4 passed" in first.stdout and "4 passed" in second.stdout, first.stdout[-2000:]
    assert "data saved" in first.stdout
    assert "data loaded" in second.stdout and "data saved" not in second.stdout


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(2, 9, 2, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(9, 4, 2), nn.MaxPool2d(2), nn.ReLU(),
        nn.Flatten(), nn.Linear(8, 5), nn.ReLU(), nn.Linear(5, 3),
    )  # fmt: skip


def both_paths(module, x, labels):
    results = []
    for compiled in True, False:
        network = Network(copy.deepcopy(module), tuple(x.shape[1:]), CPU)
        assert network.chain is not None
        network.chain = network.chain if compiled else None
        results.append((network.logits(x), torch.tensor(float(network.backward(x, labels))), network.gradient))
    return results


def test_a_whole_network_matches_autograd():
    ours, theirs = both_paths(small_network(), torch.randn(5, 7, 9, 2), torch.tensor([0, 1, 2, 1, 0]))
    assert theirs[2].abs().sum() > 0
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-6)


def test_a_tie_in_a_window_sends_the_gradient_to_its_first_position_only():
    ours, theirs = both_paths(small_network(), torch.ones(2, 7, 9, 2), torch.tensor([0, 1]))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-6)


def test_ties_on_a_flat_background_survive_winograds_change_of_basis():
    torch.manual_seed(0)
    blocks = [nn.Conv2d(1, 17, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(17, 33, 3), nn.ReLU(), nn.MaxPool2d(2)]
    module, x = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(33 * 9, 3)), torch.ones(2, 18, 18, 1)
    x[1, 12:] = torch.randn(6, 1, 1)  # stripes, which tie along a row only
    ours, theirs = both_paths(module, x, torch.tensor([0, 1]))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
@pytest.mark.parametrize("where", ["input", "corner", 0, 1, 2, 3, 4, 5, 6, 7])
def test_nan_and_infinity_pass_on_as_in_torch(value, where):
    module, x = small_network(), torch.randn(3, 7, 9, 2)
    if isinstance(where, int):
        list(module.parameters())[where].data.view(-1)[1] = value
    else:
        x[(1, 3, 4, 0) if where == "input" else (2, 6, 8, 1)] = value
    ours, theirs = both_paths(module, x, torch.tensor([0, 1, 2]))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m[0], "stride", (2, 2)),
        lambda m: setattr(m[2], "ceil_mode", True),
        lambda m: setattr(m[0], "padding_mode", "reflect"),
        lambda m: m[7].weight.requires_grad_(False),
        lambda m: m[1].register_forward_hook(lambda *_: None),
        lambda m: m.insert(8, nn.Dropout()),
    ],
)
def test_anything_unusual_is_left_to_torch(change):
    module = small_network()
    for parameter in module.parameters():
        parameter.grad = torch.zeros_like(parameter)
    assert compile_chain(module, (7, 9, 2)) is not None
    change(module)
    assert compile_chain(module, (7, 9, 2)) is None


def test_a_batch_of_the_wrong_shape_is_refused_before_any_kernel_runs():
    with pytest.raises(ValueError, match="takes images of shape"):
        Network(small_network(), (7, 9, 2), CPU).logits(torch.zeros(1, 7, 8, 2))
