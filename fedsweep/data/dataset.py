"""What a dataset is, in a sweep file and in memory."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from fedsweep.errors import unknown
from fedsweep.options import Component, OptionError, canonical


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


@dataclass(frozen=True)
class Data:
    """Samples as they are stored: images are uint8 in NHWC order. A model sees `x * scale + offset`."""

    train_x: np.ndarray
    train_y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    classes: int
    scale: float = 1 / 127.5
    offset: float = -1.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train_x.shape[1:]

    @cached_property
    def facts(self) -> Facts:
        arrays = self.train_x, self.train_y, self.test_x, self.test_y
        digest = hashlib.sha256(repr((self.classes, self.scale, self.offset, [a.shape for a in arrays])).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        return Facts(self.shape, self.classes, len(self.train_y), digest.hexdigest(), sum(a.nbytes for a in arrays))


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
    def spelled_out(cls, value: Any) -> tuple[type[Self], Any]:
        if not cls.name and isinstance(value, Mapping) and "name" not in value and "path" in value:
            value = {"name": "parquet", **value}
        return super().spelled_out(value)

    @classmethod
    def shorthand(cls, value: Any) -> dict[str, Any]:
        for name in cls.catalogue():
            if name.replace("_", "") == canonical(value).replace("_", ""):  # CIFAR-10, FashionMNIST
                return {"name": name}
        return {"name": "parquet", "path": str(value)}

    @classmethod
    def anchored(cls, value: Any, folder: Path) -> dict[str, Any]:
        """`value` with its paths made absolute, taking them as relative to `folder`."""
        chosen, options = cls.spelled_out(value)
        for key in {"path", "root"} & options.keys():
            options[key] = os.path.normpath(folder / Path(str(options[key])).expanduser())
        if "path" in options and not Path(options["path"]).exists():
            problem = f"{options['path']} does not exist; a path is relative to the sweep file"
            if isinstance(value, str) and len(Path(value).parts) == 1:
                names = [name for name, known in cls.catalogue().items() if "path" not in known.options()]
                problem = f"{unknown('dataset', value, names)}, or a path (but {options['path']} does not exist)"
            raise OptionError(problem, "path")
        return {"name": chosen.name, **options}
