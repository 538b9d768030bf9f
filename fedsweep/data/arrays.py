"""NumPy arrays."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedsweep.data.assemble import OwnFiles, label
from fedsweep.data.cache import cached
from fedsweep.data.dataset import Data
from fedsweep.errors import InputError


class Npz(OwnFiles):
    """An .npz file with `x` and `y`, or `x_train`, `y_train`, `x_test` and `y_test`, and perhaps `client`."""

    name = "npz"

    def load(self) -> Data:
        return cached(repr((self.name, self.test_fraction)), [Path(self.path)], self._read)

    def _read(self) -> Data:
        try:
            with np.load(self.path) as file:
                arrays = dict(file)
        except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{self.path}: not an .npz file of plain arrays ({error}); save it with numpy.savez"
            ) from None
        return from_arrays(arrays, self.path, self.test_fraction)


def from_arrays(given: Mapping[str, Any], source: str, test_fraction: float) -> Data:
    """Samples are rows of features, or images as (n, height, width), NHWC or NCHW."""
    arrays = {frozenset(name.lower().split("_")): np.asarray(array) for name, array in given.items()}

    def find(*words: str) -> np.ndarray | None:
        return arrays.get(frozenset(words))

    splits = (
        [("train",), ("test",)] if find("x", "test") is not None else [()] if find("x") is not None else [("train",)]
    )
    xs, ys = [], []
    for split in splits:
        x, y, suffix = find("x", *split), find("y", *split), "".join(f"_{word}" for word in split)
        if x is None or y is None:
            raise InputError(
                f"{source}: expected x and y, or x_train, y_train, x_test and y_test; found {', '.join(given)}"
            )
        xs.append(_samples(x, f"{source}: x{suffix}"))
        ys.append(_labels(y, len(x), f"{source}: y{suffix}"))
    if xs[0].shape[1:] != xs[-1].shape[1:] or (xs[0].dtype == np.uint8) != (xs[-1].dtype == np.uint8):
        both = " but a test sample is ".join(f"{x.dtype} {x.shape[1:]}" for x in xs)
        raise InputError(f"{source}: a training sample is {both}; make them alike")
    size, total = len(xs[0]), sum(map(len, xs))

    def where(row: int) -> str:
        return f"{source}: y_test[{row - size}]" if row >= size else f"{source}: y{'_train' * bool(splits[0])}[{row}]"

    owners = next((found for words in (("client",), ("client", "train")) if (found := find(*words)) is not None), None)
    if owners is not None:
        owners = np.resize(_labels(owners, size, f"{source}: client"), total)  # test rows belong to nobody
    labelled = label(np.concatenate(ys), where, np.arange(total) >= size if len(xs) == 2 else test_fraction, owners)
    return labelled.data(np.concatenate(xs) if len(xs) == 2 else xs[0][labelled.order])


def _samples(x: np.ndarray, name: str) -> np.ndarray:
    if x.dtype.kind not in "biuf" or not 1 <= x.ndim <= 4 or x.size == 0:
        raise InputError(f"{name} is {x.dtype} of shape {x.shape}; give numbers, one sample or image a row")
    if x.dtype.kind == "f" and not (np.isfinite(x.min()) and np.isfinite(x.max())):
        raise InputError(
            f"{name}[{np.argwhere(~np.isfinite(x))[0][0]}] holds NaN or infinity; fill it in or drop the row"
        )
    if x.ndim == 4 and (x.shape[1] <= 4) == (x.shape[3] <= 4) and x.shape[3] > 4:
        raise InputError(
            f"{name} has the shape {x.shape}, and neither axis 1 nor 3 looks like 1 to 4 channels; flatten it"
        )
    if x.ndim == 4 and x.shape[3] > 4:
        return np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    return x[..., None] if x.ndim in (1, 3) else x


def _labels(y: np.ndarray, rows: int, name: str) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)  # one-hot
    if y.size != rows or len(y) != rows:
        raise InputError(f"{name} has the shape {y.shape}; give one value for each of the {rows:,} samples")
    return y.reshape(rows).astype(str)
