"""Simulated CBCT scans with known implant axes, for training, tests and the demonstration."""

from pathlib import Path
from typing import Any

import numpy as np

from raydent.implants.phantoms.dentition import HEAVY_LOSSES, USUAL_LOSSES
from raydent.implants.phantoms.patient import random_patient, scan_slice, scan_volume
from raydent.implants.reading import write_dicom
from raydent.implants.volume import Axis

__all__ = ["label_rows", "write_phantoms"]


def write_phantoms(
    folder: Path, *, index: int, seed: int, for_training: bool = False
) -> list[dict[str, Any]]:
    """Write one patient as DICOM into a new folder, and return the label rows, with `scan` relative to it.

    The patient is a volume of both jaws or, `for_training`, one lone slice of each: the networks
    learn more from many mouths than from many slices of one. Patient 0 always has a site.
    """
    rng = np.random.default_rng([seed, index, for_training])
    losses = HEAVY_LOSSES if for_training else USUAL_LOSSES
    patient = random_patient(rng, gaps=(0, 1) if index == 0 else None, losses=losses)
    if for_training:
        scans = {
            name: scan_slice(rng, patient, jaw)
            for name, jaw in zip(("upper", "lower"), patient.jaws, strict=True)
        }
    else:
        scans = {"cbct": scan_volume(rng, patient)}
    rows = []
    for name, (volume, axes) in scans.items():
        write_dicom(volume, folder / name, seed=int(rng.integers(2**62)))
        rows += label_rows(name, axes)
    return rows


def label_rows(scan: str, axes: list[Axis]) -> list[dict[str, Any]]:
    """A scan's rows of an implant label table; one with no `site` says that it has none."""
    blank: dict[str, Any] = {"scan": scan} | dict.fromkeys(["site", "x", "y", "z", "dx", "dy", "dz"])
    rows = []
    for axis in axes:
        numbers = [*axis.point, *(() if axis.direction is None else axis.direction)]
        place = dict(zip(["x", "y", "z", "dx", "dy", "dz"], map(float, numbers), strict=False))
        rows.append(blank | {"site": int(axis.site)} | place)
    return rows or [blank]
