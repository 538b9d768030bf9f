"""A table's columns as features. Whatever is fitted is fitted on the training rows."""

import re
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from fedsweep.data.assemble import meaning
from fedsweep.errors import InputError

_MISSING = ("", "na", "n/a", "nan", "null", "none", "?", "-", "#n/a")
_MOST_CATEGORIES = 1000
_PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def features(
    table: pd.DataFrame,
    train: np.ndarray,
    text_columns: Collection[str],
    decimal: str | None,
    where: Callable[[int], str],
) -> tuple[np.ndarray, list[str]]:
    """(rows, features) and their names, in sorted order.

    An empty number becomes its column's median; text becomes one-hot.
    """
    numeric = [name for name in table if name not in text_columns and _holds_numbers(table[name])]
    written = [table[name] for name in numeric if not pd.api.types.is_numeric_dtype(table[name])]
    decimal = decimal or _decimal_mark(written, where)
    columns: dict[str, np.ndarray] = {}
    for name in sorted(map(str, table)):
        if name in numeric:
            values = _numbers(table[name], decimal, where)
            known = values[train & ~np.isnan(values)]
            columns[name] = np.where(np.isnan(values), np.median(known) if len(known) else 0, values)
            continue
        words = table[name].astype(str).fillna("")
        words = words.map({word: meaning(word) for word in words.unique()})
        categories = sorted(set(words[train]))
        if len(categories) > min(_MOST_CATEGORIES, max(20, train.sum() // 2)):
            raise InputError(
                f"{where(0)}: the column {name!r} holds {len(categories):,} different texts, too many for categories; "
                "add it to the dataset's `ignore_columns`"
            )
        columns |= {f"{name}={category}": (words == category).to_numpy() for category in categories}
    return np.stack(list(columns.values()), axis=1, dtype=np.float64), list(columns)


def _is_missing(column: pd.Series) -> pd.Series:
    return column.str.lower().isin(_MISSING)


def _holds_numbers(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column):
        return True
    present = column[~_is_missing(column)].astype("string[pyarrow]")
    return bool(2 * present.str.match(r"[^A-Za-z\d]{0,3}\d").sum() >= len(present))


def _grouped(mark: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}(?:{re.escape(mark)}\d{{3}})+"


def _decimal_mark(columns: list[pd.Series], where: Callable[[int], str]) -> str:
    """The mark that some cell can only be using as one. A file with nothing but cells like 1,234 has to say."""
    evidence, unsure = {".": 0, ",": 0}, None
    for column in columns:
        for mark in evidence:
            marked = column[column.str.contains(mark, regex=False)]
            grouped = marked.str.fullmatch(_grouped(mark))
            evidence[mark] += int((marked.str.contains(rf"{re.escape(mark)}\d+(?:[eE][+-]?\d+)?$") & ~grouped).sum())
            if mark == "," and unsure is None and len(marked):
                unsure = int(marked.index[0]), marked.iloc[0], column.name
    if unsure and not any(evidence.values()):
        row, cell, name = unsure
        raise InputError(
            f"{where(row)}: {cell!r} in {name!r} could be read two ways; set the dataset's `decimal` to ',' or '.'"
        )
    return max(evidence, key=lambda mark: evidence[mark])


def _numbers(column: pd.Series, decimal: str, where: Callable[[int], str]) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(np.float64, na_value=np.nan)
        wrong = np.isinf(values)
    else:
        cells, missing = column.str.replace("\u2212", "-"), _is_missing(column)
        for mark in ",.".replace(decimal, "") + " '\u00a0\u202f":
            if cells.str.contains(mark, regex=False).any():
                grouped = cells.str.fullmatch(rf"{_grouped(mark)}(?:{re.escape(decimal)}\d*)?")
                cells = cells.mask(grouped, cells.str.replace(mark, ""))
        if decimal == ",":
            cells = cells.str.replace(".", "?").str.replace(",", ".")
        readable = cells.str.fullmatch(_PLAIN)
        values = cells.where(readable, "nan").astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
        wrong = (~readable & ~missing).to_numpy() | np.isinf(values)
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"{where(row)}: {str(column.iloc[row])!r} in the column {column.name!r} is not a plain number; correct it, "
            "or add the column to the dataset's `text_columns` or `ignore_columns`"
        )
    return values
