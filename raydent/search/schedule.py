"""What a search tries next: the trials that a kill cut short, new settings, and then the best few again."""

from collections import deque
from collections.abc import Callable

from raydent.search.ledger import Ledger, Trial
from raydent.search.space import Point, Space

# A sampler that offers nothing new this many times running has seen all there is.
_ATTEMPTS = 100


class Schedule:
    def __init__(self, space: Space, ledger: Ledger, *, seed: int) -> None:
        self.space, self.ledger, self.seed = space, ledger, seed
        self._cut_short = deque(trial for trial in ledger if trial.status == "running")
        self._tried = {(space.identity(trial.point), trial.seed) for trial in ledger}
        listed = space.grid() if space.search.method == "grid" else [space.paper]
        self._listed = deque(point for point in listed if self._is_new(point, seed))
        self._can_sample = space.search.method == "tpe"

    def is_finished(self, clock_s: float) -> bool:
        return not (self._running() or self._may_explore(clock_s) or self._repeats())

    def next(self, clock_s: float, sample: Callable[[], Point]) -> Trial | None:
        """The trial to start now, if there is one."""
        if self._cut_short:
            return self._cut_short.popleft()
        if self._may_explore(clock_s):
            points = [self._listed.popleft()] if self._listed else (sample() for _ in range(_ATTEMPTS))
            if point := next((point for point in points if self._is_new(point, self.seed)), None):
                return self._start(point, self.seed)
            self._can_sample = False
        # The finalists are known only once every first trial has ended.
        if any(trial.seed == self.seed for trial in self._running()):
            return None
        return self._start(*repeats[0]) if (repeats := self._repeats()) else None

    def may_prune(self, trial: Trial) -> bool:
        """The verdict needs the whole of the paper's trial, and of every repeat."""
        is_paper = self.space.identity(trial.point) == self.space.identity(self.space.paper)
        return self.space.search.pruning and trial.seed == self.seed and not is_paper

    def _may_explore(self, clock_s: float) -> bool:
        search, settings = self.space.search, sum(trial.seed == self.seed for trial in self.ledger)
        spent = (search.trials and settings >= search.trials) or (
            search.minutes and clock_s > 60 * search.minutes
        )
        return bool(self._listed or self._can_sample) and not (spent and settings)

    def _repeats(self) -> list[tuple[Point, int]]:
        identity, search = self.space.identity, self.space.search
        done = [trial for trial in self.ledger if trial.seed == self.seed and trial.status == "done"]
        paper = [trial for trial in done if identity(trial.point) == identity(self.space.paper)]
        best = sorted((trial for trial in done if trial not in paper), key=lambda trial: trial.value or 0)
        return [
            (trial.point, seed)
            for seed in range(self.seed + 1, self.seed + search.seeds)
            for trial in paper + best[: search.finalists]
            if self._is_new(trial.point, seed)
        ]

    def _running(self) -> list[Trial]:
        return [trial for trial in self.ledger if trial.status == "running"]

    def _is_new(self, point: Point, seed: int) -> bool:
        return (self.space.identity(point), seed) not in self._tried

    def _start(self, point: Point, seed: int) -> Trial:
        self._tried.add((self.space.identity(point), seed))
        return self.ledger.add(point, seed)
