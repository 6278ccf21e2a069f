"""Choose a search's next trial: first those that a kill cut short, then new settings, then repeats of the best."""

from collections import deque
from collections.abc import Callable

from raydent.search.ledger import Ledger, Trial
from raydent.search.space import Point, Space

# If the sampler offers nothing new this many times in a row, the space is taken to be exhausted.
_SAMPLING_ATTEMPTS = 100


class Schedule:
    """Each setting is first tried with `seed`. Repeats use the seeds after it.

    `clock_s` is always the seconds that the search has run, over all its runs.
    """

    def __init__(self, space: Space, ledger: Ledger, *, seed: int) -> None:
        self.space = space
        self.ledger = ledger
        self.seed = seed
        self._cut_short = deque(self._running())
        self._tried = {(space.identity(trial.point), trial.seed) for trial in ledger}
        listed = space.grid() if space.search.method == "grid" else [space.paper]
        self._listed = deque(point for point in listed if self._is_new(point, seed))
        self._can_sample = space.search.method == "tpe"

    def is_finished(self, clock_s: float) -> bool:
        """Return whether no trial is running, and none is left to start."""
        return not (self._running() or self._may_explore(clock_s) or self._repeats())

    def next(self, clock_s: float, sample: Callable[[], Point]) -> Trial | None:
        """Return the trial to start now, already in the ledger, or None. `sample` draws a point from the sampler."""
        if self._cut_short:
            return self._cut_short.popleft()
        if self._may_explore(clock_s) and (point := self._new_point(sample)):
            return self._start(point, self.seed)
        # The finalists are known only once every first trial has ended.
        if any(trial.seed == self.seed for trial in self._running()):
            return None
        if repeats := self._repeats():
            return self._start(*repeats[0])
        return None

    def may_prune(self, trial: Trial) -> bool:
        """Return whether a trial may be stopped early. The verdict needs all of the paper's, and of every repeat."""
        return self.space.search.pruning and trial.seed == self.seed and not self.space.is_paper(trial.point)

    def _new_point(self, sample: Callable[[], Point]) -> Point | None:
        if self._listed:
            return self._listed.popleft()
        for _ in range(_SAMPLING_ATTEMPTS):
            point = sample()
            if self._is_new(point, self.seed):
                return point
        self._can_sample = False
        return None

    def _may_explore(self, clock_s: float) -> bool:
        """Return whether a new setting may start. The first always may, whatever the budget."""
        if not self._listed and not self._can_sample:
            return False
        settings_tried = sum(trial.seed == self.seed for trial in self.ledger)
        if settings_tried == 0:
            return True
        search = self.space.search
        if search.trials and settings_tried >= search.trials:
            return False
        return search.minutes is None or clock_s <= 60 * search.minutes

    def _repeats(self) -> list[tuple[Point, int]]:
        """Return the points and seeds of the repeats that have not started."""
        search = self.space.search
        done = [trial for trial in self.ledger if trial.seed == self.seed and trial.status == "done"]
        paper = [trial for trial in done if self.space.is_paper(trial.point)]
        others = sorted((trial for trial in done if trial not in paper), key=lambda trial: trial.value or 0)
        return [
            (trial.point, seed)
            for seed in range(self.seed + 1, self.seed + search.seeds)
            for trial in paper + others[: search.finalists]
            if self._is_new(trial.point, seed)
        ]

    def _running(self) -> list[Trial]:
        return [trial for trial in self.ledger if trial.status == "running"]

    def _is_new(self, point: Point, seed: int) -> bool:
        return (self.space.identity(point), seed) not in self._tried

    def _start(self, point: Point, seed: int) -> Trial:
        self._tried.add((self.space.identity(point), seed))
        return self.ledger.add(point, seed)
