"""A CSV or parquet table of features."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from fedsweep.data.assemble import OwnFiles, label
from fedsweep.data.cache import cached
from fedsweep.data.dataset import Data
from fedsweep.errors import InputError, unknown

if TYPE_CHECKING:
    import pandas as pd

_LABEL_NAMES = ("label", "target", "class")


class Table(OwnFiles):
    """A CSV or parquet file with one sample a row. `test` names a second file, and `client_column` each row's owner."""

    name = "table"

    label_column: str | None = None
    client_column: str | None = None
    test: str | None = None
    ignore_columns: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None

    def load(self) -> Data:
        paths = [Path(path) for path in (self.path, self.test) if path]
        return cached(repr(self.describe() | {"path": None, "test": None}), paths, lambda: self._read(paths))

    def _read(self, paths: list[Path]) -> Data:
        import pandas as pd

        from fedsweep.data.columns import features
        from fedsweep.sheets import read_sheet, tidy

        # `label: diagnosis` is an easy slip for `label_column: diagnosis`, and can mean nothing else.
        wanted = [tidy(self.label_column)] if self.label_column else [tidy(self.label or ""), *_LABEL_NAMES]
        owner = tidy(self.client_column or "")
        sheets = [read_sheet(path, [*wanted, owner]) for path in paths]
        for path, sheet in zip(paths, sheets, strict=True):
            if sheet.empty:
                raise InputError(f"{path}: there are no rows under the header")
        target = self._label_column(sheets[0], wanted)
        ignored, texts = ([tidy(name) for name in names] for names in (self.ignore_columns, self.text_columns))
        for name in filter(None, [owner, *ignored, *texts]):
            if name not in sheets[0]:
                raise InputError(f"{self.path}: {unknown('column', name, sheets[0])}")
        used = [name for name in sheets[0] if name not in (target, owner, *ignored) and not _is_key(sheets[0][name])]
        if not used:
            raise InputError(f"{self.path}: no column is left as a feature")
        if missing := [name for name in (target, *used) if name not in sheets[-1]]:
            raise InputError(f"{self.test}: the column {missing[0]!r} of {self.path} is missing; add it")
        table, size = pd.concat([sheet[[target, *used]] for sheet in sheets], ignore_index=True), len(sheets[0])

        def where(row: int) -> str:
            path, index = (paths[0], sheets[0].index[row]) if row < size else (paths[1], sheets[1].index[row - size])
            return f"{path}, row {index}"

        owners = np.resize(sheets[0][owner].to_numpy(str), len(table)) if owner else None  # test rows belong to nobody
        tested = np.arange(len(table)) >= size if self.test else self.test_fraction
        labelled = label(table[target].to_numpy(str), where, tested, owners)
        x, names = features(table[used], ~labelled.test, texts, self.decimal, where)
        data = labelled.data(x[labelled.order])
        return replace(data, scaling={"features": names, **data.scaling})

    def _label_column(self, sheet: "pd.DataFrame", wanted: list[str]) -> str:
        found = [name for name in wanted if name in sheet]
        if self.label_column and not found:
            raise InputError(f"{self.path}: {unknown('column', self.label_column, sheet)}")
        if len(found) != 1 and found[:1] != wanted[:1]:
            raise InputError(f"{self.path}: set the dataset's `label_column` to one of: {', '.join(map(str, sheet))}")
        return found[0]


def _is_key(column: "pd.Series") -> bool:
    """A row's id says nothing about a new sample, and can leak the label if the file is sorted."""
    return bool(re.fullmatch(r"(.*_)?id|index", str(column.name))) and column.is_unique
