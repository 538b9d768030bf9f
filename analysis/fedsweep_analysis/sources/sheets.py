"""Read the cells of a CSV or parquet log as text."""

from pathlib import Path

import pandas as pd

from fedsweep.errors import InputError
from fedsweep.sheets import read_sheet
from fedsweep_analysis.labels import as_label

REQUIRED = ("method", "seed", "round", "test_accuracy")


def read_cells(path: Path) -> pd.DataFrame:
    """Stripped text under tidy column names, without empty rows and columns. The index counts a CSV's lines."""
    cells = read_sheet(path, REQUIRED)
    if missing := [name for name in REQUIRED if name not in cells]:
        raise InputError(
            f"{path}: no column {', '.join(missing)}; a log needs {', '.join(REQUIRED)}, "
            f"and this has: {', '.join(cells.columns) or '(nothing)'}"
        )
    if cells.empty:
        raise InputError(f"{path}: there are no rows under the header")
    for name in cells.select_dtypes(["number", "bool"]):
        numbers = cells[name]
        if numbers.dtype == "float32":  # widened as they are, 0.1 would read 0.100000001490116
            numbers = numbers.astype(str).astype(float)
        cells[name] = numbers.astype(object).map(as_label, na_action="ignore").where(numbers.notna(), "").astype(str)
    return cells
