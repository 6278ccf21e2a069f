"""The `search` section of a job file, and the points that it spans."""

import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from raydent.errors import UsageError
from raydent.training.section import Section

MAX_TRIALS = 10_000

Point = dict[str, Any]
"""A value for each searched key."""


class Range(Section):
    """The values from `low` to `high`, both included. With `log` they are drawn evenly in their logarithm."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be under high, and above 0 with log")
        return self


class Search(Section):
    """The `search` section of a job. `docs/tuning.md` explains each key."""

    space: dict[str, list[Any] | Range]
    method: Literal["grid", "tpe"] = "grid"
    up_to_scale: bool = False
    """Only the ratios of the searched values matter, so of points that differ by a common factor one is tried."""
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    minutes: PositiveFloat | None = None
    """Start no new setting after this long."""
    pruning: bool = False
    seeds: PositiveInt = 3
    finalists: PositiveInt = 2
    """How many of the best settings are repeated over the seeds, beside the paper's."""
    at_once: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        if empty := [key for key, values in self.space.items() if values == []]:
            raise ValueError(f"the search space is empty: {empty[0]} has no values")
        if self.method == "tpe" and not (self.trials or self.minutes):
            raise ValueError("tpe needs a budget: set search.trials or search.minutes")
        if self.method == "grid" and any(isinstance(values, Range) for values in self.space.values()):
            raise ValueError(
                "a grid needs a list of values for each key; for a range, set search.method to tpe"
            )
        return self


@dataclass(frozen=True)
class Space:
    """The points that a search spans. `paper` is the point with the `paper` preset's values.

    >>> space = Space(Search(space={"a": [1, 2], "b": [1, 2]}, up_to_scale=True), paper={"a": 2, "b": 2})
    >>> space.grid()
    [{'a': 2, 'b': 2}, {'a': 1, 'b': 2}, {'a': 2, 'b': 1}]
    """

    search: Search
    paper: Point
    integer_keys: frozenset[str] = frozenset()
    """The searched keys whose values are integers."""

    def identity(self, point: Point) -> str:
        """Return a text that is equal for two points that would train alike."""
        values = [point[key] for key in self.paper]
        if self.search.up_to_scale:
            return _as_json([f"{value / (max(values) or 1):.9g}" for value in values])
        return _as_json(values)

    def is_paper(self, point: Point) -> bool:
        """Return whether a point would train as the paper's does."""
        return self.identity(point) == self.identity(self.paper)

    def grid(self) -> list[Point]:
        """Return every distinct point of the lists, with the paper's first."""
        lists = self._lists()
        if (count := math.prod(map(len, lists))) > MAX_TRIALS:
            raise UsageError(
                f"The grid has {count:,} points; the limit is {MAX_TRIALS:,}. Use search.method=tpe"
            )
        points = {self.identity(self.paper): self.paper}
        for values in itertools.product(*lists):
            point = dict(zip(self.paper, values, strict=True))
            points.setdefault(self.identity(point), point)
        return list(points.values())

    def each_value(self) -> list[Point]:
        """Return a few points that together hold every listed value, and both ends of every range."""
        lists = self._lists()
        return [
            {key: values[min(index, len(values) - 1)] for key, values in zip(self.paper, lists, strict=True)}
            for index in range(max(map(len, lists)))
        ]

    def distributions(self, including: list[Point]) -> dict[str, BaseDistribution]:
        """Return Optuna's form of the space, widened to hold the paper's point and those in `including`."""
        found: dict[str, BaseDistribution] = {}
        for key, values in zip(self.paper, self._values(), strict=True):
            others = [point[key] for point in (self.paper, *including)]
            if isinstance(values, list):
                found[key] = CategoricalDistribution(list(dict.fromkeys(map(as_param, [*values, *others]))))
            else:
                low = min(values.low, *others)
                high = max(values.high, *others)
                kind = IntDistribution if key in self.integer_keys else FloatDistribution
                found[key] = kind(low, high, log=values.log and low > 0)  # type: ignore[arg-type]
        return found

    def suggested(self, trial: Any) -> Point:
        """Draw a point from an Optuna trial. Ranges keep their own ends, wherever the paper's value lies."""
        point = {}
        for key, values in zip(self.paper, self._values(), strict=True):
            if isinstance(values, list):
                choices = {as_param(value): value for value in (*values, self.paper[key])}
                point[key] = choices[trial.suggest_categorical(key, list(choices))]
            else:
                suggest = trial.suggest_int if key in self.integer_keys else trial.suggest_float
                point[key] = suggest(key, values.low, values.high, log=values.log)
        return point

    def holds(self, point: Point) -> bool:
        """Return whether a point is in this space. An earlier run may have searched other values."""
        return self.distributions([point]) == self.distributions([])

    def _lists(self) -> list[list[Any]]:
        return [each if isinstance(each, list) else [each.low, each.high] for each in self._values()]

    def _values(self) -> list[list[Any] | Range]:
        return [self.search.space[key] for key in self.paper]


def _as_json(value: Any) -> str:
    """Return a value as JSON, with its keys sorted."""
    return json.dumps(value, separators=(", ", ": "), sort_keys=True)


def as_param(value: Any) -> Any:
    """Return a value as Optuna can store it: lists and mappings become text.

    >>> as_param([5, 8]), as_param(5)
    ('[5, 8]', 5)
    """
    return _as_json(value) if isinstance(value, list | Mapping) else value


def label(point: Point) -> str:
    """Return a point as one line for people.

    >>> label({"optimiser.learning_rate": 0.00123456, "loss": {"rotation": 1.0}})
    'optimiser.learning_rate=0.001235, loss={rotation: 1}'
    """
    return ", ".join(f"{key}={shown(value)}" for key, value in point.items())


def shown(value: Any) -> str:
    """Return a value as text for people, with floats to four digits."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {shown(item)}" for key, item in value.items()) + "}"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, str):
        return value
    return _as_json(value)
