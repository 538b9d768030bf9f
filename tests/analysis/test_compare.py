import math

import numpy as np
import pandas as pd
import pytest

from fedsweep.errors import InputError
from fedsweep_analysis import compare


def p_of_three(differences):
    """With two degrees of freedom the t distribution has a closed form."""
    t = abs(np.mean(differences)) / (np.std(differences, ddof=1) / math.sqrt(3))
    return 1 - t / math.sqrt(2 + t * t)


def test_pairs_by_seed_not_by_order(make_folder, seeds):
    folder = make_folder(*seeds("a", [51, 62, 74]), *reversed(seeds("b", [50, 60, 70])))
    [row] = compare(folder, method="a", against="b").itertuples()
    assert (row.against, row.n, row.difference) == ("b", 3, pytest.approx(7 / 3))
    assert row.p == row.p_holm == pytest.approx(p_of_three([1, 2, 4]))


def test_the_family_is_every_test_in_the_output(make_folder, seeds):
    folder = make_folder(
        *seeds("a", [60, 61, 62]),
        *seeds("b", [50, 50, 50]),
        *seeds("a", [51, 52, 54], attack="ipm"),
        *seeds("b", [50, 50, 50], attack="ipm"),
    )
    tests = compare(folder, method="a")
    assert list(tests["attack"]) == ["none", "ipm"]
    assert list(tests["p_holm"]) == pytest.approx([2 * p_of_three([10, 11, 12]), p_of_three([1, 2, 4])])


def test_a_method_without_lambda_meets_each_lambda_once_and_its_like_once(make_folder, seeds):
    bandits = [trial for weight in (0.5, 2.0) for trial in seeds("bandit", [55, 66, 78], **{"lambda": weight})]
    folder = make_folder(*seeds("mean", [50, 60, 70]), *seeds("krum", [40, 52, 61]), *bandits)
    tests = compare(folder, against="mean").fillna({"lambda": ""})
    assert tests[["lambda", "method", "n"]].to_numpy().tolist() == [
        ["", "krum", 3],
        ["0.5", "bandit", 3],
        ["2", "bandit", 3],
    ]


def test_unpaired_failed_and_diverged_trials_are_named(make_folder, seeds):
    ours, theirs = seeds("a", [51, 62, 10, 80]), seeds("b", [50, 60, 70, 75])
    ours[2]["status"], theirs[3]["status"] = "diverged", "failed"
    folder = make_folder(*ours, *theirs)
    [row] = compare(folder, method="a").itertuples()
    assert (row.n, row.difference) == (3, pytest.approx(-19))
    assert row.note == "unpaired seed 3; a: 1 diverged; b: 1 failed"
    [row] = compare(folder, method="a", test="welch").itertuples()
    assert (row.n, row.n_against, row.difference) == (4, 3, pytest.approx(50.75 - 60))


def test_a_scenario_that_one_method_lacks_is_shown(make_folder, seeds):
    folder = make_folder(*seeds("a", [5, 7]), *seeds("b", [1, 2]), *seeds("a", [3, 4], attack="ipm"))
    assert list(compare(folder, method="a")["note"]) == ["", "no test: b was not run here"]


def test_one_seed_reads_as_a_statement(make_folder, seeds):
    text = compare(make_folder(*seeds("a", [60]), *seeds("b", [50])), method="a", format="text")
    assert "+10.00" in text
    assert "no test: one seed" in text
    assert "nan" not in text.lower()


def test_a_target_that_was_missed_is_not_tested_as_if_reached(make_folder, seeds):
    folder = make_folder(*seeds("a", [[70, 80], [40, 70]]), *seeds("b", [[40, 70], [40, 50]]))
    [row] = compare(folder, method="a", metric="rounds_to_target", target=60).itertuples()
    assert math.isnan(row.p) and math.isnan(row.difference)
    assert "b: 1 not reached" in row.note


def test_different_lengths_are_compared_only_at_one_round(make_folder, seeds):
    folder = make_folder(*seeds("a", [[10, 21, 90], [10, 23, 90]]), *seeds("b", [[10, 20], [10, 20]]))
    with pytest.raises(InputError, match="--round 2"):
        compare(folder, method="a")
    assert list(compare(folder, method="a", round=2)["difference"]) == [2]


def test_with_no_true_difference_one_test_in_twenty_rejects(tmp_path):
    scenarios, random = 1500, np.random.default_rng(0)
    index = pd.MultiIndex.from_product([range(scenarios), range(3), ["a", "b"]], names=["scenario", "seed", "method"])
    shared = np.repeat(random.normal(50, 5, 3 * scenarios), 2)  # a seed is easy or hard for both methods
    log = pd.DataFrame({"round": 1, "test_accuracy": shared + random.normal(0, 1, len(index))}, index)
    log.to_parquet(tmp_path / "log.parquet")
    tests = compare(tmp_path / "log.parquet", method="a")
    assert len(tests) == scenarios
    assert (tests["p"] < 0.05).mean() == pytest.approx(0.05, abs=3 * math.sqrt(0.05 * 0.95 / scenarios))
    assert (tests["p_holm"] >= 0.05).all()


def test_another_axis_is_compared_within_each_method(make_folder, seeds):
    folder = make_folder(
        *seeds("a", [50, 60, 70], **{"lambda": 0.1}),
        *seeds("a", [51, 62, 74], **{"lambda": 2.0}),
        *seeds("a", [41, 52, 64], attack="ipm", **{"lambda": 2.0}),
        *seeds("b", [30, 30, 30]),
        *seeds("b", [20, 19, 18], attack="ipm"),
    )
    tests = compare(folder, axis="Lambda", against="0.10", where={"attack": "none"})
    assert tests[["lambda", "against", "n"]].to_numpy().tolist() == [["2", "0.1", 3]]  # b reads no lambda
    assert tests["p"][0] == pytest.approx(p_of_three([1, 2, 4]))
    tests = compare(folder, axis="attack", against="none", where={"lambda": 2})
    assert tests[["method", "attack", "difference"]].to_numpy().tolist() == [["a", "ipm", -10], ["b", "ipm", -11]]
    assert compare(folder, axis="attack", against="none", method="b")["difference"].tolist() == [-11]
    for options, message in ({"axis": "seed", "against": 0}, "other than seed"), ({"axis": "attack"}, "none, ipm"):
        with pytest.raises(InputError, match=message):
            compare(folder, method="a", **options)
