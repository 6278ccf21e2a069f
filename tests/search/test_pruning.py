import numpy as np
import pytest

from raydent.search.pruning import Pruner


def test_trials_are_compared_only_at_the_first_epoch_times_a_power_of_four():
    pruner = Pruner(first_epoch=3)
    epochs = range(3, 52, 3)
    assert not any(pruner.is_behind(0, epoch=epoch, value=1) for epoch in epochs)
    assert [epoch for epoch in epochs if pruner.is_behind(1, epoch=epoch, value=2)] == [3, 12, 48]


def test_about_the_best_quarter_go_on():
    pruner = Pruner(first_epoch=1)
    values = np.random.default_rng(0).random(400)
    kept = [
        value for number, value in enumerate(values) if not pruner.is_behind(number, epoch=1, value=value)
    ]
    assert len(kept) == pytest.approx(100, abs=25)
    assert values.min() in kept and np.median(kept) < 0.2


@pytest.mark.filterwarnings("error")
def test_an_epoch_that_is_reported_again_counts_once():
    pruner = Pruner(first_epoch=1)
    for _ in range(10):
        assert not pruner.is_behind(0, epoch=1, value=5)
    assert not pruner.is_behind(1, epoch=1, value=1)
    assert pruner.is_behind(2, epoch=1, value=2)  # with ten fives recorded, it would be in the best quarter
