"""Ray Tune's view of a search: `OptunaSearch` and ASHA, kept in step with the ledger."""

import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import optuna
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher
from ray.tune.search.optuna import OptunaSearch

from raydent.archive import storage
from raydent.pipelines.tune.search_job import SearchJob
from raydent.search import study
from raydent.search.ledger import Trial
from raydent.search.schedule import Schedule
from raydent.search.space import Point
from raydent.training.loop import STOP, WORK

_SURVIVE_ONE_IN = 4
_NO_LIMIT = 1 << 20


class LedgerSearch(OptunaSearch):
    """Tune's own restore fails after a kill, so each run is a new one that starts from the ledger."""

    def __init__(
        self, job: SearchJob, schedule: Schedule, *, at_once: int, on_change: Callable[[], None]
    ) -> None:
        self.job, self.schedule, self.ledger = job, schedule, schedule.ledger
        self.at_once, self.on_change = at_once, on_change
        self.started_s = time.monotonic() - self.ledger.clock_s
        self.running: dict[str, tuple[Trial, float]] = {}
        self.asha = ASHAScheduler(
            "epoch", "objective", "min", _NO_LIMIT, job.base.validate_every, _SURVIVE_ONE_IN
        )
        sampler = optuna.samplers.TPESampler(seed=job.base.seed + len(list(self.ledger)))
        memory = optuna.storages.InMemoryStorage()
        self.study = optuna.create_study(storage=memory, study_name=study.NAME)
        super().__init__(job.space.suggested, "objective", "min", None, sampler, study.NAME, memory)
        for trial in self.ledger:
            if trial.status != "running":
                self._learn_from(trial)
                for epoch, value in trial.curve.items():
                    self._is_behind(trial, epoch, value)

    @property
    def clock_s(self) -> float:
        return time.monotonic() - self.started_s

    def suggest(self, trial_id: str) -> Any:
        if len(self.running) >= self.at_once:
            return None
        trial = self.schedule.next(self.clock_s, lambda: self._sample(trial_id))
        if trial is None:
            return Searcher.FINISHED if self.schedule.is_finished(self.clock_s) else None
        self.running[trial_id] = trial, self.clock_s
        self.on_change()
        settings = self.job.base.model_dump() | {"seed": trial.seed}
        return {"settings": settings, "point": trial.point, "output": self.ledger.model(trial)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        trial, _ = self.running[trial_id]
        if "epoch" in result:
            epoch, value = int(result["epoch"]), result["objective"]
            trial.curve[epoch] = value
            if self._is_behind(trial, epoch, value) and self.schedule.may_prune(trial):
                storage.write_bytes(storage.join(self.ledger.model(trial), STOP), b"")
            self.on_change()

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial, since_s = self.running.pop(trial_id)
        result = result or {
            "status": "failed",
            "message": "Its process crashed, or storage failed, three times",
        }
        trial.status, trial.message = result["status"], result.get("message", "")
        trial.metrics = {name[8:]: value for name, value in result.items() if name.startswith("metrics/")}
        trial.seconds, trial.clock_s = self.clock_s - since_s, self.clock_s
        self.ledger.save(trial)
        storage.remove(storage.join(self.ledger.model(trial), WORK))
        self._learn_from(trial)
        self.on_change()

    def save(self, checkpoint_path: str) -> None:
        """Tune saves and pickles its searcher for a restore that is never used."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def _sample(self, trial_id: str) -> Point:
        """The draw is closed at once: its result joins the study as every other trial's does."""
        name = f"{trial_id}-{len(self.study.get_trials(deepcopy=False))}"
        point: Point = super().suggest(name)
        super().on_trial_complete(name, error=True)
        return point

    def _learn_from(self, trial: Trial) -> None:
        space = self.job.space
        if space.search.method == "tpe" and trial.seed == self.schedule.seed and space.holds(trial.point):
            self.study.add_trial(study.frozen(trial, space.distributions([])))

    def _is_behind(self, trial: Trial, epoch: int, value: float) -> bool:
        """ASHA's decision. It is asked here, and not by Tune, so that the trial can stop itself."""
        if trial.seed != self.schedule.seed:
            return False
        entry = SimpleNamespace(trial_id=trial.number)
        self.asha.on_trial_add(None, entry)
        return bool(self.asha.on_trial_result(None, entry, {"epoch": epoch, "objective": value}) == "STOP")
