"""Tooth numbering schemes, and deciding between them without guessing.

An FDI number has two digits: the quadrant (1 to 4, or 5 to 8 for milk teeth), then the position from the midline.
"""

import re
from collections.abc import Collection

KINDS = 16
"""The number of kinds of permanent tooth, counting left and right as one: eight in each jaw."""
IDENTITIES = 1 + 2 * KINDS
"""The number of tooth IDs, including 0 for an unknown tooth. See `identity`."""

_UPPER = [*range(18, 10, -1), *range(21, 29)]
_LOWER = [*range(38, 30, -1), *range(41, 49)]
PERMANENT = (*_UPPER, *_LOWER)
"""The permanent teeth's FDI numbers, along the upper arch and then along the lower."""
# Mesiodistal, from the central incisor back.
_UPPER_WIDTHS_MM = (8.6, 7.0, 7.9, 7.2, 6.8, 10.5, 10.0, 9.5)
_LOWER_WIDTHS_MM = (5.4, 6.0, 6.9, 7.1, 7.2, 11.2, 10.8, 10.5)
_MILK = [10 * quadrant + position for quadrant in range(5, 9) for position in range(1, 6)]
_UNIVERSAL_GUM = 33
_TEETH_IN_AN_ARCH = 16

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
    """Convert a label in this numbering to FDI. Return None if either is unknown, or the label is no tooth.

    >>> to_fdi(3, "universal")
    16
    """
    if label is None or numbering is None:
        return None
    return _TO_FDI[numbering].get(label)


def is_gum(label: int, numbering: str | None) -> bool:
    """Return whether a positive label means gum. A label of 0 or less always does."""
    return numbering == "universal" and label == _UNIVERSAL_GUM


def is_fdi(number: float) -> bool:
    """Return whether the number is a tooth's in FDI, permanent or milk."""
    return number in _TO_FDI["fdi"]


def is_milk(fdi: int) -> bool:
    """Return whether an FDI number is a milk tooth's."""
    return fdi > 50


def quadrant(fdi: int) -> int:
    """Return an FDI number's quadrant, from 1 to 4 for milk teeth too.

    >>> quadrant(36), quadrant(75)
    (3, 3)
    """
    return (fdi // 10 - 1) % 4 + 1


def is_upper(fdi: int) -> bool:
    """Return whether an FDI number is in the upper jaw."""
    return quadrant(fdi) <= 2


def typical_width_mm(fdi: int) -> float:
    """Return a permanent crown's usual width along the arch.

    >>> typical_width_mm(21), typical_width_mm(41)
    (8.6, 5.4)
    """
    widths_mm = _UPPER_WIDTHS_MM if is_upper(fdi) else _LOWER_WIDTHS_MM
    return widths_mm[fdi % 10 - 1]


def identity(fdi: int | None) -> int:
    """Return the tooth ID that the networks use for an FDI number: 0 for a milk tooth or an unknown one.

    IDs 1 to 16 are quadrants 1 and 3, whose x axis points mesially. IDs 17 to 32 are their contralateral teeth.

    >>> [identity(fdi) for fdi in (11, 31, 21, 41, 51, None)]
    [1, 9, 17, 25, 0, 0]
    """
    if not fdi or is_milk(fdi):
        return 0
    kind = fdi % 10 if is_upper(fdi) else fdi % 10 + KINDS // 2
    return kind if quadrant(fdi) in (1, 3) else kind + KINDS


def decide(labels: Collection[int], *, stated: str | None = None, implied: str | None = None) -> str | None:
    """Return the numbering of one arch's or one folder's labels, or None if they do not settle it.

    The numbering that the file's format `implied` comes first, if the labels fit it. So the one that the user
    `stated` for a mixed archive does not overrule files that say what they are. Last comes the scheme in which
    the labels span the fewest jaws.

    >>> decide([31, 32, 33, 41]), decide([1, 2, 3])
    ('fdi', None)
    """
    jaws = {numbering: _jaws_spanned(labels, numbering) for numbering in ("fdi", "universal")}
    if implied and jaws[implied]:
        return implied
    if stated:
        return stated
    if max(labels) <= _TEETH_IN_AN_ARCH:  # many tools just count the teeth along an arch
        return None
    fewest = min((count for count in jaws.values() if count), default=0)
    fitting = [numbering for numbering, count in jaws.items() if count == fewest]
    return fitting[0] if fewest and len(fitting) == 1 else None


def _jaws_spanned(labels: Collection[int], numbering: str) -> int:
    """Count the jaws that the labels would be in. Return 0 if they do not fit the numbering."""
    teeth = [_TO_FDI[numbering].get(label, 0) for label in labels if not is_gum(label, numbering)]
    return len({is_upper(fdi) for fdi in teeth}) if all(teeth) else 0


def number_in_name(stem: str) -> int | None:
    """Return the tooth number in a file's name without its suffix, or None.

    >>> [number_in_name(stem) for stem in ("11", "Tooth_11", "case7_11", "Tag=0_FDI=11", "scan2021")]
    [11, 11, 11, 11, None]
    """
    for pattern in _IN_NAME:
        if found := pattern.search(stem):
            return int(found[1]) or None
    return None


def decide_for_names(stems: Collection[str], *, stated: str | None = None) -> str | None:
    """Return the numbering of a folder of single teeth, from their names without suffixes. See `decide`.

    >>> decide_for_names(["Tooth_3", "Tooth_30"])
    'universal'
    """
    numbered = {stem: number for stem in stems if (number := number_in_name(stem))}
    if not numbered:
        return stated
    implied = "fdi" if all("fdi" in stem.lower() for stem in numbered) else None
    return decide(set(numbered.values()), stated=stated, implied=implied)
