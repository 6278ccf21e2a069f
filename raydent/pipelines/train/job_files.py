"""A job file, its preset and the command line's overrides, to one checked job."""

import difflib
import pkgutil
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from raydent.archive import storage
from raydent.errors import UsageError
from raydent.training import formats
from raydent.training.job import Job
from raydent.training.protocol import Learner

LEARNERS = {
    "tpnet": "raydent.teeth.training.learner:TPNetLearner",
    "mspenet": "raydent.implants.training.learners:MSPENetLearner",
    "ird": "raydent.implants.training.learners:IRDLearner",
}
_TEXT_KEYS = ("output", "start_from", "notes")
_Model = TypeVar("_Model", bound=BaseModel)


def learner_type(network: object) -> type[Learner]:
    if not isinstance(network, str) or network not in LEARNERS:
        raise UsageError(f"network must be one of {', '.join(LEARNERS)}; got {network!r}")
    learner: type[Learner] = pkgutil.resolve_name(LEARNERS[network])
    return learner


def parse_overrides(pairs: Sequence[str]) -> dict[str, Any]:
    """`a.b=1` and the like. Values are YAML, but a path such as 007 stays text."""
    overrides = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"An override must look like key=value; got {pair!r}")
        is_text = key in _TEXT_KEYS or (key == "dataset" and not value.startswith("["))
        overrides[key] = value if is_text else _yaml(value.encode(), pair)
    return overrides


def load_job(url: str, overrides: Mapping[str, Any]) -> Job:
    settings = read_settings(url, overrides)
    if "search" in settings:
        raise UsageError(f"{url} has a search section; run it with `raydent tune`")
    return checked(settings, url)


def read_settings(url: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    if not storage.is_file(url):
        raise UsageError(f"The job file {url} does not exist")
    settings = _yaml(storage.read_bytes(url), url)
    if not isinstance(settings, dict):
        raise UsageError(f"{url} must hold `key: value` lines")
    return laid_over(laid_over({}, settings), overrides)


def checked(settings: Mapping[str, Any], source: str) -> Job:
    """The job that `settings` make of their preset. `source` names them in an error."""
    learner = learner_type(settings.get("network"))
    preset = settings.get("preset", "compact")
    if not isinstance(preset, str) or preset not in learner.presets:
        raise UsageError(f"preset must be one of {', '.join(learner.presets)}; got {preset!r}")
    return validated(learner.job_type, laid_over(learner.presets[preset](), settings), source)


def validated(kind: type[_Model], settings: Mapping[str, Any], source: str, *, within: str = "") -> _Model:
    try:
        return kind(**settings)
    except ValidationError as error:
        raise UsageError(
            f"{source}: {'; '.join(_explain(each, kind, within) for each in error.errors())}"
        ) from None


def unknown_key(key: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(key, known, n=1)
    return f"unknown key {key}" + (f" (did you mean {close[0]}?)" if close else "")


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
        )
    return flat


def laid_over(base: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Set each of `changes`, nested or dotted, in `base`, and keep what they leave out."""
    for dotted, value in flattened(formats.with_current_keys(changes)).items():
        *sections, key = dotted.split(".")
        place = base
        for section in sections:
            if not isinstance(place.get(section), dict):
                place[section] = {}
            place = place[section]
        place[key] = value
    return base


class _Loader(yaml.SafeLoader):
    """PyYAML lets the last of two equal keys win in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        if repeated := sorted({key for key in keys if keys.count(key) > 1}):
            raise yaml.MarkedYAMLError(
                problem=f"{', '.join(repeated)} is set twice", problem_mark=node.start_mark
            )
        return super().construct_mapping(node, deep)


def _yaml(content: bytes, name: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.YAMLError as error:
        cause = re.sub(r'\s*in "<byte string>"', "", str(error))
        raise UsageError(f"{name} is not valid YAML: {cause}") from None


def _explain(fault: Mapping[str, Any], kind: type[BaseModel], within: str) -> str:
    key = within + ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return unknown_key(key, [within + name for name in _keys(kind)])
    cause = str(fault["msg"]).removeprefix("Value error, ")
    return f"{key}: {cause} (got {fault['input']!r})" if fault["loc"] else cause


def _keys(kind: type[BaseModel]) -> Iterator[str]:
    for name, field in kind.model_fields.items():
        yield name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from (f"{name}.{key}" for key in _keys(field.annotation))
