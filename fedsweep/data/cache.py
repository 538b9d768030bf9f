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

_ARRAYS = ("train_x", "train_y", "test_x", "test_y", "owners")
_OTHERS = ("classes", "scale", "offset", "class_names", "scaling")
_DECODER_VERSION = 3  # raise it when a loader reads the same files differently


def cached(recipe: str, files: Iterable[Path], decode: Callable[[], Data]) -> Data:
    """What `decode` makes of `files`. `recipe` holds whatever else the result depends on."""
    digest = hashlib.sha256(f"{_DECODER_VERSION} {recipe}".encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    entry = cache_folder() / "decoded" / digest.hexdigest()[:32]
    with contextlib.suppress(OSError, ValueError, EOFError):
        fields: dict[str, Any] = json.loads((entry / "fields.json").read_text())
        arrays: dict[str, Any] = {
            name: np.asarray(np.load(entry / f"{name}.npy", mmap_mode="r")) for name in fields.pop("arrays")
        }
        return Data(**fields, **arrays)
    data = decode()
    with contextlib.suppress(OSError):  # a cache that is read-only or full costs only time
        entry.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry) as draft:
            fields = {name: getattr(data, name) for name in _OTHERS}
            fields["arrays"] = [name for name in _ARRAYS if getattr(data, name) is not None]
            for name in fields["arrays"]:
                np.save(Path(draft, f"{name}.npy"), getattr(data, name))
            Path(draft, "fields.json").write_text(json.dumps(fields))
            for path in Path(draft).iterdir():
                path.replace(entry / path.name)
    return data
