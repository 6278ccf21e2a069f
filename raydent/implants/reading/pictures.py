"""PNG and JPEG slices, which record neither spacing nor orientation."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import PIL.Image

from raydent.errors import Reason
from raydent.implants.reading import repairs
from raydent.implants.reading.compression import check_ratio
from raydent.implants.reading.geometry import (
    ASSUMED_ORIENTATION,
    Spacing,
    bad_geometry,
    given_spacing,
    placement,
)
from raydent.implants.reading.guards import check_shape, checked_start, parsing, silenced
from raydent.implants.volume import Volume

_KIND = "a PNG or JPEG picture"


def read_pictures(files: Sequence[Path], *, spacing_mm: Spacing) -> Volume:
    """Axial slices in natural name order (2 before 10), the first at the origin and the rest above it."""
    paths = sorted(files, key=_name_parts)
    name = paths[0].name if len(paths) == 1 else f"the stack of {paths[0].name}"
    spacing = given_spacing(spacing_mm, name, Reason.NEEDS_SPACING)
    index_to_patient = placement(np.diag(spacing), np.zeros(3), name)
    slots = _slots(paths)
    repairs.check_holes(slots, spacing[2], name)
    with silenced(), parsing(name, _KIND):
        first = _grey_values(paths[0])
        check_shape((*first.shape[::-1], slots[-1] + 1), name)
        file_bytes = sum(path.stat().st_size for path in paths)
        check_ratio(first.nbytes * (int(slots[-1]) + 1), file_bytes, name)
        voxels = np.empty((slots[-1] + 1, *first.shape), first.dtype)
        for slot, path in zip(slots, paths, strict=True):
            pixels = _grey_values(path) if slot else first
            if (pixels.shape, pixels.dtype) != (first.shape, first.dtype):
                raise bad_geometry(name, f"{path.name} differs from the first picture in size or bit depth")
            voxels[slot] = pixels
        flags = repairs.mend_stack(voxels, slots, spacing[2], name)
    return Volume(voxels, index_to_patient, (*flags, ASSUMED_ORIENTATION))


def _name_parts(path: Path) -> list[str | int]:
    """Text and numbers in turn."""
    parts = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _slots(paths: list[Path]) -> np.ndarray:
    """Where names differ in one counter only, a skipped number is a missing slice."""
    names = [_name_parts(path) for path in paths]
    if len({len(parts) for parts in names}) == 1:
        varying = [column for column in zip(*names, strict=True) if len(set(column)) > 1]
        if len(varying) == 1 and isinstance(varying[0][0], int) and len(set(varying[0])) == len(paths):
            counts = np.array([number - varying[0][0] for number in varying[0]])
            return counts // np.gcd.reduce(counts)
    return np.arange(len(paths))


def _grey_values(path: Path) -> np.ndarray:
    with parsing(path.name, _KIND):
        checked_start(path)
        with PIL.Image.open(path, formats=["PNG", "JPEG"]) as picture:
            check_shape(picture.size, path.name)
            return np.asarray(picture if picture.mode in ("L", "I;16") else picture.convert("L"))
