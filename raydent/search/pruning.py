"""Decide which trials to stop early, by asynchronous successive halving (ASHA)."""

import optuna

_SURVIVE_ONE_IN = 4


class Pruner:
    """Compares trials after `first_epoch` epochs, and after 4, 16, ... times as many.

    A trial is behind unless it is in the best quarter of those that have come so far, or is the best of them.

    >>> pruner = Pruner(first_epoch=2)
    >>> pruner.is_behind(0, epoch=2, value=1.0), pruner.is_behind(1, epoch=2, value=3.0)
    (False, True)
    """

    def __init__(self, *, first_epoch: int) -> None:
        pruner = optuna.pruners.SuccessiveHalvingPruner(first_epoch, reduction_factor=_SURVIVE_ONE_IN)
        self._study = optuna.create_study(direction="minimize", pruner=pruner)
        self._trials: dict[int, optuna.Trial] = {}
        self._reported: set[tuple[int, int]] = set()

    def is_behind(self, number: int, *, epoch: int, value: float) -> bool:
        """Record the objective of trial `number` after an epoch, and return whether the trial should stop."""
        if (number, epoch) in self._reported:  # a restarted trial reports its earlier epochs again
            return False
        self._reported.add((number, epoch))
        if number not in self._trials:
            self._trials[number] = self._study.ask()
        self._trials[number].report(value, epoch)
        return self._trials[number].should_prune()
