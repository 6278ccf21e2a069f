"""Judge which setting won, and whether by more than luck."""

import math
import statistics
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
        """The objective of each trial."""
        return [trial.value for trial in self.trials if trial.value is not None]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def deviation(self) -> float | None:
        """The standard deviation between seeds, if there are two or more."""
        return statistics.stdev(self.values) if len(self.values) > 1 else None


@dataclass(frozen=True)
class Verdict:
    """The ranking of a search's settings. It prints as one or two sentences."""

    standings: list[Standing]
    """The winner first. Repeated settings come before those seen once, whose figure may be luck."""
    noise: float | None
    """The standard deviation between seeds, pooled over the repeated settings."""
    gain: float | None
    """The paper's mean minus the winner's."""
    margin: float | None
    """The gain that luck alone gives in one search of twenty, with this many settings tried."""

    @property
    def beats_paper(self) -> bool:
        """Whether the winner leads the paper's setting by more than luck would give."""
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
    """Rank the settings, and compare the best with the paper's.

    The test is a one-sided t-test on the pooled variance, with Bonferroni's correction for every setting tried.
    """
    finished: dict[str, list[Trial]] = {}
    for trial in trials:
        of_setting = finished.setdefault(space.identity(trial.point), [])
        if trial.status == "done":
            of_setting.append(trial)
    standings = [
        Standing(done[0].point, space.is_paper(done[0].point), done) for done in finished.values() if done
    ]
    standings.sort(key=lambda standing: (len(standing.values) < 2, standing.mean, not standing.is_paper))

    degrees_of_freedom = sum(len(standing.values) - 1 for standing in standings)
    squares = sum((value - standing.mean) ** 2 for standing in standings for value in standing.values)
    noise = math.sqrt(squares / degrees_of_freedom) if degrees_of_freedom else None
    paper = next((standing for standing in standings if standing.is_paper), None)
    if paper is None:
        return Verdict(standings, noise, gain=None, margin=None)
    winner = standings[0]
    gain = paper.mean - winner.mean
    if noise is None:
        return Verdict(standings, noise, gain, margin=None)
    comparisons = max(len(finished) - 1, 1)
    standard_error = noise * math.sqrt(1 / len(paper.values) + 1 / len(winner.values))
    critical_t = stats.t.isf(SIGNIFICANCE / comparisons, degrees_of_freedom)
    return Verdict(standings, noise, gain, margin=float(standard_error * critical_t))
