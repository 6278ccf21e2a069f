"""Read what earlier versions stored: models, datasets, training folders and searches.

Format 2 gives every network the same `optimiser` keys, and adds the fingerprints of scans to datasets and models.
Stored files are upgraded in memory, when they are read.
"""

from collections.abc import Mapping
from typing import Any

from raydent.archive import storage
from raydent.errors import UsageError
from raydent.training.optimisers import Optimiser

VERSION = 2
RENAMED_KEYS = {"optimiser.base": "optimiser.method"}
"""Job keys of earlier versions, which still work, and their present names."""


def read_json(url: str, kind: str) -> dict[str, Any]:
    """Read the JSON file that describes a `kind` of folder. Refuse one that is damaged, or in a newer format."""
    try:
        stored = storage.read_json(url)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{url} is damaged: {error}") from None
    if not isinstance(stored, dict):
        raise UsageError(f"{url} is damaged: it must hold a JSON object")
    # In format 1, the settings of training runs and searches state no version.
    version = stored.setdefault("format_version", 1)
    if version not in range(1, VERSION + 1):
        raise UsageError(
            f"{url} has {kind} format {version}, and this version reads formats up to {VERSION}; "
            "upgrade raydent to read it"
        )
    return stored


def current_key(key: str) -> str:
    """Return the present name of a dotted job key.

    >>> current_key("optimiser.base"), current_key("epochs")
    ('optimiser.method', 'epochs')
    """
    return RENAMED_KEYS.get(key, key)


def with_current_keys(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Give each job key, nested or dotted, its present name. `prefix` is the section that `settings` is in.

    >>> with_current_keys({"optimiser": {"base": "sgd"}})
    {'optimiser': {'method': 'sgd'}}
    """
    renamed: dict[str, Any] = {}
    for key, value in settings.items():
        name = current_key(f"{prefix}{key}").removeprefix(prefix)
        if name in renamed:
            raise UsageError(f"{prefix}{name} is set twice, once under its earlier name")
        if isinstance(value, Mapping):
            value = with_current_keys(value, f"{prefix}{name}.")
        renamed[name] = value
    return renamed


def upgraded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored job, or the settings of a stored trial, as this version would write them.

    >>> upgraded({"optimiser": {"base": "sgd"}})["optimiser"]["lookahead_alpha"]
    0.5
    """
    current = with_current_keys(settings)
    if "optimiser" in current:
        current["optimiser"] = Optimiser().model_dump(mode="json") | current["optimiser"]
    return current
