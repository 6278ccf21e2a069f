import numpy as np
import pytest
from scipy import stats

from raydent.search.ledger import Ledger, Trial
from raydent.search.schedule import Schedule
from raydent.search.space import Search, Space
from raydent.search.verdict import judge


def space(count, **settings):
    return Space(Search(space={"width": list(range(count))}, **settings), {"width": 0})


class Memory(Ledger):
    def __init__(self):
        self._trials = []

    def save(self, trial):
        pass


def searched(space, measure, clock_s=0):
    ledger = Memory()
    schedule = Schedule(space, ledger, seed=0)
    while trial := schedule.next(clock_s, None):
        trial.status, trial.curve = "done", {1: measure(trial.point["width"])}
    assert schedule.is_finished(clock_s)
    return list(ledger)


def test_the_margin_is_that_of_scipys_t_test():
    paper, rival = [1.0, 1.2, 1.1], [0.9, 0.7, 0.95]
    trials = [
        Trial(number=0, point={"width": width}, seed=seed, status="done", curve={1: value})
        for width, values in enumerate([paper, rival])
        for seed, value in enumerate(values)
    ]
    verdict = judge(trials, space(2))
    least_gain = stats.ttest_ind(paper, rival, alternative="greater").confidence_interval(0.95).low
    assert verdict.gain - verdict.margin == pytest.approx(least_gain)
    assert verdict.beats_paper and "by more than the noise" in str(verdict)


@pytest.mark.parametrize(("true_gain", "least", "most"), [(0, 0, 0.05), (6, 0.85, 1)])
def test_luck_seldom_passes_for_a_gain_and_a_clear_gain_is_found(true_gain, least, most):
    rng, grid = np.random.default_rng(0), space(19)
    verdicts = [
        judge(searched(grid, lambda width: rng.normal(10 - true_gain * (width == 7))), grid)
        for _ in range(200)
    ]
    assert least <= np.mean([verdict.beats_paper for verdict in verdicts]) <= most


def test_the_best_few_and_the_papers_are_repeated():
    trials = searched(space(6), lambda width: 10 - width)
    assert [(trial.point["width"], trial.seed) for trial in trials[6:]] == [
        (width, seed) for seed in (1, 2) for width in (0, 5, 4)
    ]


def test_a_budget_ends_the_search_but_not_before_the_papers_setting():
    assert len(searched(space(9, trials=4, seeds=1), float)) == 4
    assert [trial.point for trial in searched(space(9, minutes=1, seeds=1), float, clock_s=61)] == [
        {"width": 0}
    ]


def test_one_seed_gives_no_verdict():
    grid = space(3, seeds=1)
    verdict = judge(searched(grid, lambda width: -width), grid)
    assert not verdict.beats_paper and "one seed cannot tell" in str(verdict)
