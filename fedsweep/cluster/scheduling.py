"""Ray Tune spans the grid: it places each trial, reuses its actors, and brings its reports to the ledger."""

import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray import tune
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.search import Searcher

from fedsweep.cluster import nodes
from fedsweep.cluster.actors import Driver
from fedsweep.cluster.forgetful import Forgetful
from fedsweep.cluster.parcel import Parcel
from fedsweep.cluster.session import connected, environment
from fedsweep.cluster.shape import Shape, choose_shape, describe, trials_at_once
from fedsweep.launcher.ledger import Ledger

_WATCH_SECONDS = 2.0
_WAIT_NOTE_SECONDS = 30.0
_ASK_AHEAD = 16  # trials that wait for nodes, which is what makes an autoscaler add them


def run_on_ray(ledger: Ledger, address: str | None) -> None:
    resources = ledger.plan.resources
    with connected(address) as private, _quiet_tune():
        ledger.interrupts.listen()
        needed = ledger.plan.data if ledger.waves else {str(trial.facts.fingerprint) for trial in ledger.queue}
        datasets = {fingerprint: ray.put(ledger.plan.data[fingerprint]) for fingerprint in needed}
        can_grow = not private and (nodes.has_autoscaler() if resources.autoscaling is None else resources.autoscaling)
        while ledger.has_work():  # again only if the cluster has shrunk below what a trial holds
            gpu_memory = nodes.gpu_memory() if resources.gpu_fraction is None else None
            shape = choose_shape(ledger.queue, resources, nodes.live_nodes(), gpu_memory, can_grow)
            _Dispatch(ledger, shape, can_grow).run(datasets)
            for trial_id in list(ledger.running):
                ledger.requeue(trial_id)


@contextmanager
def _quiet_tune() -> Iterator[None]:
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with environment(
            RAY_AIR_NEW_OUTPUT="0",
            TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
            TUNE_DISABLE_SIGINT_HANDLER="1",
            TUNE_GLOBAL_CHECKPOINT_S="1000000000",  # the store is the checkpoint
            TUNE_FORCE_TRIAL_CLEANUP_S="1",
            TUNE_PRINT_ALL_TRIAL_ERRORS="0",
        ):
            yield
    finally:
        logger.setLevel(level)


class _Leave(Exception):
    """Ends Tune's loop. Tune stops its actors on any `Exception`, and skips the summary that nobody reads."""


class _Dispatch(TrialProgressCallback):
    """One run of Tune, with trials of one shape. It takes the place of Tune's own progress, which keeps every trial."""

    def __init__(self, ledger: Ledger, shape: Shape, can_grow: bool) -> None:
        self.ledger, self.shape, self.can_grow = ledger, shape, can_grow
        self.largest = [max(ledger.queue, key=lambda trial: trial.spec.clients_per_round * trial.weights)]
        self.jobs: dict[str, str] = {}  # from Tune's trial id to ours
        self.interrupted = False
        self.watched_at = self.busy_at = time.monotonic()
        self.nodes = nodes.live_nodes()
        self.scheduler = Forgetful(keep=self.slots if ledger.waves else 0)

    @property
    def slots(self) -> int:
        return trials_at_once(self.largest, self.shape, self.nodes)

    def run(self, datasets: dict[str, Any]) -> None:
        shape = self.shape
        self.ledger.display.note(f"{describe(self.nodes)}; a trial has a driver actor and {shape}")
        bundles: list[dict[str, float]] = [{}] + [{"CPU": shape.cpus, "GPU": shape.gpus}] * shape.actors
        driver = tune.with_parameters(Driver, datasets=datasets, resources=self.ledger.plan.resources)
        driver.__qualname__ = "Driver"  # as `ps` and Ray's dashboard show it
        pending = str(2 * self.slots + _ASK_AHEAD)
        with (
            tempfile.TemporaryDirectory() as scratch,
            environment(TUNE_MAX_PENDING_TRIALS_PG=pending),
            suppress(_Leave),
        ):
            tune.run(
                driver,
                resources_per_trial=tune.PlacementGroupFactory(bundles),
                search_alg=_Queue(self),
                scheduler=self.scheduler,
                callbacks=[self],
                num_samples=-1,
                reuse_actors=True,
                storage_path=scratch,
                trial_dirname_creator=lambda _: "trial",
                verbose=0,
            )
        if self.interrupted:
            raise KeyboardInterrupt

    def suggest(self, tune_id: str) -> dict[str, Any] | None:
        """Tune hands a finished trial's actors on only if another trial is waiting, so keep one waiting for each."""
        room = self.shape.room(self.nodes) // self.shape.actors
        limit = self.slots * (2 if self.slots == room else 1) + _ASK_AHEAD * self.can_grow
        if not self.ledger.queue or len(self.jobs) >= limit:
            return None
        job = self.ledger.take()
        self.jobs[tune_id] = job.trial.id
        return {"job": Parcel(job.trial.id, job)}

    def on_trial_start(self, trial: Any, **_: Any) -> None:
        self.ledger.started(self.jobs[trial.trial_id])

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        progress = result.pop("progress")  # popped, or Tune would keep it
        self.ledger.receive(progress)
        if progress.status != "running":
            del self.jobs[trial.trial_id]

    def on_trial_complete(self, **_: Any) -> None:
        """Its last result said so."""

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        """A driver reports bugs as results, so this is a lost process or node."""
        if trial.trial_id in self.jobs:
            self.ledger.lost(self.jobs.pop(trial.trial_id), trial.get_error() or "the driver actor ended")

    def on_step_end(self, **_: Any) -> None:
        self.scheduler.forget_ended()
        try:
            self.ledger.tick()
        except KeyboardInterrupt:
            self.interrupted = True
            self.ledger.display.note("stopping")
        if self.interrupted or not self.ledger.has_work() or not self._still_fits():
            raise _Leave

    def _still_fits(self) -> bool:
        now = time.monotonic()
        if now - self.watched_at < _WATCH_SECONDS:
            return True
        self.watched_at, self.nodes = now, nodes.live_nodes()
        fits = self.shape.room(self.nodes) >= self.shape.actors
        if self.ledger.tally.running:
            self.busy_at = now
        elif now - self.busy_at > _WAIT_NOTE_SECONDS:
            self.busy_at = now
            what = "actors to start, or for other jobs to make room" if fits else f"room for {self.shape}"
            self.ledger.display.note(f"waiting for {what}; the cluster has {describe(self.nodes)}")
        return self.can_grow or fits


class _Queue(Searcher):
    """Tune's own grid search takes quadratic time to start, and cannot take a lost trial back."""

    def __init__(self, dispatch: _Dispatch) -> None:
        super().__init__()
        self.dispatch = dispatch

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        return self.dispatch.suggest(trial_id)

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """The ledger has it already."""

    def save(self, checkpoint_path: str) -> None:
        """The store is the checkpoint."""
