"""A Tune scheduler that keeps a long sweep's cost flat. It reaches into the controller of this release of Ray."""

from typing import Any

from ray.tune.schedulers import FIFOScheduler


class Forgetful(FIFOScheduler):
    """Tune keeps every ended trial and walks through them all at each step. This drops them."""

    def __init__(self, keep: int) -> None:
        """Up to `keep` drivers stay when no trial is waiting, as between the waves of a search."""
        super().__init__()
        self.keep = keep
        self.controller: Any = None

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        if self.controller is None:
            self.controller = tune_controller._tune_controller
            self.controller._actor_cache.increase_max(trial.placement_group_factory, self.keep)

    def forget_ended(self) -> None:
        controller = self.controller
        if controller is None:
            return
        manager = controller._actor_manager  # it keeps the tasks of actors that a reused one made needless
        for actor in manager._pending_actors_to_enqueued_actor_tasks.keys() - manager._pending_actors_to_attrs.keys():
            del manager._pending_actors_to_enqueued_actor_tasks[actor]
        for ended in controller._stopped_trials, controller._failed_trials:
            for trial in [trial for trial in ended if trial not in controller._trial_to_actor]:
                ended.remove(trial)
                trial.config.clear()
                controller._trials.remove(trial)
                controller._trials_to_cache.discard(trial)
                controller._trial_metadata.pop(trial.trial_id, None)

    def save(self, checkpoint_path: str) -> None:
        """The store is the checkpoint."""
