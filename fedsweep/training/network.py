"""A torch module seen as flat vectors."""

import contextlib

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[2], shape[0], shape[1]) if len(shape) == 3 else shape


def for_module(x: Tensor) -> Tensor:
    """A batch as torch modules take it: images channel-first, though still channel-last in memory."""
    return x.permute(0, 3, 1, 2) if x.dim() == 4 else x


def trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def statistics(module: nn.Module) -> list[Tensor]:
    return [buffer for buffer in module.buffers() if buffer.is_floating_point()]


def flat_weights(module: nn.Module) -> Tensor:
    """The trainable parameters, then the statistics (such as BatchNorm's)."""
    return torch.cat([part.detach().reshape(-1).float() for part in trainable(module) + statistics(module)])


class Network:
    """`weights` is `flat_weights`; `parameters` is its first part, and `gradient` has the shape of that.

    The module's tensors are views of these. On a CPU, a module that `compile_chain` recognises runs on the compiled
    layers; any other, and any batch that is not finite, runs on torch.
    """

    def __init__(self, module: nn.Module, shape: tuple[int, ...], device: torch.device) -> None:
        from fedsweep.kernels.chain import compile_chain  # only processes that train pay for importing Numba
        from fedsweep.kernels.layers import NotFinite

        self.module, self.device = module.to(device, torch.float32), device
        self._trainable = trainable(module)
        self.weights = flat_weights(module)
        self.parameters = self.weights[: sum(parameter.numel() for parameter in self._trainable)]
        self.gradient = torch.zeros_like(self.parameters)
        parts = [*self._trainable, *statistics(module)]
        for part, view in zip(parts, self.weights.split([part.numel() for part in parts]), strict=True):
            part.data = view.view(part.shape)
        for part, view in zip(self._trainable, self.gradient.split([p.numel() for p in self._trainable]), strict=True):
            part.grad = view.view(part.shape)
        self._counters = [(buffer, buffer.clone()) for buffer in module.buffers() if not buffer.is_floating_point()]
        self._batch_norms = [part for part in module.modules() if isinstance(part, _BatchNorm)]
        self._mode: tuple[bool, bool] | None = None
        self.chain = compile_chain(module, shape) if device.type == "cpu" else None
        self.scoring_batch = 500 if device.type == "cuda" else 64 if self.chain else 125
        self._unless_not_finite = contextlib.suppress(NotFinite)

    def load(self, weights: Tensor) -> None:
        """Forget everything of the last client."""
        self.weights.copy_(weights)
        for counter, initial in self._counters:
            counter.copy_(initial)

    def backward(self, x: Tensor, labels: Tensor) -> Tensor | float:
        """The batch's mean cross-entropy, whose gradient goes to `gradient`."""
        if self.chain:
            with self._unless_not_finite:
                return self.chain.backward(x.numpy(), labels.numpy())
        self.gradient.zero_()
        with torch.enable_grad():
            loss = F.cross_entropy(self._forward(x, training=True), labels)
            loss.backward()
        return loss.detach()

    def logits(self, x: Tensor) -> Tensor:
        if self.chain:
            with self._unless_not_finite:
                return torch.from_numpy(self.chain.logits(x.numpy()).copy())
        with torch.no_grad():
            return self._forward(x, training=False)

    def set_mode(self, training: bool, batch: int) -> None:
        mode = training, training and batch > 1  # one sample has no batch statistics, so it uses the running ones
        if mode != self._mode:
            self._mode = mode
            self.module.train(training)
            for layer in self._batch_norms:
                layer.train(layer.training and mode[1])

    def _forward(self, x: Tensor, training: bool) -> Tensor:
        self.set_mode(training, len(x))
        logits: Tensor = self.module(for_module(x))
        return logits
