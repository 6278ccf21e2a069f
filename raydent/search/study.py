"""Convert the ledger's trials to an Optuna study."""

from collections.abc import Iterable

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from raydent.archive import storage
from raydent.search.ledger import Trial
from raydent.search.space import Space, as_param

NAME = "raydent"
_STATES = {"done": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}

optuna.logging.set_verbosity(optuna.logging.ERROR)


def frozen(trial: Trial, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    """Return a trial that has ended in Optuna's form."""
    return optuna.trial.create_trial(
        state=_STATES[trial.status],
        value=trial.value,
        params={key: as_param(value) for key, value in trial.point.items()},
        distributions=distributions,
        intermediate_values=trial.curve,
        user_attrs={"trial": trial.number, "seed": trial.seed, **trial.metrics},
    )


def write_study(url: str, trials: Iterable[Trial], space: Space) -> None:
    """Write the trials that have ended as an Optuna study in SQLite.

    It is written whole each time, since SQLite cannot work on S3, and Tune would store pruned trials as complete.
    """
    ended = [trial for trial in trials if trial.status in _STATES]
    distributions = space.distributions([trial.point for trial in ended])
    with storage.replacing(url) as file:
        database = optuna.storages.RDBStorage(f"sqlite:///{file}")
        study = optuna.create_study(storage=database, study_name=NAME, direction="minimize")
        study.add_trials(frozen(trial, distributions) for trial in ended)
        database.engine.dispose()
