"""Test pairs of samples as one family, and say which seeds could not take part."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedsweep_analysis import stats
from fedsweep_analysis.names import TESTS
from fedsweep_analysis.options import SheetOptions

NUMBERS = ["n", "n_against", "mean", "mean_against", *stats.Outcome._fields[:-1]]


class Sample(NamedTuple):
    trial: int
    measure: int
    seed: str
    status: str
    value: float
    never: bool


Samples = tuple[Sample, ...]


def collect(samples: pd.DataFrame, by: list[str]) -> dict[Any, Samples]:
    records = [Sample(*row) for row in samples[list(Sample._fields)].itertuples(index=False)]
    return {key: tuple(records[row] for row in rows) for key, rows in samples.groupby(by).indices.items()}


def remarks(samples: Iterable[Sample]) -> list[str]:
    """Such as `1 diverged` and `2 failed`."""
    counts: Counter[str] = Counter()
    for sample in samples:
        if sample.status != "done":
            counts[sample.status] += 1
        if sample.never:
            counts["not reached"] += 1
    return [f"{count} {what}" for what, count in counts.items()]


def _contrast(ours: Samples, theirs: Samples, options: SheetOptions) -> dict[str, Any]:
    left, right = ({each.seed: each for each in side if not np.isnan(each.value)} for side in (ours, theirs))
    unpaired = []
    if options.test != "welch":
        shared = [seed for seed in left if seed in right]
        unpaired = [seed for seed in left | right if seed not in shared]
        left, right = ({seed: side[seed] for seed in shared} for side in (left, right))
    a, b = (np.array([sample.value for sample in side.values()]) for side in (left, right))
    censored = any(sample.never for sample in [*left.values(), *right.values()])
    if censored:
        outcome = stats.Outcome(statement="no test: the target was not always reached")
    elif options.test == "welch":
        outcome = stats.welch(a, b, options.confidence)
    else:
        outcome = stats.paired(a, b, options.confidence, ranks=options.test == "wilcoxon")
    means = [side.mean() if len(side) and not censored else np.nan for side in (a, b)]
    return {
        **dict(zip(NUMBERS, [len(a), len(b), *means, *outcome], strict=False)),
        "statement": outcome.statement,
        "unpaired": f"unpaired seed{'s' * (len(unpaired) > 1)} {', '.join(unpaired)}" if unpaired else "",
    }


def run_tests(pairs: Sequence[tuple[Samples, Samples]], options: SheetOptions) -> tuple[pd.DataFrame, str]:
    """A row a pair, and a phrase that names the test and its family. A pair that repeats is one test."""
    distinct = {pair: number for number, pair in enumerate(dict.fromkeys(pairs))}
    tests = pd.DataFrame([_contrast(*pair, options) for pair in distinct], columns=[*NUMBERS, "statement", "unpaired"])
    tests.insert(len(NUMBERS), "p_holm", stats.holm(tests["p"]))
    family = int(tests["p"].count())
    phrase = f"two-sided {TESTS[options.test]}, Holm-corrected over {family} test{'s' * (family != 1)}"
    return tests.iloc[[distinct[pair] for pair in pairs]].reset_index(drop=True), phrase
