"""What a dataset is, in a sweep file and in memory."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedsweep.errors import unknown
from fedsweep.options import Component, OptionError, canonical, is_reference


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedsweep"
    return Path(os.environ.get("FEDSWEEP_CACHE") or default)


@dataclass(frozen=True)
class Facts:
    """What validation needs to know of a dataset. `fingerprint` is None while its files have not been fetched."""

    shape: tuple[int, ...]
    classes: int
    train_size: int
    fingerprint: str | None
    bytes: int
    owners: int = 0


@dataclass(frozen=True)
class Data:
    """Samples as they are stored: images are uint8 in NHWC order. A model sees `x * scale + offset`.

    `owners` numbers the client that owns each training sample, if the data says. `scaling` records how features were
    standardised.
    """

    train_x: np.ndarray
    train_y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    classes: int
    scale: float = 1 / 127.5
    offset: float = -1.0
    owners: np.ndarray | None = None
    class_names: list[str] = field(default_factory=list)
    scaling: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train_x.shape[1:]

    @cached_property
    def facts(self) -> Facts:
        arrays = [a for a in (self.train_x, self.train_y, self.test_x, self.test_y, self.owners) if a is not None]
        digest = hashlib.sha256(repr((self.classes, self.scale, self.offset, [a.shape for a in arrays])).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        size, owners = sum(a.nbytes for a in arrays), 0 if self.owners is None else int(self.owners.max()) + 1
        return Facts(self.shape, self.classes, len(self.train_y), digest.hexdigest(), size, owners)


class Dataset(Component):
    """A source of training and test samples. Only the launcher reads it; workers get the `Data`."""

    kind = "dataset"
    packages = ("fedsweep.data",)

    def load(self) -> Data:
        raise NotImplementedError

    def promised(self) -> Facts | None:
        """If `load` would have to download: what it will find, so that a sweep can be checked first."""
        return None

    @classmethod
    def anchored(cls, value: Any, folder: Path) -> dict[str, Any]:
        """`value` as a mapping, with its paths taken as relative to `folder`. A path alone says what kind it is."""
        if isinstance(value, str | os.PathLike) and not is_reference(value):
            built_in = [name for name, known in cls.catalogue().items() if "path" not in known.options()]
            if named := [name for name in built_in if name.replace("_", "") == canonical(value).replace("_", "")]:
                return {"name": named[0]}  # also from CIFAR-10 or FashionMNIST
            if len(Path(value).parts) == 1 and not Path(value).suffix and not (folder / value).exists():
                raise OptionError(
                    f"{unknown('dataset', value, built_in)}, or a path (but {folder / value} does not exist)"
                )
            value = {"path": value}
        if isinstance(value, Mapping):
            value = dict(value)
            for key in {"path", "root", "test"} & {key for key in value if isinstance(value[key], str | os.PathLike)}:
                value[key] = os.path.normpath(folder / Path(value[key]).expanduser())
                if key != "root" and not Path(value[key]).exists():
                    raise OptionError(f"{value[key]} does not exist; a path is relative to the sweep file", key)
            if "path" in value and "name" not in value:
                value["name"] = _kind_at(Path(str(value["path"])))
        chosen, options = cls.spelled_out(value)
        return {"name": chosen, **options}


def _kind_at(path: Path) -> str:
    if path.is_dir():
        return "parquet" if any(path.rglob("*.[pP][aA][rR][qQ][uU][eE][tT]")) else "images"
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise OptionError(f"{path} is a workbook; save its sheet as 'CSV UTF-8'", "path")
    return "npz" if path.suffix.lower() == ".npz" else "table"
