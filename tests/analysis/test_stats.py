import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsweep_analysis import stats

# Student (1908): extra hours of sleep under two drugs. The expected values are those of R's t.test on `sleep`.
FIRST = np.array([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0])
SECOND = np.array([1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4])


def test_paired_test_of_students_sleep_data():
    outcome = stats.paired(FIRST, SECOND)
    assert outcome.difference == pytest.approx(-1.58)
    assert outcome.statistic == pytest.approx(-4.0621, abs=5e-5)
    assert outcome.p == pytest.approx(0.002833, abs=5e-7)
    assert (outcome.ci_low, outcome.ci_high) == pytest.approx((-2.4598858, -0.7001142))
    assert outcome.effect_size == pytest.approx(-4.0621 / math.sqrt(10), abs=1e-4)


def test_welch_test_of_students_sleep_data():
    outcome = stats.welch(FIRST, SECOND)
    assert outcome.statistic == pytest.approx(-1.8608, abs=5e-5)
    assert outcome.p == pytest.approx(0.07939, abs=5e-6)
    assert (outcome.ci_low, outcome.ci_high) == pytest.approx((-3.3654832, 0.2054832))
    assert outcome.effect_size == pytest.approx(-1.8608 * math.sqrt(2 / 10), abs=1e-4)


def test_wilcoxon_agrees_with_counting_every_sign_pattern():
    differences = np.array([1.0, -2, 3, 4, 5, 6, 7])  # the negative ranks sum to 2
    as_extreme = sum(np.dot(signs, range(1, 8)) <= 2 for signs in product([0, 1], repeat=7))
    assert stats.paired(50 + differences, np.full(7, 50.0), ranks=True).p == pytest.approx(2 * as_extreme / 2**7)


def test_wilcoxon_says_when_it_cannot_reject():
    outcome = stats.paired(np.array([5.0, 7, 9]), np.array([1.0, 1, 1]), ranks=True)
    assert (outcome.p, outcome.statement) == (0.25, "3 seeds can't give p < 0.05")


def test_intervals_use_the_t_tables_values():
    assert stats.half_interval([3**0.5, 10**0.5], [3, 10], 0.95) == pytest.approx([4.303, 2.262], abs=5e-4)
    assert stats.half_interval(5**0.5, 5, 0.99) == pytest.approx(4.604, abs=5e-4)


def test_holm_by_hand_and_untested_pairs_are_not_in_the_family():
    corrected = stats.holm([0.01, 0.04, math.nan, 0.03, 0.005])
    assert corrected == pytest.approx([0.03, 0.06, math.nan, 0.06, 0.02], nan_ok=True)


@pytest.mark.parametrize(
    ("ours", "theirs", "statement"),
    [
        ([], [], "no seed in common"),
        ([80.0], [70.0], "one seed"),
        ([80.0, 70.0], [80.0, 70.0], "identical in every seed"),
        ([0.0, 0.0], [0.0, 0.0], "identical in every seed"),
        ([80.3, 70.3, 10.3], [80.1, 70.1, 10.1], "the same difference in every seed"),
    ],
)
def test_no_p_value_where_there_is_no_test(ours, theirs, statement):
    outcome = stats.paired(np.array(ours), np.array(theirs))
    assert math.isnan(outcome.p)
    assert outcome.statement == f"no test: {statement}"


def test_welch_needs_some_variation():
    assert "neither varies" in stats.welch(np.array([10.0, 10]), np.array([20.0, 20])).statement


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(2, 8), st.sampled_from([stats.paired, stats.welch]))
def test_the_interval_excludes_zero_exactly_when_p_is_small_and_swapping_only_flips_signs(seed, n, test):
    ours, theirs = np.random.default_rng(seed).normal([[51], [50]], 1, (2, n))
    outcome, swapped = test(ours, theirs), test(theirs, ours)
    assert (outcome.p < 0.05) == (outcome.ci_low > 0 or outcome.ci_high < 0)
    assert (swapped.p, swapped.ci_low) == pytest.approx((outcome.p, -outcome.ci_high))
