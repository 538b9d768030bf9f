"""A folder of parquet files in the Hugging Face layout."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedsweep.data.assemble import label
from fedsweep.data.cache import cached
from fedsweep.data.dataset import Data
from fedsweep.data.images import Pictures, files_in
from fedsweep.errors import InputError, unknown


class Parquet(Pictures):
    """A folder with train and test parquet files that hold encoded images and labels."""

    name = "parquet"

    image_column: str | None = None
    label_column: str | None = None
    client_column: str | None = None

    def load(self) -> Data:
        train, test = self._files("train"), self._files("test")
        if not train:
            raise InputError(f"{self.path} has no train file; give a folder with train.parquet and test.parquet")
        options = self.describe() | {"path": len(train), "label": None}
        try:
            return cached(repr(options), train + test, lambda: self._read(train, test))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.path} holds a parquet file that cannot be read: {error}") from None

    def _files(self, split: str) -> list[Path]:
        """Such as train.parquet, data/train-00000-of-00002.parquet or train/0000.parquet."""
        folder = Path(self.path)
        files = [
            path
            for path in files_in(folder)
            if path.suffix.lower() == ".parquet"
            and split in re.split(r"[^a-z]+", str(path.relative_to(folder)).lower())
        ]
        if len(parents := sorted({str(path.parent) for path in files})) > 1:
            raise InputError(f"{folder} has {split} files in several folders ({', '.join(parents)}); give one of them")
        return files

    def _read(self, train: list[Path], test: list[Path]) -> Data:
        paths = train + test
        files = [pq.ParquetFile(path) for path in paths]
        starts = list(accumulate((file.metadata.num_rows for file in files), initial=0))

        def where(row: int) -> str:
            index = min(bisect_right(starts, row), len(paths)) - 1
            return f"{paths[index]}, row {row - starts[index] + 1}"

        def cells(option: str, count: int = len(files)) -> Iterator[object]:
            for path, file in zip(paths[:count], files, strict=False):
                for batch in file.iter_batches(1024, columns=[self._column(path, file.schema_arrow, option)]):
                    yield from batch.column(0).to_pylist()

        # The Hugging Face hub withholds a label as -1.
        labels = ["" if cell in (None, -1) else cell for cell in cells("label_column")]
        owners = None
        if self.client_column:
            owners = np.resize(
                ["" if cell is None else str(cell) for cell in cells("client_column", len(train))], len(labels)
            )
        tested = np.arange(len(labels)) >= starts[len(train)] if test else self.test_fraction
        labelled = label(labels, where, tested, owners)
        contents = (cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells("image_column"))
        return labelled.data(self.decode(contents, labelled.order, where))

    def _column(self, path: Path, schema: pa.Schema, option: str) -> str:
        if (given := getattr(self, option)) is not None:
            candidates = [name for name in schema.names if name.lower() == given.lower()]
            if not candidates:
                raise InputError(f"{path}: {unknown('column', given, schema.names)}")
        elif option == "image_column":
            candidates = [
                field.name for field in schema if pa.types.is_struct(field.type) or "binary" in str(field.type)
            ]
        else:
            candidates = [name for name in schema.names if "label" in name.lower()]
        if len(candidates) != 1:
            raise InputError(
                f"{path}: set the dataset's `{option}` to one of: {', '.join(schema.names)}; "
                "for a table of numbers, give the file itself as `path`"
            )
        return str(candidates[0])
