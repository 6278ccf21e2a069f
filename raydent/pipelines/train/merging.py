"""Merge nested or dotted settings, with OmegaConf."""

from collections.abc import Mapping
from typing import Any, cast

from omegaconf import OmegaConf

from raydent.errors import UsageError
from raydent.pipelines.train.yaml_text import MAX_DEPTH
from raydent.training import formats


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the nested settings `base` with `changes`, which may be nested or dotted. A list is replaced whole.

    >>> merged({"loss": {"rotation": 1, "geodesic": 10}}, {"loss.rotation": 5, "notes": "${HOME}"})
    {'loss': {'rotation': 5, 'geodesic': 10}, 'notes': '${HOME}'}
    """
    changes = flattened(formats.with_current_keys(changes))
    # Only the sections that change go through OmegaConf, since a search merges thousands of times.
    changed_sections = {key.partition(".")[0] for key in changes}
    sections = {name: value for name, value in base.items() if name in changed_sections}
    config = OmegaConf.create(_wrapped(sections), flags={"allow_objects": True})
    for key, value in changes.items():
        if key.count(".") >= MAX_DEPTH or not all(key.split(".")) or set(key) & set("[]\\"):
            raise UsageError(
                f"{key[:100]!r} is not a job key. A key is names joined by dots, as in model.points"
            )
        OmegaConf.update(config, key, _Verbatim(value))
    return {**base, **_unwrapped(cast(dict[str, Any], OmegaConf.to_container(config)))}


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under dotted keys.

    >>> flattened({"model": {"widths": [8, 8]}, "epochs": 3})
    {'model.widths': [8, 8], 'epochs': 3}
    """
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


class _Verbatim:
    """A value that OmegaConf must not read. It would take `${...}` for an interpolation, and `???` for no value."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _wrapped(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _wrapped(item) if isinstance(item, Mapping) else _Verbatim(item)
        for key, item in settings.items()
    }


def _unwrapped(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _unwrapped(item) if isinstance(item, Mapping) else item.value for key, item in settings.items()
    }
