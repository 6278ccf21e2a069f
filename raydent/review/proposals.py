"""Tell the rows of an export that a person changed or accepted from those that are still the model's.

Each exported row carries its own numbers again, in `proposed`. A checksum would not do: spreadsheets round.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive.tables import Table

POSE = ("x", "y", "z", "qw", "qx", "qy", "qz")
AXIS = ("x", "y", "z", "dx", "dy", "dz")
_SAME_WITHIN = 1e-3
_YES = {"true", "yes", "y", "x", "1", "1.0", "ok", "wahr", "vrai", "vero", "verdadero"}
_NO = {"", "false", "no", "n", "0", "0.0", "falsch", "faux", "falso"}


class State(IntEnum):
    """Of two rows for one tooth or site, the higher stands."""

    PROPOSED = 0
    ACCEPTED = 1
    CHANGED = 2


def proposed_column(table: pa.Table, names: Sequence[str]) -> pa.Array:
    """Text that starts with a letter, which no spreadsheet takes for a number or a formula."""
    numbers = [pc.round(table[name], 6).cast(pa.string()).fill_null("nan") for name in names]
    return pc.binary_join_element_wise("at", *numbers, " ")


def proposals(table: Table, names: Sequence[str]) -> np.ndarray:
    """(rows, len(names)): what the model had proposed; NaN where it had nothing."""
    found = np.full((len(table), len(names)), np.nan)
    for row, cell in enumerate(table.texts("proposed")):
        try:
            found[row] = [float(word) for word in cell.split()[1:]] if cell else np.nan
        except ValueError:
            raise table.error(
                row, "the column `proposed` has been edited; leave it as it was exported"
            ) from None
    return found


def states(table: Table, names: Sequence[str], *, is_results: bool) -> np.ndarray:
    """A row that no export wrote is a person's own. In a results folder's own tables, only `reviewed` counts."""
    accepted = [cell.lower() for cell in table.texts("reviewed")]
    from_export = np.array([bool(cell) for cell in table.texts("proposed")], bool)
    if not is_results and not from_export.any():
        return np.full(len(table), State.CHANGED)
    for row, cell in enumerate(accepted):
        if cell not in _YES | _NO:
            raise table.error(row, f"reviewed must be yes, no or empty; got {cell!r}")
    unchanged = is_results or from_export & _same(table.numbers(*names), proposals(table, names), names)
    return np.where(unchanged, [cell in _YES for cell in accepted], State.CHANGED)


def standing(table: Table, state: np.ndarray, keys: Sequence[str]) -> np.ndarray:
    """Which rows stand. Slicer saves a changed markup in a new file, beside the export that it came from."""
    items = list(zip(table.paths("scan"), *map(table.texts, keys), strict=True))
    highest: dict[tuple[str, ...], int] = defaultdict(int)
    for item, own in zip(items, state, strict=True):
        highest[item] = max(highest[item], own)
    return np.array([own == highest[item] for item, own in zip(items, state, strict=True)], bool)


def _same(values: np.ndarray, proposed: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Equal, or equal but for rounding to two or more decimals. A quaternion or a direction may change its sign."""
    is_rounded = (np.abs(np.nan_to_num(values - values.round(2))) < 1e-9).all(1, keepdims=True)
    within = np.where(is_rounded, 0.0051, _SAME_WITHIN)
    opposite = proposed * np.where(np.arange(len(names)) < 3, 1, -1)
    return np.logical_or(
        *(np.isclose(values, each, 0, within, equal_nan=True).all(1) for each in (proposed, opposite))
    )
