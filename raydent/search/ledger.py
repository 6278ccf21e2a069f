"""A search's only state: a small JSON file for each trial. All else is made from it, so a kill loses nothing."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from raydent.archive import storage
from raydent.search.space import Point
from raydent.training import formats

Status = Literal["running", "done", "pruned", "failed"]


class Trial(BaseModel):
    """The record of one setting, trained with one seed."""

    number: int
    point: Point
    seed: int
    status: Status = "running"
    message: str = ""
    curve: dict[int, float] = {}
    """The objective after each validated epoch."""
    metrics: dict[str, float | None] = {}
    seconds: float = 0
    clock_s: float = 0
    """How long the search had run when this trial ended."""

    @property
    def value(self) -> float | None:
        """The objective after the last validated epoch. A failed trial has none."""
        if not self.curve or self.status == "failed":
            return None
        return self.curve[max(self.curve)]


class Ledger:
    """The trials of the search in the folder `output`, in the order that they started.

    >>> output = str(getfixture("tmp_path"))
    >>> trial = Ledger(output).add({"epochs": 3}, seed=0)
    >>> list(Ledger(output)) == [trial]
    True
    """

    def __init__(self, output: str) -> None:
        self._folder = storage.join(output, "trials")
        names = [name for name in storage.names_in(self._folder) if name.endswith(".json")]
        self._trials = [Trial(**storage.read_json(storage.join(self._folder, name))) for name in names]
        for trial in self._trials:
            trial.point = formats.upgraded(trial.point)

    def __iter__(self) -> Iterator[Trial]:
        return iter(self._trials)

    @property
    def clock_s(self) -> float:
        """The seconds that the search had run when its last trial ended."""
        return max((trial.clock_s for trial in self), default=0)

    def model(self, trial: Trial) -> str:
        """Return the folder that a trial trains into."""
        return storage.join(self._folder, f"{trial.number:05d}")

    def add(self, point: Point, seed: int) -> Trial:
        """Record and return a new running trial."""
        number = 1 + max((trial.number for trial in self), default=-1)
        trial = Trial(number=number, point=point, seed=seed)
        self._trials.append(trial)
        self.save(trial)
        return trial

    def save(self, trial: Trial) -> None:
        """Write a trial's record."""
        storage.write_json(f"{self.model(trial)}.json", trial.model_dump())
