import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsweep.data.partition import Dirichlet, Iid

LABELS = np.repeat(np.arange(10), 500)


def counts(partition, seed, clients=10):
    shards = partition.split(LABELS, clients, np.random.default_rng(seed))
    return np.array([np.bincount(LABELS[shard], minlength=10) for shard in shards])


@given(st.floats(5e-324, 1e308), st.booleans(), st.integers(1, 300), st.integers(1, 200), st.integers(0, 99))
def test_any_concentration_places_every_sample_once(concentration, balanced, clients, samples, seed):
    rng = np.random.default_rng(seed)
    shards = Dirichlet(concentration=concentration, balanced=balanced).split(
        rng.integers(7, size=samples), clients, rng
    )
    assert len(shards) == clients
    assert sorted(np.concatenate(shards)) == list(range(samples))


@pytest.mark.parametrize("concentration", [0.1, 0.5, 10])
def test_shares_have_the_dirichlet_variance(concentration):
    shares = np.array([counts(Dirichlet(concentration=concentration), seed) / 500 for seed in range(60)])
    assert shares.var() == pytest.approx(0.1 * 0.9 / (10 * concentration + 1), rel=0.1)


def test_balanced_gives_no_more_classes_to_a_full_client():
    def overfilled(balanced, seed):
        held = counts(Dirichlet(concentration=0.1, balanced=balanced), seed)
        return (held[:, 1:][held.cumsum(1)[:, :-1] >= 500] > 0).any()

    assert not any(overfilled(True, seed) for seed in range(20))
    assert any(overfilled(False, seed) for seed in range(20))


def test_iid_shares_are_equal_and_mixed():
    held = counts(Iid(), 0, clients=7)
    assert set(held.sum(1)) == {714, 715} and held.min() > 40
