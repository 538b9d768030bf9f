"""Decoded datasets, kept on disk under a hash of their files' content."""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fedsweep.data.dataset import Data, cache_folder

_ARRAYS = ("train_x", "train_y", "test_x", "test_y")
_NUMBERS = ("classes", "scale", "offset")
_DECODER_VERSION = 1  # raise it when a loader reads the same files differently


def cached(recipe: str, files: Iterable[Path], decode: Callable[[], Data]) -> Data:
    """What `decode` makes of `files`. `recipe` holds whatever else the result depends on."""
    digest = hashlib.sha256(f"{_DECODER_VERSION} {recipe}".encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    entry = cache_folder() / "decoded" / digest.hexdigest()[:32]
    with contextlib.suppress(OSError, ValueError, EOFError):
        arrays: dict[str, Any] = {name: np.asarray(np.load(entry / f"{name}.npy", mmap_mode="r")) for name in _ARRAYS}
        return Data(**arrays, **json.loads((entry / "numbers.json").read_text()))
    data = decode()
    with contextlib.suppress(OSError):  # a cache that is read-only or full costs only time
        entry.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry) as draft:
            for name in _ARRAYS:
                np.save(Path(draft, f"{name}.npy"), getattr(data, name))
            Path(draft, "numbers.json").write_text(json.dumps({name: getattr(data, name) for name in _NUMBERS}))
            for path in Path(draft).iterdir():
                path.replace(entry / path.name)
    return data
