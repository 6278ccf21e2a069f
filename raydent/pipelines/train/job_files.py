"""Make one checked job from a job file, its preset and the command line's overrides."""

import difflib
import pkgutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from raydent.archive import storage
from raydent.errors import UsageError
from raydent.pipelines.train import yaml_text
from raydent.pipelines.train.merging import merged
from raydent.stages.registry import stage_of_network
from raydent.training.job import Job
from raydent.training.protocol import Learner

_TEXT_KEYS = ("dataset", "output", "start_from", "notes")
_Model = TypeVar("_Model", bound=BaseModel)


def learner_type(network: object) -> type[Learner]:
    learner: type[Learner] = pkgutil.resolve_name(stage_of_network(network).learners[str(network)])
    return learner


def parse_overrides(pairs: Sequence[str]) -> dict[str, Any]:
    """Parse `key=value` pairs. The values are YAML, but paths and notes stay text.

    >>> parse_overrides(["model.widths=[8, 8]", "output=007", "dataset=[007, 008]"])
    {'model.widths': [8, 8], 'output': '007', 'dataset': ['007', '008']}
    """
    overrides: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"An override must look like key=value; got {pair!r}")
        if key == "dataset" and value.startswith("["):
            overrides |= yaml_text.parse(f"dataset: {value}", "The list of datasets", text_keys=_TEXT_KEYS)
        elif key in _TEXT_KEYS:
            overrides[key] = value
        else:
            overrides[key] = yaml_text.parse(value, f"The value of {key}")
    return overrides


def load_job(url: str, overrides: Mapping[str, Any]) -> Job:
    """Read and check a training job. The overrides win over the file, and the file over its preset."""
    settings = merged(read_settings(url), overrides)
    if "search" in settings:
        raise UsageError(f"{url} has a search section; run it with `raydent tune`")
    return checked(settings, url)


def read_settings(url: str) -> dict[str, Any]:
    """Return a job file's own settings, nested and not yet checked."""
    if not storage.is_file(url):
        raise UsageError(f"The job file {url} does not exist")
    settings = yaml_text.parse(storage.read_bytes(url), url, text_keys=_TEXT_KEYS)
    if not isinstance(settings, dict):
        raise UsageError(f"{url} must hold `key: value` lines")
    return merged({}, settings)


def checked(settings: Mapping[str, Any], source: str) -> Job:
    """Merge `settings` into their preset, and return the checked job. `source` names them in an error."""
    learner = learner_type(settings.get("network"))
    preset = settings.get("preset", "compact")
    if not isinstance(preset, str) or preset not in learner.presets:
        raise UsageError(f"preset must be one of {', '.join(learner.presets)}; got {preset!r}")
    return validated(learner.job_type, merged(learner.presets[preset](), settings), source)


def changed(job: Job, changes: Mapping[str, Any], source: str) -> Job:
    """Return a copy of `job` with `changes`, checked again. `source` names them in an error."""
    return validated(type(job), merged(job.model_dump(), changes), source)


def validated(kind: type[_Model], settings: Mapping[str, Any], source: str, *, within: str = "") -> _Model:
    """Build a pydantic model, or raise `UsageError` with each fault. `within` goes before the keys that it names."""
    try:
        return kind(**settings)
    except ValidationError as error:
        faults = "; ".join(_explain(fault, kind, within) for fault in error.errors())
        raise UsageError(f"{source}: {faults}") from None


def unknown_key(key: str, known: Iterable[str]) -> str:
    """Describe a key that is not among the `known` ones.

    >>> unknown_key("epoch", ["epochs", "seed"])
    'unknown key epoch (did you mean epochs?)'
    """
    if similar := difflib.get_close_matches(key, known, n=1):
        return f"unknown key {key} (did you mean {similar[0]}?)"
    return f"unknown key {key}"


def _explain(fault: Mapping[str, Any], kind: type[BaseModel], within: str) -> str:
    key = within + ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return unknown_key(key, [within + name for name in _dotted_keys(kind)])
    cause = str(fault["msg"]).removeprefix("Value error, ")
    if not fault["loc"]:  # a rule about several keys, whose message names them
        return cause
    return f"{key}: {cause} (got {fault['input']!r})"


def _dotted_keys(kind: type[BaseModel]) -> Iterator[str]:
    for name, field in kind.model_fields.items():
        yield name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from (f"{name}.{key}" for key in _dotted_keys(field.annotation))
