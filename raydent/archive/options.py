"""How to read a scan, where its file does not say. Set for an archive, or per scan in a manifest."""

import math
import re
from dataclasses import dataclass, fields, replace

from raydent.errors import UsageError

MILLIMETRES = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4, "um": 0.001}
NUMBERINGS = ("fdi", "universal", "meshsegnet", "meshsegnet-lower")


@dataclass(frozen=True, slots=True)
class ReadOptions:
    numbering: str | None = None
    unit: str | None = None
    spacing_mm: tuple[float, ...] | None = None

    def over(self, defaults: "ReadOptions") -> "ReadOptions":
        """Return these options, with the `defaults` in place of any that are not set."""
        own = {option.name: value for option in fields(self) if (value := getattr(self, option.name))}
        return replace(defaults, **own) if own else defaults


def parse_options(numbering: str | None, unit: str | None, spacing: str | float | None) -> ReadOptions:
    """Check the values that a user typed. An empty one is not set.

    >>> parse_options("FDI", "", "0,3")
    ReadOptions(numbering='fdi', unit=None, spacing_mm=(0.3,))
    """
    return ReadOptions(
        _choice("numbering", numbering, NUMBERINGS),
        _choice("unit", unit, tuple(MILLIMETRES)),
        None if spacing in (None, "") else _spacing(str(spacing)),
    )


def _choice(name: str, value: str | None, choices: tuple[str, ...]) -> str | None:
    if value and value.lower() not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
    return value.lower() if value else None


def _spacing(text: str) -> tuple[float, ...]:
    # One comma is a decimal comma, since a spacing never has two values.
    decimal = text.replace(",", ".") if text.count(",") != 2 else text
    try:
        values = tuple(map(float, re.split(r"[\s,x]+", decimal.strip())))
    except ValueError:
        values = ()
    if len(values) not in (1, 3) or not all(0 < value < math.inf for value in values):
        raise UsageError(
            f"spacing must be millimetres a voxel, as 0.3 or 0.3x0.3x0.5 (column, row, slice); got {text!r}"
        )
    return values
