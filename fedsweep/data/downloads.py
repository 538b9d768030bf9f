"""The datasets that torchvision fetches."""

import contextlib
import gzip
import socket
import sys
import tempfile
import zlib
from math import prod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fedsweep.data.cache import cached
from fedsweep.data.dataset import Data, Dataset, Facts, cache_folder
from fedsweep.errors import InputError

_TIMEOUT_SECONDS = 30


class Downloaded(Dataset):
    """Fetched once into `root`, which defaults to the cache."""

    torchvision_name: ClassVar[str]
    folder: ClassVar[str]
    files: ClassVar[tuple[str, ...]]
    shape: ClassVar[tuple[int, ...]]
    classes: ClassVar[int]
    train_size: ClassVar[int]

    root: str | None = None

    def _root(self) -> Path:
        return Path(self.root) if self.root else cache_folder() / "datasets"

    def _paths(self, root: Path) -> list[Path]:
        """Each file as it is or, failing that, gzipped."""
        paths = [root / self.folder / name for name in self.files]
        return [path if path.exists() else path.with_name(f"{path.name}.gz") for path in paths]

    def promised(self) -> Facts | None:
        if all(path.exists() for path in self._paths(self._root())):
            return None
        return Facts(self.shape, self.classes, self.train_size, None, self.train_size * prod(self.shape))

    def load(self) -> Data:
        if self.promised():
            self._fetch()
        return cached(self.name, self._paths(self._root()), self._read)

    def _open(self, root: Path, train: bool, download: bool = False) -> Any:
        import torchvision.datasets

        return getattr(torchvision.datasets, self.torchvision_name)(root, train=train, download=download)

    def _fetch(self) -> None:
        """torchvision downloads in place, so let it work in a folder that no other process sees."""
        target, timeout = self._root() / self.folder, socket.getdefaulttimeout()
        try:
            target.mkdir(parents=True, exist_ok=True)
            socket.setdefaulttimeout(_TIMEOUT_SECONDS)
            with tempfile.TemporaryDirectory(dir=self._root()) as draft, contextlib.redirect_stdout(sys.stderr):
                self._open(Path(draft), train=True, download=True)
                for path in self._paths(Path(draft)):
                    path.replace(target / path.name)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"could not download {self.name} ({' '.join(str(error).split())}). Put {', '.join(self.files)} "
                f"(gzipped or not) in {target}, or name the folder that holds {self.folder} with "
                f"`dataset: {{name: {self.name}, root: FOLDER}}`"
            ) from None
        finally:
            socket.setdefaulttimeout(timeout)

    def _read(self) -> Data:
        arrays = []
        with tempfile.TemporaryDirectory() as copy:  # unzipped here, because `root` may be read-only
            (Path(copy) / self.folder).mkdir(parents=True)
            try:
                for name, path in zip(self.files, self._paths(self._root()), strict=True):
                    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
                    (Path(copy) / self.folder / name).write_bytes(content)
                for train in (True, False):
                    split = self._open(Path(copy), train)
                    arrays += [np.asarray(split.data).reshape(-1, *self.shape), np.asarray(split.targets, np.int64)]
            except (OSError, EOFError, RuntimeError, AssertionError, KeyError, ValueError, zlib.error) as error:
                raise InputError(
                    f"the files in {self._root() / self.folder} are not {self.name}'s, or are damaged ({error}); "
                    "delete them to download them again"
                ) from None
        return Data(arrays[0], arrays[1], arrays[2], arrays[3], self.classes)


class Cifar10(Downloaded):
    """CIFAR-10 (Krizhevsky, 2009): 50,000 colour images of 32x32 in 10 classes."""

    name = "cifar10"
    torchvision_name = "CIFAR10"
    folder = "cifar-10-batches-py"
    files: ClassVar[tuple[str, ...]] = (*(f"data_batch_{n}" for n in range(1, 6)), "test_batch", "batches.meta")
    shape = (32, 32, 3)
    classes = 10
    train_size = 50_000


class Cifar100(Cifar10):
    """CIFAR-100 (Krizhevsky, 2009): 50,000 colour images of 32x32 in 100 classes."""

    name = "cifar100"
    torchvision_name = "CIFAR100"
    folder = "cifar-100-python"
    files = ("train", "test", "meta")
    classes = 100


class Mnist(Downloaded):
    """MNIST (LeCun et al., 1998): 60,000 grey images of 28x28 in 10 classes."""

    name = "mnist"
    torchvision_name = "MNIST"
    folder = "MNIST/raw"
    files = tuple(f"{split}-{part}-ubyte" for split in ("train", "t10k") for part in ("images-idx3", "labels-idx1"))
    shape = (28, 28, 1)
    classes = 10
    train_size = 60_000


class FashionMnist(Mnist):
    """Fashion-MNIST (Xiao et al., 2017): 60,000 grey images of 28x28 in 10 classes."""

    name = "fashion_mnist"
    torchvision_name = "FashionMNIST"
    folder = "FashionMNIST/raw"
