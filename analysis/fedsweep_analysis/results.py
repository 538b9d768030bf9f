"""A set of trials, whatever they were read from, and how to narrow it."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fedsweep.errors import InputError, unknown
from fedsweep.results.schema import FINISHED
from fedsweep_analysis.labels import categorize, describe, find, values_of
from fedsweep_analysis.options import Options

# With no logging set up, Python prints a warning's bare text to standard error.
note = logging.getLogger("fedsweep_analysis").warning

# (table, trials, columns) -> their rows, with `trial` and `round` besides the columns
Reader = Callable[[str, pd.Index, Sequence[str]], pd.DataFrame]
TOO_SHORT = "too short"


class NothingToShow(InputError):
    """The request is sound, but these trials have no such data, or none yet."""


@dataclass(frozen=True)
class Results:
    """`labels` and `trials` have a row a trial, under one index.

    `labels` has a categorical column for each axis, `seed` and `rounds` among them; null means that the trial does not
    read the axis. `trials` has `status`, `rounds` and `final_accuracy`.
    """

    name: str
    labels: pd.DataFrame
    trials: pd.DataFrame
    reader: Reader
    has_clients: bool = False
    report: Mapping[str, Any] = field(default_factory=dict)

    def axes(self, names: Iterable[str]) -> list[str]:
        return find("axis", names, list(self.labels.columns))

    def values(self, axis: str) -> list[str]:
        return values_of(self.labels[axis]) if axis in self.labels else []

    def varying(self) -> list[str]:
        """The axes, other than the seed, that tell these trials apart."""
        return [axis for axis in self.labels.columns if axis != "seed" and self.labels[axis].nunique() > 1]

    def setting(self, without: Iterable[str] = ()) -> str:
        """What all of these trials have in common."""
        shared = self.labels.loc[:, self.labels.nunique() == 1].drop(columns=list(without), errors="ignore")
        return ", ".join(f"{axis} = {self.values(axis)[0]}" for axis in shared.columns)

    def keep(self, which: pd.Series | pd.Index) -> Self:
        return replace(self, labels=self.labels.loc[which], trials=self.trials.loc[which])

    def finished(self) -> Self:
        return self.keep(self.trials["status"].isin(FINISHED))

    def read(self, *columns: str, table: str = "rounds") -> pd.DataFrame:
        """These trials' rows so far, each trial's in the order of its rounds."""
        rows = self.reader(table, self.trials.index, columns)
        return rows[rows["round"] <= rows["trial"].map(self.trials["rounds"])]

    def select(self, options: Options) -> Self:
        results = self
        for name, wanted in options.where.items():
            results = results._where(name, wanted)
        if options.ignore:
            results = results._ignore(self.axes(options.ignore))
        return results if options.round is None else results._at_round(options.round)

    def _where(self, name: str, wanted: Sequence[str]) -> Self:
        """Trials that don't read the axis stay, and its labels take the order in which they were asked for."""
        axes = self.axes([name])
        if len(axes) > 1:
            raise InputError(unknown("axis", name, self.labels.columns))
        column = self.labels[axes[0]]
        try:
            labels = find(axes[0], wanted, self.values(axes[0]) or list(column.cat.categories))
        except InputError as error:
            raise InputError(f"no trial matches the filter: {error}") from None
        order = [*labels, *(label for label in column.cat.categories if label not in labels)]
        ordered = replace(self, labels=self.labels.assign(**{axes[0]: column.cat.reorder_categories(order)}))
        return ordered.keep(column.isin(labels) | column.isna())

    def _ignore(self, axes: list[str]) -> Self:
        for axis in {"method", "seed", "rounds"}.intersection(axes):
            raise InputError(f"{axis} can't be ignored" + ("; use --round" if axis == "rounds" else ""))
        labels = self.labels.drop(columns=axes)
        if labels.duplicated().any():
            raise InputError(
                f"{', '.join(axes)} can't be ignored: one seed would count twice for "
                f"{describe(labels[labels.duplicated()].head(1))[0]}; choose a value with --where"
            )
        return replace(self, labels=labels)

    def _at_round(self, last: int) -> Self:
        """As if every trial had been planned for `last` rounds."""
        if last > self.trials["rounds"].max():
            raise InputError(f"no trial has a round {last}; the longest has {self.trials['rounds'].max()}")
        rows = self.read("test_accuracy", "diverged")
        then = rows[rows["round"] == last].set_index("trial").reindex(self.trials.index)
        reached = then["round"].notna() & (self.trials["status"] != "failed")
        scored = rows.loc[rows["test_accuracy"].notna(), "round"]
        if reached.any() and len(scored) and then["test_accuracy"].isna().all():
            nearest = scored.iloc[int(np.argmin(abs(scored - last)))]
            raise InputError(f"round {last} was not scored; the nearest that was is {nearest}")
        status = self.trials["status"].mask(self.trials["status"].isin(FINISHED), TOO_SHORT)
        status = status.mask(reached, np.where(then["diverged"].isin([True]), "diverged", "done"))
        trials = self.trials.assign(status=status, rounds=last, final_accuracy=then["test_accuracy"].where(reached))
        labels = self.labels.assign(rounds=categorize(trials[["rounds"]])["rounds"])
        # Trials that differ only in length share their first rounds, so they are one sample.
        repeated = labels.loc[reached.sort_values(ascending=False, kind="stable").index].duplicated()
        return replace(self, labels=labels, trials=trials).keep(~repeated.reindex(labels.index))

    def shortfall(self) -> str:
        """A sentence on the trials that did not end well; empty if all did."""
        counts = self.trials["status"].value_counts().drop("done", errors="ignore")
        parts = ", ".join(f"{count} {status}" for status, count in counts.items())
        return parts and f"Of {len(self.trials)} trials: {parts}."
