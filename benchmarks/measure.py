"""Runs `fedsweep` as a user would, and watches its time and memory."""

import contextlib
import json
import subprocess
import sys
import time
from dataclasses import dataclass, field

import psutil

COMMAND = [sys.executable, "-m", "fedsweep"]


@dataclass
class Measured:
    """`memory` has, for each look, the time and the PSS in MB of the command's processes, by title."""

    seconds: float = 0.0
    memory: list = field(default_factory=list)

    @property
    def peak(self):
        return max(sum(sizes.values()) for _, sizes in self.memory)


def fedsweep(*arguments, look_every=None, watch=lambda seconds: None):
    """Looking at memory costs time, so leave `look_every` out of a run whose rounds are timed."""
    began, measured = time.perf_counter(), Measured()
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(look_every or 0.1)
        measured.seconds = time.perf_counter() - began
        watch(measured.seconds)
        if process.returncode is not None:
            break
        if look_every:
            measured.memory.append((measured.seconds, _memory(psutil.Process(process.pid))))
    if process.returncode:
        raise RuntimeError(f"fedsweep {' '.join(map(str, arguments))} ended with status {process.returncode}")
    return measured


def _memory(launcher):
    sizes = {}
    with contextlib.suppress(psutil.Error):
        for process in [launcher, *launcher.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                title = "launcher" if process is launcher else process.name().partition(".")[0]
                sizes[title] = sizes.get(title, 0) + process.memory_full_info().pss / 1e6
    return sizes


def sweep_file(folder, sweep):
    (folder / "sweep.yaml").write_text(json.dumps(sweep))
    return folder / "sweep.yaml"
