"""A CSV or parquet table, however a spreadsheet laid it out. Datasets and other tools' logs are both read by this."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fedsweep.errors import InputError

_HEADER_WITHIN = 50  # lines
_CHUNK_CELLS = 500_000


def tidy(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.lower().replace("(%)", "").strip())


def read_sheet(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """The cells under `tidy` column names, without empty rows and columns.

    The header is the line with most of `expected`. Cells are stripped text, except in a parquet file's columns of
    numbers. The index counts a CSV's lines.
    """
    try:
        cells = _read_parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _read_csv(path, expected)
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text; save it as 'CSV UTF-8' or as parquet") from None
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot read it: {error}") from None
    filled = cells.notna() & (cells != "")
    saved_index = cells.columns.str.fullmatch(r"(unnamed:_\d+)?")
    kept = (filled.any().to_numpy() | cells.columns.isin(list(expected))) & ~saved_index
    cells = cells.loc[filled.loc[:, kept].any(axis=1), kept]
    if cells.columns.has_duplicates:
        raise InputError(f"{path}: two columns are called {cells.columns[cells.columns.duplicated()][0]!r}")
    return cells


def _read_parquet(path: Path) -> pd.DataFrame:
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=lambda name: tidy(str(name)))
    for position, kind in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            column = frame.iloc[:, position]
            frame.isetitem(position, column.astype(str).where(column.notna(), "").str.strip().array)
    return frame.set_axis(frame.index + 1)


def _read_csv(path: Path, expected: Collection[str]) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig") as file:
        head = list(itertools.islice(file, _HEADER_WITHIN))
        candidates = [
            (
                number,
                separator,
                [tidy(name) for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])],
            )
            for number, line in enumerate(head)
            for separator in ",;\t|"
        ]
        start, separator, names = max(
            candidates,
            key=lambda found: (len({*expected} & {*found[2]} - {""}), sum(map(bool, found[2]))),
            default=(0, ",", []),
        )
        rows = _rows(path, itertools.chain(head[start + 1 :], file), start + 1, separator, names)
        chunks = iter(lambda: dict(itertools.islice(rows, 1 + _CHUNK_CELLS // (1 + len(names)))), {})
        frames = [pd.DataFrame(list(chunk.values()), list(chunk), dtype=str) for chunk in chunks]
    return (pd.concat(frames) if frames else pd.DataFrame(columns=range(len(names)))).set_axis(
        pd.Index(names, dtype=str), axis=1
    )


def _rows(
    path: Path, lines: Iterator[str], skipped: int, separator: str, names: list[str]
) -> Iterator[tuple[int, list[str]]]:
    reader, width = csv.reader(lines, delimiter=separator, skipinitialspace=True), len(names)
    first = next((index for index, name in enumerate(names) if name), 0)
    for row in reader:
        line, cells = skipped + reader.line_num, [cell.strip() for cell in row]
        if any(cells[width:]):
            raise InputError(
                f"{path}:{line}: {len(cells)} values under {width} columns; "
                f"put quotes around values that hold {separator!r}"
            )
        is_comment = cells and cells[0].startswith("#") and not any(cells[1:])
        cells = (cells + [""] * width)[:width]
        repeats_header = width and tidy(cells[first]) == names[first] and [tidy(cell) for cell in cells] == names
        if not is_comment and not repeats_header:  # files that were joined end to end repeat it
            yield line, cells
