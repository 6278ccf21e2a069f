"""Give Ray Tune the trials that the schedule chooses, and record their results in the ledger."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import optuna
from ray.tune.search import Searcher
from ray.tune.search.optuna import OptunaSearch

from raydent.archive import storage
from raydent.pipelines.tune.search_job import SearchJob
from raydent.search import study
from raydent.search.ledger import Trial
from raydent.search.pruning import Pruner
from raydent.search.schedule import Schedule
from raydent.search.space import Point
from raydent.training.loop import STOP, WORK

_METRICS_PREFIX = "metrics/"  # Tune flattens the nested results of a trial
_CRASHED: dict[str, Any] = {
    "status": "failed",
    "message": "Its process crashed, or storage failed, three times",
}


class _Running(NamedTuple):
    trial: Trial
    started_s: float


class LedgerSearch(OptunaSearch):
    """An `OptunaSearch` whose only lasting state is the ledger.

    Tune's own restore fails after a kill. So each run is a new one, which first replays the ledger into the sampler
    and the pruner.
    """

    def __init__(
        self, job: SearchJob, schedule: Schedule, *, at_once: int, on_change: Callable[[], None]
    ) -> None:
        self.job = job
        self.schedule = schedule
        self.ledger = schedule.ledger
        self.at_once = at_once
        self.on_change = on_change
        self.started_s = time.monotonic() - self.ledger.clock_s
        self.running: dict[str, _Running] = {}
        self.pruner = Pruner(first_epoch=job.base.validate_every)
        memory = optuna.storages.InMemoryStorage()
        self.study = optuna.create_study(storage=memory, study_name=study.NAME)
        super().__init__(
            job.space.suggested,
            metric="objective",
            mode="min",
            sampler=optuna.samplers.TPESampler(seed=job.base.seed + len(list(self.ledger))),
            study_name=study.NAME,
            storage=memory,
        )
        for trial in self.ledger:
            if trial.status != "running":
                self._tell_sampler(trial)
                for epoch, value in trial.curve.items():
                    self._is_behind(trial, epoch, value)

    @property
    def clock_s(self) -> float:
        """The seconds that the search has run, over all its runs."""
        return time.monotonic() - self.started_s

    def suggest(self, trial_id: str) -> Any:
        """Return the next trial's configuration, None to make Tune wait, or `FINISHED`."""
        if len(self.running) >= self.at_once:
            return None
        trial = self.schedule.next(self.clock_s, lambda: self._sample(trial_id))
        if trial is None:
            return Searcher.FINISHED if self.schedule.is_finished(self.clock_s) else None
        self.running[trial_id] = _Running(trial, self.clock_s)
        self.on_change()
        settings = self.job.base.model_dump() | {"seed": trial.seed}
        return {"settings": settings, "point": trial.point, "output": self.ledger.model(trial)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """Record a validated epoch. If the trial is behind, ask it to stop."""
        if "epoch" not in result:
            return
        trial = self.running[trial_id].trial
        epoch = int(result["epoch"])
        trial.curve[epoch] = result["objective"]
        if self._is_behind(trial, epoch, result["objective"]) and self.schedule.may_prune(trial):
            storage.write_bytes(storage.join(self.ledger.model(trial), STOP), b"")
        self.on_change()

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Save the trial's outcome in the ledger."""
        trial, started_s = self.running.pop(trial_id)
        result = result or _CRASHED
        trial.status = result["status"]
        trial.message = result.get("message", "")
        trial.metrics = {
            name.removeprefix(_METRICS_PREFIX): value
            for name, value in result.items()
            if name.startswith(_METRICS_PREFIX)
        }
        trial.clock_s = self.clock_s
        trial.seconds = trial.clock_s - started_s
        self.ledger.save(trial)
        storage.remove(storage.join(self.ledger.model(trial), WORK))
        self._tell_sampler(trial)
        self.on_change()

    def save(self, checkpoint_path: str) -> None:
        """Save nothing. Tune saves and pickles its searcher only for a restore, which is never used."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def _sample(self, trial_id: str) -> Point:
        """Draw a point. Its Optuna trial is closed at once, since results reach the study by `_tell_sampler`."""
        name = f"{trial_id}-{len(self.study.get_trials(deepcopy=False))}"
        point: Point = super().suggest(name)
        super().on_trial_complete(name, error=True)
        return point

    def _tell_sampler(self, trial: Trial) -> None:
        space = self.job.space
        if space.search.method == "tpe" and trial.seed == self.schedule.seed and space.holds(trial.point):
            self.study.add_trial(study.frozen(trial, space.distributions([])))

    def _is_behind(self, trial: Trial, epoch: int, value: float) -> bool:
        """Ask the pruner. Repeats with other seeds do not compete."""
        if trial.seed != self.schedule.seed:
            return False
        return self.pruner.is_behind(trial.number, epoch=epoch, value=value)
