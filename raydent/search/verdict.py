"""Which setting won, and whether by more than luck."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from scipy import stats

from raydent.search.ledger import Trial
from raydent.search.space import Point, Space, label

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Standing:
    """One setting's finished trials."""

    point: Point
    is_paper: bool
    trials: list[Trial]

    @property
    def values(self) -> list[float]:
        return [trial.value for trial in self.trials if trial.value is not None]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None


@dataclass(frozen=True)
class Verdict:
    standings: list[Standing]
    """The winner first. Repeated settings come before those seen once, whose figure may be luck."""
    noise: float | None
    """The standard deviation between seeds, pooled over the repeated settings."""
    gain: float | None
    """The paper's mean less the winner's."""
    margin: float | None
    """The gain that luck alone gives in one search of twenty, with this many settings tried."""

    @property
    def beats_paper(self) -> bool:
        return self.gain is not None and self.margin is not None and self.gain > self.margin

    def best_and_paper(self, count: int) -> list[Standing]:
        """Return the best `count` standings, and the paper's if it is not among them."""
        return [standing for rank, standing in enumerate(self.standings) if rank < count or standing.is_paper]

    def __str__(self) -> str:
        if not self.standings:
            return "No trial finished."
        winner = self.standings[0]
        if winner.is_paper:
            return f"The paper's setting is the best: {label(winner.point)}."
        best = f"The best setting is {label(winner.point)}."
        if self.gain is None:
            return f"{best} The paper's setting did not finish, so there is nothing to compare it with."
        if self.margin is None:
            return (
                f"{best} It leads the paper's by {self.gain:.3g}, but one seed cannot tell that from noise."
            )
        finding = (
            "beats the paper's setting by more" if self.beats_paper else "leads the paper's setting by less"
        )
        return (
            f"{best} It {finding} than the noise: it gains {self.gain:.3g}, and luck could give "
            f"{self.margin:.3g} (seeds scatter by {self.noise:.2g})."
        )


def judge(trials: Iterable[Trial], space: Space) -> Verdict:
    """A one-sided t-test on the pooled variance, with Bonferroni's correction for every setting that was tried."""
    by_setting: dict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        by_setting[space.identity(trial.point)] += [trial] if trial.status == "done" else []
    standings = sorted(
        (
            Standing(done[0].point, identity == space.identity(space.paper), done)
            for identity, done in by_setting.items()
            if done
        ),
        key=lambda standing: (len(standing.values) < 2, standing.mean, not standing.is_paper),
    )
    freedom = sum(len(standing.values) - 1 for standing in standings)
    squares = sum((value - standing.mean) ** 2 for standing in standings for value in standing.values)
    noise = math.sqrt(squares / freedom) if freedom else None
    paper = next((standing for standing in standings if standing.is_paper), None)
    if paper is None:
        return Verdict(standings, noise, None, None)
    winner, rivals = standings[0], max(len(by_setting) - 1, 1)
    error = None if noise is None else noise * math.sqrt(1 / len(paper.values) + 1 / len(winner.values))
    margin = None if error is None else float(error * stats.t.isf(SIGNIFICANCE / rivals, freedom))
    return Verdict(standings, noise, paper.mean - winner.mean, margin)
