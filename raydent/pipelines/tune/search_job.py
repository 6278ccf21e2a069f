"""A job file with a `search` section, checked in full before anything runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from raydent.errors import UsageError
from raydent.pipelines.train import job_files
from raydent.search.space import Point, Range, Search, Space, label
from raydent.training import formats
from raydent.training.job import LOCAL_KEYS, Job

_FIXED_KEYS = {*LOCAL_KEYS, "network", "preset", "folds", "seed", "notes"}


@dataclass(frozen=True)
class SearchJob:
    base: Job
    space: Space

    def at(self, point: Point, **more: Any) -> Job:
        return job_files.checked(
            job_files.laid_over(self.base.model_dump(), point | more), f"With {label(point)}"
        )


def load_search(url: str, overrides: Mapping[str, Any]) -> SearchJob:
    settings = job_files.read_settings(url, {})
    if "search.space" in overrides and isinstance(settings.get("search"), dict):
        settings["search"].pop("space", None)  # a whole space replaces the file's
    settings = job_files.laid_over(settings, overrides)
    section = settings.pop("search", None)
    if not isinstance(section, dict) or not isinstance(section.get("space"), dict):
        raise UsageError(f"{url}: the search space is empty; give search.space some keys and their values")
    base = job_files.checked(settings, url)
    if base.folds:
        raise UsageError(f"{url}: a search uses the dataset's own validation patients, so it takes no folds")

    paper = job_files.checked({"network": base.network, "preset": "paper"}, url).model_dump(mode="json")
    space = formats.with_current_keys(_by_dotted_key(section["space"], url))
    for key in space:
        if key in _FIXED_KEYS:
            raise UsageError(f"{url}: {key} cannot be searched; all trials share it")
        if _value(paper, key) is None and key not in job_files.flattened(paper):
            raise UsageError(
                f"{url}: search.space has an {job_files.unknown_key(key, job_files.flattened(paper))}"
            )
    search = job_files.validated(Search, section | {"space": space}, url, within="search.")
    job = SearchJob(base, _settled(base, search, paper))
    for point in job.space.grid() if search.method == "grid" else [job.space.paper, *job.space.each_value()]:
        job.at(point)
    return job


def _by_dotted_key(space: Mapping[str, Any], url: str, prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, values in space.items():
        if isinstance(values, list):
            found[prefix + key] = values
        elif not isinstance(values, Mapping):
            raise UsageError(
                f"{url}: search.space.{prefix}{key} needs a list, or low and high; got {values!r}"
            )
        elif {"low", "high"} & set(values):
            found[prefix + key] = job_files.validated(
                Range, values, url, within=f"search.space.{prefix}{key}."
            )
        else:
            found |= _by_dotted_key(values, url, f"{prefix}{key}.")
    return found


def _settled(base: Job, search: Search, paper: dict[str, Any]) -> Space:
    """With each value as a job would hold it, so that 1 and 1.0, or `1e-3` and 0.001, are one."""

    def settled(key: str, value: Any) -> Any:
        try:
            job = type(base)(**job_files.laid_over(base.model_dump(), {key: value}))
        except ValidationError:
            return value  # it may yet suit the other searched keys, and each whole point is checked
        return _value(job.model_dump(mode="json"), key)

    space = {
        key: [settled(key, value) for value in values] if isinstance(values, list) else values
        for key, values in search.space.items()
    }
    point = {key: _value(paper, key) for key in space}
    for key, value in point.items():
        values = [value, *space[key]] if isinstance(space[key], list) else [value]
        if (search.up_to_scale or isinstance(space[key], Range)) and {type(each) for each in values} - {
            int,
            float,
        }:
            raise UsageError(f"{key} must hold numbers, to take a range or search.up_to_scale")
    whole = frozenset(key for key, value in point.items() if isinstance(value, int))
    return Space(search.model_copy(update={"space": space}), point, whole)


def _value(settings: Any, key: str) -> Any:
    for name in key.split("."):
        settings = settings.get(name) if isinstance(settings, dict) else None
    return settings
