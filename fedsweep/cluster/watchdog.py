"""Clears up after a local Ray whose launcher was killed. Run as a script, with a pipe from the launcher as its input.

Ray's own processes die with the launcher, but the two agents that the raylet starts outlive it, and so do its files.
"""

import contextlib
import select
import shutil
import signal
import sys

import psutil


def main(raylet_pid: int, folder: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler signals the whole job; the launcher then ends this
    raylet, started = psutil.Process(raylet_pid), set[psutil.Process]()
    while not select.select([sys.stdin], [], [], 1 if len(started) > 1 else 0.1)[0]:
        with contextlib.suppress(psutil.Error):
            started = set(raylet.children(recursive=True)) or started
    for process in [raylet, *started]:
        with contextlib.suppress(psutil.Error):
            process.kill()  # psutil refuses if the id has passed to another process
    psutil.wait_procs(started, timeout=0.2)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
