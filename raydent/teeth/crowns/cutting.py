"""Cut a surface into its crowns, and check that they have the size of teeth."""

import statistics
from dataclasses import replace
from typing import NamedTuple

from raydent.archive.options import MILLIMETRES
from raydent.errors import Reason, ScanError
from raydent.teeth.crowns.crown import Crown, make_crown
from raydent.teeth.surface import Surface

# From a sliver of crown to a canine with its root. A molar in centimetres is under the first.
TOOTH_MM = (2.5, 36.0)


class Crowns(NamedTuple):
    crowns: list[Crown]
    advice: str | None
    """What the user could do to get a fuller answer."""
    is_from_segmenter: bool


def cut_crowns(surface: Surface, *, points: int) -> Crowns:
    """Return each tooth as a crown of `points` surface points. Raises `ScanError` if they cannot be teeth."""
    crowns = []
    for label, fdi in surface.fdis.items():
        if crown := make_crown(surface.vertices, surface.faces_of(label), points):
            crowns.append(
                replace(crown, label=label, fdi=fdi, flags=(*surface.flags.get(label, ()), *crown.flags))
            )
    _check_size(crowns, surface.unit)

    advice = []
    if unnumbered := [str(crown.label) for crown in crowns if crown.label is not None and crown.fdi is None]:
        advice.append(
            f"No FDI number for label(s) {', '.join(unnumbered)}: say which scheme with --numbering and --redo."
        )
    if len(crowns) < len(surface.fdis):
        advice.append(f"{len(surface.fdis) - len(crowns)} label(s) cover no surface, and have no pose.")
    return Crowns(crowns, " ".join(advice) or None, surface.is_from_segmenter)


def _check_size(crowns: list[Crown], unit: str) -> None:
    if not crowns:
        raise ScanError(Reason.UNREADABLE, "it has no tooth surface: its faces have no area, or are all gum")
    across_mm = statistics.median(crown.across_mm for crown in crowns)
    if TOOTH_MM[0] <= across_mm <= TOOTH_MM[1]:
        return
    raise ScanError(
        Reason.WRONG_UNIT,
        f"read as {unit}, {'it' if len(crowns) == 1 else 'a typical tooth'} is {across_mm:.3g} mm across, "
        f"where a tooth is 5 to 15 mm; set the file's unit with --unit ({', '.join(MILLIMETRES)})",
    )
