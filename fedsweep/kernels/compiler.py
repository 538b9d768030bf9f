"""Compiles kernels once and keeps them on disk."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

Kernel = Callable[..., Any]

# Numba notices an edit only to a kernel's own file, not to the files that it draws on.
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(*shape: int) -> Callable[[Kernel], Kernel]:
    """Compile a function, which may be a closure specialised to `shape`.

    Each specialisation gets a cache file of its own. Under one name, two processes that compile different shapes at
    the same moment can pick the same file, and one shape would then load the other's code.
    """

    def compile_(function: Kernel) -> Kernel:
        function.__qualname__ = "_".join([function.__name__, *map(str, shape), f"{_SOURCES:08x}"])
        return numba.njit(cache=True, nogil=True, error_model="numpy")(function)

    return compile_
