"""Labels: the text of an axis's values, how typed text finds them, and how they read in a heading."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from fedsweep.errors import InputError, unknown


def as_label(value: Any) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None  # `nan` is an attack


def meaning(text: str) -> str:
    """The same for all spellings of a label: `0.50` and `.5`, or `IID` and `iid`."""
    text = unicodedata.normalize("NFKC", text)
    number = as_number(text)
    if number is None or text.isdigit():  # a long seed has more digits than a float
        return "".join(text.casefold().split())
    return as_label(number)


def find(kind: str, wanted: Iterable[str], choices: Sequence[str]) -> list[str]:
    """The choices that the user means. A text that is no choice is tried as a comma-separated list."""
    found = []
    for text in wanted:
        same = [text] if text in choices else [choice for choice in choices if meaning(choice) == meaning(text)]
        parts = [part.strip() for part in re.split(r",(?![^()]*\))", text)]
        if len(same) == 1:
            found += same
        elif len(parts) > 1:
            found += find(kind, parts, choices)
        else:
            raise InputError(unknown(kind, text, choices))
    return list(dict.fromkeys(found))


def categorize(axes: pd.DataFrame) -> pd.DataFrame:
    """Turn each column into labels that sort in the order they first appear."""
    columns = {}
    for axis, column in axes.items():
        codes, values = pd.factorize(column)
        labels = pd.Series(codes, axes.index).map(dict(enumerate(map(as_label, values))))
        order = list(labels.dropna().unique())
        if axis in ("lambda", "rounds"):  # a union of grids meets these in no useful order
            order.sort(key=lambda label: as_number(label) or 0)
        columns[axis] = pd.Categorical(labels, order)
    return pd.DataFrame(columns, axes.index)


def values_of(column: pd.Series) -> list[str]:
    """The labels that occur, in order."""
    return list(column.cat.remove_unused_categories().cat.categories)


def owner(axis: str) -> str:
    """The component whose option an axis is, or else the axis itself."""
    return "method" if axis == "lambda" else axis.partition(".")[0]


def term(axis: Any, label: Any) -> str:
    if pd.isna(label):
        return ""
    return label if axis == "method" else f"{axis} = {label}"


def describe(keys: pd.DataFrame, separator: str = ", ") -> list[str]:
    """Each row of labels as a heading."""
    return [separator.join(filter(None, map(term, keys.columns, row))) for row in keys.to_numpy()]


def beside(keys: pd.DataFrame, numbers: pd.DataFrame) -> pd.DataFrame:
    """Labels and numbers as one frame. A log's axis may be called `n` or `p`; the numbers keep their names."""
    keys = keys.astype(object).rename(columns={name: f"{name} (axis)" for name in numbers.columns})
    return pd.concat([keys.reset_index(drop=True), numbers.reset_index(drop=True)], axis=1)
