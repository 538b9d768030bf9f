import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fedsweep.data.samples import Samples
from fedsweep.models.model import Model
from fedsweep.training.network import Network, channels_first, flat_weights
from fedsweep.training.options import Local
from fedsweep.training.scoring import score
from fedsweep.training.sgd import train

CPU = torch.device("cpu")


def samples_of(count, shape):
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(256, (count, *shape), dtype=torch.uint8, generator=generator)
    return Samples(x, torch.arange(count), torch.randint(4, (count,), generator=generator), 4, 1 / 127.5, -1)


def build(name, shape):
    torch.manual_seed(0)
    return Model.model_validate(name).build(channels_first(shape), 4)


def plain_loop(module, samples, local, mu):
    x, rng = samples.source.permute(0, 3, 1, 2) / 127.5 - 1, np.random.default_rng(1)
    start = [parameter.detach().clone() for parameter in module.parameters()]
    optimiser = torch.optim.SGD(module.parameters(), lr=local.lr, momentum=local.momentum)
    for _ in range(local.epochs):
        total = 0
        for batch in torch.from_numpy(rng.permutation(len(x))).split(local.batch_size):
            optimiser.zero_grad()
            loss = F.cross_entropy(module(x[batch]), samples.labels[batch])
            (
                loss + mu / 2 * sum(((p - s) ** 2).sum() for p, s in zip(module.parameters(), start, strict=True))
            ).backward()
            optimiser.step()
            total += loss.item() * len(batch)
    return total / len(x), torch.cat([p.grad.flatten() for p in module.parameters()]).norm().item()


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("model", "shape", "count", "mu"),
    [("lenet", (32, 32, 3), 41, 0), ("cnn", (8, 8, 1), 20, 0.5), ("mlp", (5, 6, 3), 3, 0), ("mlp", (8, 8, 1), 17, 0.1)],
)
def test_local_training_is_torch_sgd(model, shape, count, mu, compiled):
    samples, local, module = samples_of(count, shape), Local(epochs=2, batch_size=8, lr=0.02), build(model, shape)
    before, network = flat_weights(module), Network(copy.deepcopy(module), shape, CPU)
    assert network.chain is not None
    network.chain = network.chain if compiled else None
    trained = train(network, samples, local, np.random.default_rng(1), mu)
    loss, gradient_norm = plain_loop(module, samples, local, mu)
    torch.testing.assert_close(network.weights - before, flat_weights(module) - before, rtol=1e-3, atol=1e-6)
    assert (trained.loss, trained.gradient_norm) == pytest.approx((loss, gradient_norm), rel=1e-4)
    assert trained.samples == 2 * count


@pytest.mark.parametrize(("count", "sizes"), [(10, [4] * 6), (3, [3] * 6)])
def test_steps_are_full_batches_whatever_the_client_holds(count, sizes, monkeypatch):
    network, seen = Network(build("mlp", (2, 2, 1)), (2, 2, 1), CPU), []
    monkeypatch.setattr(network, "backward", lambda x, labels: seen.append(len(x)) or 0.0)
    trained = train(network, samples_of(count, (2, 2, 1)), Local(steps=6, batch_size=4), np.random.default_rng(0))
    assert (seen, trained.samples) == (sizes, sum(sizes))


def test_a_last_batch_of_one_does_not_break_batchnorm():
    module = nn.Sequential(nn.Flatten(), nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Linear(5, 4))
    network = Network(module, (2, 2, 1), CPU)
    train(network, samples_of(9, (2, 2, 1)), Local(batch_size=4), np.random.default_rng(0))
    assert network.weights.isfinite().all()
    assert module[2].num_batches_tracked == 2


def test_score_against_torch():
    samples, module = samples_of(150, (8, 8, 1)), build("mlp", (8, 8, 1))
    logits = module(samples.source / 127.5 - 1)
    result, right = score(Network(module, (8, 8, 1), CPU), samples), logits.argmax(1) == samples.labels
    assert result.loss == pytest.approx(F.cross_entropy(logits, samples.labels).item())
    assert result.percent == pytest.approx(100 * right.float().mean().item())
    assert result.percent_by_class[2] == pytest.approx(100 * right[samples.labels == 2].float().mean().item())


@pytest.mark.parametrize(("model", "parameters"), [("lenet", 62_006), ("cnn", 1_070_794)])
def test_the_papers_models_have_their_sizes_on_cifar(model, parameters):
    assert len(flat_weights(Model.model_validate(model).build((3, 32, 32), 10))) == parameters


@pytest.mark.parametrize("model", ["lenet", "cnn", "mlp"])
@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 28, 28), (3, 17, 45), (4, 15, 64)])
def test_models_fit_the_data(model, shape):
    assert Model.model_validate(model).build(shape, 7)(torch.zeros(2, *shape)).shape == (2, 7)
