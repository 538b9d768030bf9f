"""Read the cells of a CSV or parquet log as text, however a spreadsheet laid them out."""

import csv
import io
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fedsweep.errors import InputError
from fedsweep_analysis.labels import as_label

REQUIRED = ("method", "seed", "round", "test_accuracy")
_HEADER_WITHIN = 50  # lines


def read_cells(path: Path) -> pd.DataFrame:
    """Stripped text under tidy column names, without empty rows and columns. The index counts a CSV's lines."""
    try:
        cells = _read_parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _read_csv(path)
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text; save it as 'CSV UTF-8' or as parquet") from None
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot read it: {error}") from None
    cells = cells.loc[:, (cells != "").any().to_numpy() | cells.columns.isin(REQUIRED)]
    if cells.columns.has_duplicates:
        raise InputError(f"{path}: two columns are called {cells.columns[cells.columns.duplicated()][0]!r}")
    repeats_header = cells["round"].str.lower() == "round"  # files that were joined end to end
    cells = cells[(cells != "").any(axis=1) & ~repeats_header]
    if cells.empty:
        raise InputError(f"{path}: there are no rows under the header")
    return cells


def _tidy(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.lower().replace("(%)", "").strip())


def _check_header(path: Path, names: list[str]) -> None:
    if missing := [name for name in REQUIRED if name not in names]:
        raise InputError(
            f"{path}: no column {', '.join(missing)}; a log needs {', '.join(REQUIRED)}, "
            f"and this has: {', '.join(names) or '(nothing)'}"
        )


def _read_parquet(path: Path) -> pd.DataFrame:
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=lambda name: _tidy(str(name)))
    _check_header(path, list(frame.columns))
    single = frame.select_dtypes("float32").columns  # widened as they are, 0.1 would read 0.100000001490116
    frame[single] = frame[single].astype(str).astype(float)
    cells = frame.astype(object).map(lambda value: as_label(value).strip(), na_action="ignore")
    return cells.where(cells.notna(), "").astype(str).set_axis(frame.index + 1)


def _read_csv(path: Path) -> pd.DataFrame:
    lines = list(io.StringIO(path.read_text("utf-8-sig")))
    candidates = [
        (number, separator, [_tidy(name) for name in next(csv.reader([line], delimiter=separator), [])])
        for number, line in enumerate(lines[:_HEADER_WITHIN])
        for separator in ",;\t|"
    ]
    start, separator, names = max(candidates, key=lambda found: len({*REQUIRED} & {*found[2]}), default=(0, ",", []))
    _check_header(path, names)

    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
    rows = {}
    for row in reader:
        line, cells = start + 1 + reader.line_num, [cell.strip() for cell in row]
        if any(cells[len(names) :]):
            raise InputError(
                f"{path}:{line}: {len(cells)} values under {len(names)} columns; "
                f"put quotes around values that hold {separator!r}"
            )
        if not (cells and cells[0].startswith("#") and not any(cells[1:])):
            rows[line] = (cells + [""] * len(names))[: len(names)]
    frame = pd.DataFrame(list(rows.values()), list(rows), names, dtype=str)
    return frame.drop(columns=[name for name in names if re.fullmatch(r"(unnamed:_\d+)?", name)])  # a saved index
