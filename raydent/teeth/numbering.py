"""Tooth numbering schemes, and deciding between them without guessing."""

import re
from collections.abc import Collection

KINDS = 16
"""Of permanent tooth, with left and right as one."""
IDENTITIES = 1 + 2 * KINDS

_UPPER = [*range(18, 10, -1), *range(21, 29)]
_LOWER = [*range(38, 30, -1), *range(41, 49)]
_MILK = [10 * quadrant + position for quadrant in range(5, 9) for position in range(1, 6)]
_UNIVERSAL_GUM = 33

_TO_FDI = {
    "fdi": {number: number for number in _UPPER + _LOWER + _MILK},
    "universal": dict(enumerate(_UPPER + _LOWER, start=1)),
    "meshsegnet": dict(enumerate(_UPPER[1:-1], start=1)),
    "meshsegnet-lower": dict(enumerate(_LOWER[-2:0:-1], start=1)),
}
_IN_NAME = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (r"(?:fdi|tooth|crown)[ _=#-]*(\d{1,2})(?!\d)", r"(?:^|[ _=#-])(\d{1,2})$")
]


def to_fdi(label: int | None, numbering: str | None) -> int | None:
    return None if label is None or numbering is None else _TO_FDI[numbering].get(label)


def is_gum(label: int, numbering: str | None) -> bool:
    return numbering == "universal" and label == _UNIVERSAL_GUM


def is_fdi(number: float) -> bool:
    return number in _TO_FDI["fdi"]


def is_milk(fdi: int) -> bool:
    return fdi > 50


def quadrant(fdi: int) -> int:
    """1 to 4, for milk teeth too."""
    return (fdi // 10 - 1) % 4 + 1


def is_upper(fdi: int) -> bool:
    return quadrant(fdi) <= 2


def identity(fdi: int | None) -> int:
    """1 to 16 for the upper, then the lower teeth whose x points mesially; 17 to 32 for their fellows; else 0."""
    if not fdi or is_milk(fdi):
        return 0
    return fdi % 10 + 8 * (not is_upper(fdi)) + KINDS * (quadrant(fdi) % 2 == 0)


def decide(labels: Collection[int], *, stated: str | None = None, implied: str | None = None) -> str | None:
    """The numbering of one arch's or one folder's labels, or None if they leave it open.

    What the format `implied` comes first if the labels fit it, so that one `stated` numbering
    for a mixed archive fills the gaps without overruling files that say what they are.
    """
    jaws = {numbering: _jaws(labels, numbering) for numbering in ("fdi", "universal")}
    if implied and jaws[implied]:
        return implied
    if stated:
        return stated
    if max(labels) <= 16:  # many tools just count the teeth along an arch
        return None
    fewest = min((count for count in jaws.values() if count), default=0)
    fitting = [numbering for numbering, count in jaws.items() if count == fewest]
    return fitting[0] if fewest and len(fitting) == 1 else None


def _jaws(labels: Collection[int], numbering: str) -> int:
    """How many jaws the labels would span; 0 if they do not fit the numbering."""
    teeth = [_TO_FDI[numbering].get(label, 0) for label in labels if not is_gum(label, numbering)]
    return len({is_upper(fdi) for fdi in teeth}) if all(teeth) else 0


def number_in_name(stem: str) -> int | None:
    """The tooth number in `11`, `Tooth_11`, `case7_11` or `Mesh_Tag=0_FDI=11`."""
    found = next(filter(None, (pattern.search(stem) for pattern in _IN_NAME)), None)
    return (int(found[1]) or None) if found else None


def decide_for_names(stems: Collection[str], *, stated: str | None = None) -> str | None:
    """The numbering of a folder of single teeth."""
    numbered = {stem: number for stem in stems if (number := number_in_name(stem))}
    if not numbered:
        return stated
    implied = "fdi" if all("fdi" in stem.lower() for stem in numbered) else None
    return decide(set(numbered.values()), stated=stated, implied=implied)
