"""From a user's samples and labels to `Data`: classes, a test split, and scaling that sees training data only."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fedsweep.data.dataset import Data, Dataset
from fedsweep.errors import InputError
from fedsweep.options import Real
from fedsweep.randomness import generator

_CHUNK_FLOATS = 2**22


class Own(Dataset):
    """The user's own data. With no test split of its own, `test_fraction` of each class becomes one."""

    test_fraction: Annotated[Real, Field(gt=0, lt=1)] = 0.2


class OwnFiles(Own):
    path: str

    def title(self) -> tuple[str, Collection[str]]:
        return Path(self.path).stem, ()


@dataclass(frozen=True)
class Labelled:
    """`test` marks the test rows. `owners` has each row's client, if the data says."""

    y: np.ndarray
    class_names: list[str]
    test: np.ndarray
    owners: np.ndarray | None

    @property
    def order(self) -> np.ndarray:
        """The training rows, then the test rows."""
        return np.argsort(self.test, kind="stable")

    def data(self, x: np.ndarray) -> Data:
        """`x` is in `order`, and becomes the data's own. uint8 images go to [-1, 1]; other numbers are standardised."""
        size, y = int((~self.test).sum()), self.y[self.order]
        owners = None if self.owners is None else np.unique(self.owners[~self.test], return_inverse=True)[1]
        if x.dtype == np.uint8 and x.ndim == 4:
            return Data(
                x[:size],
                y[:size],
                x[size:],
                y[size:],
                len(self.class_names),
                owners=owners,
                class_names=self.class_names,
            )
        x, mean, deviation = _standardised(x, size)
        data = Data(x[:size], y[:size], x[size:], y[size:], len(self.class_names), 1.0, 0.0, owners, self.class_names)
        return replace(data, scaling={"mean": mean.tolist(), "deviation": deviation.tolist()})


def label(
    labels: Sequence[Any] | np.ndarray,
    where: Callable[[int], str],
    test: np.ndarray | float,
    owners: Sequence[Any] | np.ndarray | None = None,
) -> Labelled:
    """`where` names a row in messages. `test` is a mask, or the share of each class to hold out."""
    y, names = _encode(labels, where, "label")
    if len(names) > max(20, len(y) // 2) or any(re.fullmatch(r"-?\d*[.,]\d+", name) for name in names[20:]):
        raise InputError(
            f"{where(0)}: the labels take {len(names):,} values in {len(y):,} rows; name a column of classes"
        )
    if not isinstance(test, np.ndarray):
        test = held_out(y, test, "test split")
    if test.all() or not test.any():
        raise InputError(f"{where(0)}: there are no {'training' if test.all() else 'test'} samples; add more data")
    if len(unseen := np.flatnonzero(~np.isin(y, y[~test]))):
        raise InputError(
            f"{where(int(unseen[0]))}: the class {names[y[unseen[0]]]!r} is only in the test set; "
            "correct the label, or add training samples of it"
        )
    return Labelled(y, names, test, None if owners is None else _encode(owners, where, "client")[0])


def held_out(y: np.ndarray, share: float, purpose: str) -> np.ndarray:
    """A mask of `share` of each class, but never a class's last sample."""
    mask, rng = np.zeros(len(y), bool), generator(0, purpose)
    for members in np.split(np.argsort(y, kind="stable"), np.cumsum(np.bincount(y))[:-1]):
        mask[rng.permutation(members)[: min(round(share * len(members)), max(0, len(members) - 1))]] = True
    return mask


def meaning(text: str) -> str:
    """What is left of a name without its case, spacing, Unicode form and any full stop at its end."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def _encode(values: Sequence[Any] | np.ndarray, where: Callable[[int], str], what: str) -> tuple[np.ndarray, list[str]]:
    """Numbers in their order, then names in theirs. `1.0` is `1`."""
    distinct, inverse = np.unique(np.asarray(values).astype(str), return_inverse=True)
    names = [re.sub(r"^(-?\d+)[.,]0*$", r"\1", " ".join(name.split())) for name in distinct.tolist()]
    for index, name in enumerate(names):
        if name.lower() in ("", "nan", "<na>", "n/a", "#n/a", "?"):
            raise InputError(
                f"{where(int(np.argmax(inverse == index)))}: the {what} is missing; fill it in or delete the row"
            )
    shown = {meaning(name): name for name in names}
    keys = sorted(shown, key=lambda key: (0, int(key), "") if re.fullmatch(r"-?\d+", key) else (1, 0, key))
    number = {key: index for index, key in enumerate(keys)}
    return np.array([number[meaning(name)] for name in names], np.int64)[inverse], [shown[key] for key in keys]


def _standardised(x: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature, or each channel of an image, by its first `size` rows. A constant one becomes 0."""
    rows = max(1, _CHUNK_FLOATS // x[0].size)
    chunks = [x[start : min(start + rows, size)].reshape(-1, x.shape[-1]) for start in range(0, size, rows)]
    count = sum(map(len, chunks))
    mean = sum(chunk.sum(0, dtype=np.float64) for chunk in chunks) / count
    deviation = np.sqrt(sum(np.square(chunk - mean).sum(0) for chunk in chunks) / count)
    deviation[deviation <= 1e-12 * np.abs(mean)] = 1
    result = x if x.dtype == np.float32 else np.empty(x.shape, np.float32)
    for start in range(0, len(x), rows):
        result[start : start + rows] = (x[start : start + rows] - mean) / deviation
    return result, np.asarray(mean), deviation
