"""Progress on standard error: a live bar on a terminal, plain lines elsewhere."""

import sys
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_REDRAW_SECONDS = 0.25
_LINE_SECONDS = 5.0, 60.0  # between plain lines: at least the first; the second if no trial has ended


@dataclass
class Tally:
    trials: int = 0
    finished: int = 0
    rounds_left: int = 0
    running: int = 0
    failed: int = 0
    rounds_run: int = 0
    _first: tuple[float, int] | None = None

    def advance(self, rounds: int) -> None:
        self.rounds_left -= rounds
        self.rounds_run += rounds
        if rounds and not self._first:
            self._first = time.monotonic(), self.rounds_run  # so that start-up stays out of the estimate

    def __str__(self) -> str:
        line = f"{self.finished}/{self.trials} done, {self.running} running, {self.failed} failed"
        if self.running and self._first and self.rounds_run > self._first[1]:
            pace = (time.monotonic() - self._first[0]) / (self.rounds_run - self._first[1])
            line += f", about {timedelta(seconds=round(pace * self.rounds_left))} left"
        return line


class Display:
    def __init__(self, quiet: bool = False) -> None:
        where: dict[str, Any] = {"stderr": True, "force_terminal": sys.stderr.isatty(), "force_jupyter": False}
        self.console = Console(**where, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar: Progress | None = None
        self._shown_at, self._shown_counts = time.monotonic(), (0, 0)

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            columns = BarColumn(), TextColumn("{task.description}")
            self._bar = Progress(
                *columns, console=self.console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._task = self._bar.add_task("starting", total=None)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def note(self, message: str) -> None:
        self.console.print(message)

    def show(self, tally: Tally) -> None:
        waited, counts = time.monotonic() - self._shown_at, (tally.finished + tally.failed, bool(tally.rounds_run))
        if waited < (_REDRAW_SECONDS if self._bar else _LINE_SECONDS[counts == self._shown_counts]):
            return
        self._shown_at, self._shown_counts = time.monotonic(), counts
        if self._bar:
            total = tally.rounds_run + tally.rounds_left
            self._bar.update(self._task, description=str(tally), completed=tally.rounds_run, total=total, refresh=True)
        else:
            self.note(str(tally))
