"""A folder of parquet files in the Hugging Face layout."""

import io
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageMode

from fedsweep.data.cache import cached
from fedsweep.data.dataset import Data, Dataset
from fedsweep.errors import InputError, unknown

_MOST_CLASSES = 100_000


class Parquet(Dataset):
    """A folder with train and test parquet files that hold encoded images and labels. A bare path means this."""

    name = "parquet"

    path: str
    image_column: str | None = None
    label_column: str | None = None

    def title(self) -> tuple[str, Collection[str]]:
        return Path(self.path).name, ()

    def load(self) -> Data:
        train, test = self._files("train"), self._files("test")
        recipe = repr((self.name, self.image_column, self.label_column, len(train)))
        return cached(recipe, train + test, lambda: self._read(train, test))

    def _files(self, split: str) -> list[Path]:
        """Such as train.parquet, data/train-00000-of-00002.parquet or train/0000.parquet."""
        folder = Path(self.path)
        files = sorted(
            path
            for path in folder.rglob("*")
            if path.suffix.lower() == ".parquet"
            and not any(part.startswith(".") for part in path.relative_to(folder).parts)
            and split in re.split(r"[^a-z]+", str(path.relative_to(folder)).lower())
        )
        if not files:
            raise InputError(f"{folder} has no {split} file; give a folder with train.parquet and test.parquet")
        if len(parents := sorted({str(path.parent) for path in files})) > 1:
            raise InputError(f"{folder} has {split} files in several folders ({', '.join(parents)}); give one of them")
        return files

    def _read(self, train: list[Path], test: list[Path]) -> Data:
        images: list[np.ndarray] = []
        labels: list[int | str] = []
        for path in train:
            self._append(path, images, labels)
        size = len(labels)
        for path in test:
            self._append(path, images, labels)
        if not 0 < size < len(labels):
            raise InputError(f"{self.path}: the {'test' if size else 'train'} files have no rows")
        shape = max(image.shape for image in images)  # grey images among colour ones become colour
        x = np.stack([np.broadcast_to(image, shape) for image in images])
        y = np.array(labels)
        if y.dtype.kind != "i":
            y = np.unique(y, return_inverse=True)[1]
        y = y.astype(np.int64)
        return Data(x[:size], y[:size], x[size:], y[size:], classes=int(y.max()) + 1)

    def _append(self, path: Path, images: list[np.ndarray], labels: list[int | str]) -> None:
        try:
            table = pq.ParquetFile(path).read()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is not a readable parquet file: {error}") from None
        pictures = [f.name for f in table.schema if pa.types.is_struct(f.type) or "binary" in str(f.type)]
        named = [name for name in table.column_names if "label" in name.lower()]
        cells = table[_column(path, table, "image_column", self.image_column, pictures)].to_pylist()
        targets = table[_column(path, table, "label_column", self.label_column, named)].to_pylist()
        for row, (cell, label) in enumerate(zip(cells, targets, strict=True), 1):
            try:
                images.append(_decode(cell, images[0].shape[:2] if images else None))
                labels.append(_label(label))
            except ValueError as error:
                raise InputError(f"{path}, row {row}: {error}") from None


def _column(path: Path, table: pa.Table, option: str, given: str | None, candidates: list[str]) -> str:
    if given is not None:
        candidates = [name for name in table.column_names if name.lower() == given.lower()]
        if not candidates:
            raise InputError(f"{path}: {unknown('column', given, table.column_names)}")
    if len(candidates) != 1:
        raise InputError(f"{path}: set the dataset's `{option}` to one of: {', '.join(table.column_names)}")
    return candidates[0]


def _decode(cell: object, size: tuple[int, ...] | None) -> np.ndarray:
    encoded = cell.get("bytes") if isinstance(cell, dict) else cell
    if not isinstance(encoded, bytes):
        raise ValueError("the image cell holds no bytes")
    try:
        image = Image.open(io.BytesIO(encoded))
        mode = ImageMode.getmode(image.mode)
        pixels = np.atleast_3d(np.asarray(image.convert("L" if mode.basemode == "L" else "RGB")))
    except OSError:
        raise ValueError("the image cannot be decoded") from None
    if np.dtype(mode.typestr).itemsize > 1:
        raise ValueError(f"the image has mode {image.mode}; convert it to 8 bits a channel")
    if size and pixels.shape[:2] != size:
        raise ValueError(f"the image is {image.width}x{image.height} but the first is {size[1]}x{size[0]}; resize them")
    return pixels


def _label(label: object) -> int | str:
    if isinstance(label, str) and label:
        return label
    if isinstance(label, int | float) and 0 <= label < _MOST_CLASSES and label == int(label):
        return int(label)
    raise ValueError(
        f"the label is {label!r}; give each row a class name, or a class number from 0 to {_MOST_CLASSES - 1}"
    )
