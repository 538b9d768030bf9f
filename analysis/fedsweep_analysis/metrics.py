"""Score each finished trial. docs/analysis.md defines the metrics."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from fedsweep_analysis.labels import find
from fedsweep_analysis.layout import baseline_of
from fedsweep_analysis.options import Options
from fedsweep_analysis.results import NothingToShow, Results, note

_TRIALS_AT_ONCE = 1000  # the clients' rows of a large sweep don't fit in memory together


def _complete(results: Results, *columns: str) -> pd.DataFrame:
    """The rows of trials whose file holds their last round; a file can lag behind the table of trials."""
    rows = results.read(*columns)
    return rows[rows.groupby("trial")["round"].transform("max") == rows["trial"].map(results.trials["rounds"])]


def _ending(results: Results, column: str, rounds: int = 1) -> pd.Series:
    """A column's values in each trial's last rounds, indexed by trial."""
    rows = _complete(results, column)
    return rows[rows["round"] > rows["trial"].map(results.trials["rounds"]) - rounds].set_index("trial")[column]


def _last(statistic: str, results: Results, options: Options) -> pd.Series:
    scores = _ending(results, "test_accuracy", options.last).groupby("trial")
    if (scores.count() < options.last).any():
        note(f"Some trials have only {scores.count().min()} scores in their last {options.last} rounds.")
    return scores.agg(statistic)


def _spending(results: Results, cost: str, *columns: str) -> pd.DataFrame:
    """Rows whose `cost` can be summed, which it can't in a log that skips rounds."""
    rows = _complete(results, cost, *columns)
    known, trials = rows.groupby("trial")[cost].count(), results.trials
    if (known < trials["rounds"].where(trials["status"] == "done")[known.index])[known > 0].any():
        raise NothingToShow(f"{cost} can't be summed, since some rounds have no value for it")
    return rows


def _total(column: str, results: Results, options: Options) -> pd.Series:
    return _spending(results, column).groupby("trial")[column].sum(min_count=1)


def _to_target(cost: str | None, results: Results, options: Options) -> pd.DataFrame:
    """A trial that never gets there is marked, and has what it spent in all, which is a lower bound."""
    rows = _spending(results, cost, "test_accuracy") if cost else _complete(results, "test_accuracy")
    arrival = rows[rows["test_accuracy"] >= options.target].groupby("trial")["round"].min()
    spent = rows[~(rows["round"] > rows["trial"].map(arrival))].groupby("trial")
    value = spent[cost].sum(min_count=1) if cost else spent["round"].max()
    return pd.DataFrame({"value": value, "never": ~value.index.isin(arrival.index)})


def _uploads_saved(results: Results, options: Options) -> pd.Series:
    uploads = _total("uploads", results, options)
    theirs = baseline_of(results.labels, baseline_label(results, options)).map(uploads)
    return 100 * (1 - uploads / theirs.where(theirs > 0))


def _client_rows(results: Results, *columns: str) -> Iterator[pd.DataFrame]:
    for start in range(0, max(len(results.trials), 1), _TRIALS_AT_ONCE):
        yield results.keep(results.trials.index[start : start + _TRIALS_AT_ONCE]).read(*columns, table="clients")


def _stability(results: Results, options: Options) -> pd.Series:
    variances = []
    for rows in _client_rows(results, "update_norm"):
        norms = rows[np.isfinite(rows["update_norm"])].groupby(["trial", "round"])["update_norm"].mean()
        variances.append(norms.groupby("trial").var())
    return pd.concat(variances)


def _by_part(wide: pd.DataFrame) -> pd.DataFrame:
    return wide.rename_axis(index="trial", columns="part").melt(ignore_index=False)


def _shares(counts: pd.DataFrame) -> pd.DataFrame:
    return _by_part(100 * counts.div(counts.sum(axis=1), axis=0).rename(columns=str))


def _rule_share(results: Results, options: Options) -> pd.DataFrame:
    rows = _complete(results, "rule").dropna()
    rules = pd.Categorical(rows["rule"], rows["rule"].unique())
    return _shares(rows.assign(rule=rules).groupby(["trial", "rule"], observed=False).size().unstack())


def _epoch_share(results: Results, options: Options) -> pd.DataFrame:
    """A client that sat out trained for 0 epochs. One that had no data, or never answered, had no turn."""
    counts = []
    for rows in map(pd.DataFrame.dropna, _client_rows(results, "epochs", "participated")):
        counts.append(rows.groupby(["trial", (rows["epochs"] * rows["participated"]).astype(int)]).size())
    return _shares(pd.concat(counts).unstack(fill_value=0))


def _class_accuracy(results: Results, options: Options) -> pd.DataFrame:
    lists = _ending(results, "class_accuracy").dropna()
    return _by_part(pd.DataFrame(lists.tolist(), lists.index).add_prefix("class "))


_SCORERS: dict[str, Callable[[Results, Options], pd.Series | pd.DataFrame]] = {
    "final_accuracy": lambda results, _: results.trials["final_accuracy"],
    "last_mean": partial(_last, "mean"),
    "last_std": partial(_last, "std"),
    "rounds_to_target": partial(_to_target, None),
    "uploads_to_target": partial(_to_target, "uploads"),
    "uploads": partial(_total, "uploads"),
    "uploads_saved": _uploads_saved,
    "bytes_sent": partial(_total, "bytes_sent"),
    "samples_trained": partial(_total, "samples_trained"),
    "stability": _stability,
    "rule_share": _rule_share,
    "epoch_share": _epoch_share,
    "attack_success": lambda results, _: _ending(results, "attack_success"),
    "class_accuracy": _class_accuracy,
}


def baseline_label(results: Results, options: Options) -> str:
    """The baseline as the results spell it, whether or not its trials have finished."""
    return find("baseline", [str(options.baseline)], list(results.labels["method"].cat.categories))[0]


def score(results: Results, metrics: Sequence[str], options: Options) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The measures, and every trial's sample of each.

    A measure is a `metric` and a `part` of it (a rule, a class, or "" for the whole). A sample has `trial`, `measure`
    (a row number), `seed`, `status`, `value` (NaN if there is none) and `never` (it did not reach the target).
    """
    finished = results.finished()
    if options.baseline is not None:
        find("baseline", [options.baseline], results.values("method"))
    everyone = pd.DataFrame({"seed": results.labels["seed"].astype(object), "status": results.trials["status"]})
    measures: list[tuple[str, str]] = []
    samples = []
    for metric in metrics:
        scores = _SCORERS[metric](finished, options)
        scores = scores.to_frame("value") if isinstance(scores, pd.Series) else scores
        if (results.trials["status"] == "done").all() and scores["value"].isna().all():
            raise NothingToShow(f"none of these trials has a value for {metric}")
        parts = list(scores.groupby("part", sort=False)) if "part" in scores and len(scores) else [("", scores)]
        for part, values in parts:
            values = values.reindex(everyone.index)
            never = values["never"].isin([True]) if "never" in values else False
            samples.append(everyone.assign(measure=len(measures), value=values["value"].astype(float), never=never))
            measures.append((metric, str(part)))
    return pd.DataFrame(measures, columns=["metric", "part"]), pd.concat(samples).rename_axis("trial").reset_index()
