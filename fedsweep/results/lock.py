"""One launch at a time in a results folder."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import psutil

from fedsweep.errors import InputError, StorageError
from fedsweep.results.folder import Folder

_FILE = ".lock"
_LEASE_SECONDS = 60
_SETTLE_SECONDS = 0.5


@contextmanager
def locked(folder: Folder) -> Iterator[None]:
    with _file_lock(folder) if folder.is_local else _lease(folder):
        yield


def is_locked(folder: Folder) -> bool:
    if not folder.is_local:
        return _holder(folder) is not None
    try:
        with filelock.FileLock(folder.path(_FILE), timeout=0):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # a read-only copy
        return False


def _taken(folder: Folder) -> InputError:
    return InputError(f"{folder.location}: another launch is writing here; wait for it to end, or choose another --out")


@contextmanager
def _file_lock(folder: Folder) -> Iterator[None]:
    """The system releases it however the process ends. The short wait outlasts a glance by `is_locked`."""
    with folder.writing(_FILE):
        Path(folder.root).mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(folder.path(_FILE)).acquire(timeout=_SETTLE_SECONDS)
        except filelock.Timeout:
            raise _taken(folder) from None
    with held:
        yield


def _holder(folder: Folder) -> str | None:
    """The owner of a lease that is recent, unless its process is known to be dead."""
    try:
        lease: dict[str, Any] = json.loads(folder.read(_FILE))
    except (FileNotFoundError, ValueError):
        return None
    dead = lease["host"] == socket.gethostname() and not psutil.pid_exists(lease["pid"])
    return None if dead or time.time() - lease["time"] > _LEASE_SECONDS else str(lease["owner"])


@contextmanager
def _lease(folder: Folder) -> Iterator[None]:
    """Object stores have no locks. Of two launches that start together, the one that wrote last goes on."""
    owner, ended = uuid.uuid4().hex, threading.Event()

    def renew() -> None:
        lease = {"owner": owner, "host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
        folder.write(_FILE, json.dumps(lease).encode())

    def keep() -> None:
        while not ended.wait(_LEASE_SECONDS / 6):
            with suppress(StorageError):  # an outage shows in the launch's own writes
                renew()

    if _holder(folder):
        raise _taken(folder)
    renew()
    time.sleep(_SETTLE_SECONDS)
    if _holder(folder) != owner:
        raise _taken(folder)
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        ended.set()
        keeper.join()
        with suppress(StorageError):
            folder.delete(_FILE)
