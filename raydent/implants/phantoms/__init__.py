"""Simulated CBCT scans with known implant axes, for training, tests and the demonstration.

The numbers in these modules are chosen by eye to resemble real scans. Any change to them, or to the order in
which random numbers are drawn, changes the phantom that a seed gives.
"""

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
    """Make a scan's rows of an implant label table. With no axes, one row says that it has no site.

    >>> label_rows("p1/cbct", [Axis("1", np.array([20, -8, 3]), None)])
    [{'scan': 'p1/cbct', 'site': 1, 'x': 20.0, 'y': -8.0, 'z': 3.0, 'dx': None, 'dy': None, 'dz': None}]
    """
    blank: dict[str, Any] = {"scan": scan} | dict.fromkeys(["site", "x", "y", "z", "dx", "dy", "dz"])
    rows = []
    for axis in axes:
        row = blank | {"site": int(axis.site)}
        row.update(zip(["x", "y", "z"], map(float, axis.point), strict=True))
        if axis.direction is not None:
            row.update(zip(["dx", "dy", "dz"], map(float, axis.direction), strict=True))
        rows.append(row)
    return rows or [blank]
