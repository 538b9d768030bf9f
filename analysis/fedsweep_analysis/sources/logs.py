"""Turn another tool's log, with one row a round, into trials."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fedsweep.errors import InputError
from fedsweep.results.schema import MAIN_AXES, ROUNDS
from fedsweep_analysis.labels import as_number, categorize, describe, meaning
from fedsweep_analysis.results import NothingToShow, Results, note
from fedsweep_analysis.sources.sheets import read_cells

_NUMERIC = [field.name for field in ROUNDS if pa.types.is_integer(field.type) or pa.types.is_floating(field.type)]
_NO_NUMBER = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_DECIMAL_COMMA = r"^([+-]?\d*),(\d+(?:[eE][+-]?\d+)?)$"


def read_log(path: Path) -> Results:
    cells = read_cells(path)
    for name in ("method", "seed", "round", "heterogeneity", "attack"):
        if name in cells:
            _refuse(path, cells[name], cells[name] == "", "is empty; every row needs one")

    # `f` is a column of fedsweep's rounds, but in other tools' logs it is a setting.
    measured = [name for name in cells.columns if name in ROUNDS.names and name != "f"]
    rows = pd.DataFrame({name: _numbers(path, cells[name]) for name in measured if name in _NUMERIC})
    _refuse(path, cells["round"], ~(rows["round"] % 1 == 0) | (rows["round"] < 0), "is not a round number")
    rows["round"] = rows["round"].astype(int)
    rows["diverged"] = cells["diverged"].str.lower().isin(["true", "1"]) if "diverged" in cells else False
    if "rule" in cells:
        rows["rule"] = _labels(cells["rule"])

    settings = _axes(path, cells.drop(columns=measured), rows["round"])
    rows["trial"] = settings.groupby(list(settings.columns), dropna=False, sort=False).ngroup()
    again = rows.duplicated(["trial", "round"])
    if again.any():
        run = describe(settings[again].head(1))[0]
        _refuse(path, cells["round"], again, f"comes twice for {run}; add a column that tells the runs apart")
    starts = rows.groupby("trial")["round"].transform("min")
    if (late := (starts == rows["round"]) & (starts > max(starts.min(), 1))).any():
        run = describe(settings[late].head(1))[0]
        note(f"{path}:{late.idxmax()}: the run {run} starts later than others; is a label mistyped in earlier rows?")
    rows["test_accuracy"] = _in_percent(path, cells["test_accuracy"], rows)

    axes = settings.groupby(rows["trial"]).first()
    rows = rows.sort_values(["trial", "round"])
    last = rows.dropna(subset="test_accuracy").groupby("trial").tail(1).set_index("trial").reindex(axes.index)
    trials = pd.DataFrame(
        {
            "status": np.select([last["round"].isna(), last["diverged"].isin([True])], ["failed", "diverged"], "done"),
            "rounds": last["round"].fillna(last["round"].max()).astype(int),
            "final_accuracy": last["test_accuracy"],
        }
    )
    if "rounds" in axes:
        axes = axes.rename(columns={"rounds": "planned_rounds"})
    return Results(path.stem, categorize(axes.assign(rounds=trials["rounds"])), trials, partial(_read_rows, path, rows))


def _refuse(path: Path, cells: pd.Series, bad: pd.Series, problem: str) -> None:
    if bad.any():
        line = int(bad.index[bad][0])
        raise InputError(f"{path}:{line}: {cells.name} {f'{cells[line]!r} ' if cells[line] else ''}{problem}")


def _numbers(path: Path, cells: pd.Series) -> pd.Series:
    if pa.types.is_integer(ROUNDS.field(cells.name).type):
        grouped = cells.str.fullmatch(r"[1-9]\d{0,2}([,.]\d{3})+")
        _refuse(path, cells, grouped, "may have a thousands separator or decimals; save it as plain digits")
    text = cells.str.removesuffix("%").str.strip().str.replace(_DECIMAL_COMMA, r"\1.\2", regex=True)
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    _refuse(path, cells, numbers.isna() & ~text.str.lower().isin(_NO_NUMBER), "is not a number")
    return numbers


def _labels(cells: pd.Series) -> pd.Series:
    """One label for all spellings of a value: a number's shortest, or else the first."""
    texts = {text: re.sub(_DECIMAL_COMMA, r"\1.\2", " ".join(text.split())) for text in cells.unique()}
    first: dict[str, str] = {}
    for text in texts.values():
        first.setdefault(meaning(text), text if as_number(text) is None else meaning(text))
    absent = _NO_NUMBER if cells.name == "lambda" else ("",)
    return cells.map({raw: None if text.lower() in absent else first[meaning(text)] for raw, text in texts.items()})


def _axes(path: Path, cells: pd.DataFrame, rounds: pd.Series) -> pd.DataFrame:
    """A column is an axis if each of its values is there from a run's first round; a loss or a clock is not."""
    labels = pd.DataFrame({name: _labels(cells[name]) for name in cells.columns})
    main = [name for name in MAIN_AXES if name in labels]

    def first_round(axes: list[str]) -> pd.Series:
        return rounds.groupby([labels[axis] for axis in axes], dropna=False).transform("min")

    start = first_round(main)
    others = [name for name in labels.columns if name not in main]
    axes = [name for name in others if first_round([*main, name]).equals(start)]
    if unused := [name for name in others if name not in axes]:
        note(f"{path}: not read, since they change from round to round: {', '.join(unused)}")
    return labels[main + axes]


def _in_percent(path: Path, cells: pd.Series, rows: pd.DataFrame) -> pd.Series:
    accuracy = rows["test_accuracy"]
    if accuracy.isna().all():
        raise InputError(f"{path}: test_accuracy is empty in every row")
    _refuse(path, cells, (accuracy < 0) | (accuracy > 100), "is not between 0 and 100")
    if accuracy.max() <= 1 and not cells.str.endswith("%").any():
        note(f"{path}: no test_accuracy is above 1, so it is read as a fraction and shown in percent")
        return (accuracy * 100).round(10)
    # With 100 classes or more a run can stay below 1%, but then the others start near there too.
    low = accuracy.groupby(rows["trial"]).transform("max") <= 1
    fractions = low & (accuracy > 0) & ~cells.str.endswith("%") & (accuracy[~low].min() > 5)
    _refuse(path, cells, fractions, "looks like a fraction, but other runs are in percent; use one unit")
    return accuracy


def _read_rows(path: Path, rows: pd.DataFrame, table: str, trials: pd.Index, columns: Sequence[str]) -> pd.DataFrame:
    if table != "rounds":
        raise NothingToShow(f"{path}: this needs each client's rows, which only a results folder has")
    if missing := [name for name in columns if name not in rows]:
        raise NothingToShow(f"{path}: this needs the column {', '.join(missing)}, which the log does not give")
    return rows.loc[rows["trial"].isin(trials), ["trial", "round", *columns]]
