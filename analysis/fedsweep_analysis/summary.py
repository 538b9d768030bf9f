"""Pool the seeds in each place of a layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fedsweep_analysis.contrasts import collect, remarks
from fedsweep_analysis.layout import Layout
from fedsweep_analysis.metrics import score
from fedsweep_analysis.options import Options
from fedsweep_analysis.results import Results
from fedsweep_analysis.stats import half_interval


@dataclass(frozen=True)
class Summary:
    """`cells` has a column for each side, and `measure`, `n`, `mean`, `std`, `spread`, `samples` and `remarks`.

    If a trial did not reach the target, the mean is unknown: it is NaN, and `at_least` has its lower bound.
    """

    measures: pd.DataFrame
    cells: pd.DataFrame


def spread_of(std: pd.Series, n: pd.Series, spread: str, confidence: float) -> np.ndarray:
    return std.to_numpy() if spread == "std" else half_interval(std, n, confidence)


def summarize(results: Results, layout: Layout, metrics: Sequence[str], options: Options, spread: str) -> Summary:
    measures, samples = score(results, metrics, options)
    samples, by = layout.members.merge(samples), [*layout.keys, "measure"]
    cells = samples.groupby(by).agg(
        n=("value", "count"), mean=("value", "mean"), std=("value", "std"), never=("never", "sum")
    )
    cells["at_least"] = cells["mean"].where(cells["never"] > 0)
    cells.loc[cells["never"] > 0, ["mean", "std"]] = np.nan
    cells["spread"] = spread_of(cells["std"], cells["n"], spread, options.confidence)
    grouped = collect(samples, by)
    cells["samples"] = pd.Series([grouped[key] for key in cells.index], cells.index, object)
    cells["remarks"] = [", ".join(remarks(group)) for group in cells["samples"]]
    return Summary(measures, cells.reset_index())


def estimate(cell: Any, style: str, with_spread: bool = True) -> str:
    """A row of `cells` as `81.2 ± 0.4`."""
    if cell.n == 0:
        return "\N{EN DASH}"
    if cell.never:
        return "never" if cell.never == cell.n else f"> {cell.at_least:{style}}"
    return f"{cell.mean:{style}}" + (f" ± {cell.spread:{style}}" if with_spread and cell.n > 1 else "")


def pooling(n: pd.Series, spread: str | None, confidence: float) -> str:
    """A sentence on what a number stands for, from the seed counts of those that are shown."""
    low, high = n[n > 0].min(), n.max()
    if not high > 1:
        return "One seed each." if high == 1 else "No results yet."
    name = {None: "", "std": " ± standard deviation", "ci": f" ± {100 * confidence:g}% t interval"}[spread]
    return f"Mean{name} over {high if low == high else f'{low:.0f} to {high}'} seeds."


def caption(title: str, results: Results, shown: Sequence[str], options: Options, *sentences: str) -> str:
    """The title, the setting that the labels don't show, and the sentences that are not empty."""
    setting = results.setting(without=shown)
    opening = f"{(options.caption or title).rstrip('.')}."
    return " ".join(filter(None, [opening, setting and f"Setting: {setting}.", *sentences, results.shortfall()]))
