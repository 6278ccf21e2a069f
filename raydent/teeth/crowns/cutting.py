"""Cut a surface into its crowns, and check that they have the size of teeth."""

import statistics
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from raydent.archive.options import MILLIMETRES
from raydent.errors import Reason, ScanError
from raydent.teeth.crowns.crown import Crown, make_crown
from raydent.teeth.surface import Surface

# From a sliver of crown to a canine with its root. A molar in centimetres is under the first.
TOOTH_MM = (2.5, 36.0)
LARGEST_ARCH_MM = 250.0
_POINTS_FOR_SIZE = 256


class Crowns(NamedTuple):
    crowns: list[Crown]
    advice: str | None
    """What the user could do to get a fuller answer."""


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
    return Crowns(crowns, " ".join(advice) or None)


def is_unsegmented_arch(surface: Surface) -> bool:
    """Say whether a surface with no labels is too large to be one tooth."""
    if surface.labels is not None or np.linalg.norm(np.ptp(surface.vertices, axis=0)) <= TOOTH_MM[1]:
        return False
    whole = make_crown(surface.vertices, surface.faces, _POINTS_FOR_SIZE)
    return whole is not None and TOOTH_MM[1] < whole.across_mm < LARGEST_ARCH_MM


def _check_size(crowns: list[Crown], unit: str) -> None:
    if not crowns:
        raise ScanError(Reason.UNREADABLE, "it has no tooth surface: its faces have no area, or are all gum")
    across_mm = statistics.median(crown.across_mm for crown in crowns)
    if TOOTH_MM[0] <= across_mm <= TOOTH_MM[1]:
        return
    if len(crowns) <= 2 and TOOTH_MM[1] < across_mm < LARGEST_ARCH_MM:
        raise ScanError(
            Reason.UNSEGMENTED,
            f"it is {across_mm:.0f} mm across, so an arch, and needs segmenting into teeth first. raydent reads a "
            "Teeth3DS JSON of the same name, a Label, UniversalID or PredictedID array in VTP, VTK or PLY, "
            "or one mesh a tooth",
        )
    raise ScanError(
        Reason.WRONG_UNIT,
        f"read as {unit}, {'it' if len(crowns) == 1 else 'a typical tooth'} is {across_mm:.3g} mm across, "
        f"where a tooth is 5 to 15 mm; set the file's unit with --unit ({', '.join(MILLIMETRES)})",
    )
