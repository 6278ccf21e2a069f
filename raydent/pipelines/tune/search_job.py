"""Read a job file with a `search` section, and check all of it before anything runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from raydent.errors import UsageError
from raydent.pipelines.train import job_files
from raydent.pipelines.train.merging import flattened, merged
from raydent.search.space import Point, Range, Search, Space, label
from raydent.training import formats
from raydent.training.job import LOCAL_KEYS, Job

_FIXED_KEYS = {*LOCAL_KEYS, "network", "preset", "folds", "seed", "notes"}


@dataclass(frozen=True)
class SearchJob:
    """The job that all trials share, and the space of settings that they differ in."""

    base: Job
    space: Space

    def at(self, point: Point, **more: Any) -> Job:
        """Return the job with the point's values, and with any `more` settings."""
        return job_files.changed(self.base, point | more, f"With {label(point)}")


def load_search(url: str, overrides: Mapping[str, Any]) -> SearchJob:
    """Read a search's job file. Raise `UsageError` if a job would refuse any value that it searches."""
    settings = job_files.read_settings(url)
    if "search.space" in overrides and isinstance(settings.get("search"), dict):
        settings["search"].pop("space", None)  # a whole space replaces the file's
    settings = merged(settings, overrides)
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
        if _value(paper, key) is None and key not in flattened(paper):
            raise UsageError(f"{url}: search.space has an {job_files.unknown_key(key, flattened(paper))}")
    search = job_files.validated(Search, section | {"space": space}, url, within="search.")
    job = SearchJob(base, _normalised_space(base, search, paper))

    points = job.space.grid() if search.method == "grid" else [job.space.paper, *job.space.each_value()]
    for point in points:
        job.at(point)
    return job


def _by_dotted_key(space: Mapping[str, Any], url: str, prefix: str = "") -> dict[str, Any]:
    """Return the list or the range of each searched key."""
    found: dict[str, Any] = {}
    for name, values in space.items():
        key = prefix + name
        if isinstance(values, list):
            found[key] = values
        elif not isinstance(values, Mapping):
            raise UsageError(f"{url}: search.space.{key} needs a list, or low and high; got {values!r}")
        elif "low" in values or "high" in values:
            found[key] = job_files.validated(Range, values, url, within=f"search.space.{key}.")
        else:
            found |= _by_dotted_key(values, url, f"{key}.")
    return found


def _normalised_space(base: Job, search: Search, paper: dict[str, Any]) -> Space:
    """Give each listed value the form that a job holds it in, so that 1 and 1.0, or `1e-3` and 0.001, are equal."""
    paper_point = {key: _value(paper, key) for key in search.space}
    space = dict(search.space)
    for key, values in search.space.items():
        known_values = [paper_point[key]]
        if isinstance(values, list):
            normalised = [_normalised(base, key, value) for value in values]
            known_values += normalised
            space[key] = normalised
        needs_numbers = search.up_to_scale or isinstance(values, Range)
        if needs_numbers and any(type(value) not in (int, float) for value in known_values):
            raise UsageError(f"{key} must hold numbers, to take a range or search.up_to_scale")
    integer_keys = frozenset(key for key, value in paper_point.items() if isinstance(value, int))
    return Space(search.model_copy(update={"space": space}), paper_point, integer_keys)


def _normalised(base: Job, key: str, value: Any) -> Any:
    try:
        job = job_files.changed(base, {key: value}, key)
    except UsageError:
        return value  # it may be valid together with the other searched keys; whole points are checked later
    return _value(job.model_dump(mode="json"), key)


def _value(settings: Any, key: str) -> Any:
    """Return the value or the section at a dotted key, or None."""
    for name in key.split("."):
        if not isinstance(settings, dict):
            return None
        settings = settings.get(name)
    return settings
