"""Read PNG and JPEG slices, which record neither spacing nor orientation."""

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
from raydent.implants.reading.other_images import refuse_label_map, refuse_oversized, refuse_photograph
from raydent.implants.volume import Volume

_KIND = "a PNG or JPEG picture"
_PREVIEW_PIXELS = (256, 256)


def read_pictures(files: Sequence[Path], *, spacing_mm: Spacing, only_cbct: bool = False) -> Volume:
    """Stack pictures as axial slices in natural name order (2 before 10), from the origin upwards.

    With `only_cbct`, photographs and label maps are refused.
    """
    paths = sorted(files, key=_name_parts)
    name = paths[0].name if len(paths) == 1 else f"the stack of {paths[0].name}"
    if only_cbct:
        _refuse_other_pictures(paths[len(paths) // 2], spacing_mm, name)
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
            pixels = first if slot == 0 else _grey_values(path)
            if (pixels.shape, pixels.dtype) != (first.shape, first.dtype):
                raise bad_geometry(name, f"{path.name} differs from the first picture in size or bit depth")
            voxels[slot] = pixels
        if only_cbct:
            refuse_label_map([voxels[slot] for slot in slots], name)
        flags = repairs.mend_stack(voxels, slots, spacing[2], name)
    return Volume(voxels, index_to_patient, (*flags, ASSUMED_ORIENTATION))


def _refuse_other_pictures(path: Path, spacing_mm: Spacing, name: str) -> None:
    """Judge a stack by one picture, so that a folder of photographs is not decoded, and needs no spacing."""
    with silenced(), parsing(path.name, _KIND):
        checked_start(path)
        with PIL.Image.open(path, formats=["PNG", "JPEG"]) as picture:
            size = picture.size
            # A JPEG is then decoded at up to an eighth of its size.
            picture.draft(None, _PREVIEW_PIXELS)
            check_shape(picture.size, path.name)
            refuse_photograph(picture, name)
        if spacing_mm is None:
            refuse_label_map([_grey_values(path)], name)
        else:
            refuse_oversized(given_spacing(spacing_mm, name)[:2] * size, name)


def _name_parts(path: Path) -> list[str | int]:
    """Split a file's stem into text and numbers, in turn."""
    parts = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _slots(paths: list[Path]) -> np.ndarray:
    """Give each picture its slice number. Where names differ in one counter only, a skipped number is a hole."""
    names = [_name_parts(path) for path in paths]
    in_order = np.arange(len(paths))
    if len({len(parts) for parts in names}) > 1:
        return in_order
    varying = [column for column in zip(*names, strict=True) if len(set(column)) > 1]
    if len(varying) != 1:
        return in_order
    (counter,) = varying
    if not isinstance(counter[0], int) or len(set(counter)) < len(paths):
        return in_order
    # The counter may start anywhere, and go up in steps of any size.
    offsets = np.array([number - counter[0] for number in counter])
    return offsets // np.gcd.reduce(offsets)


def _grey_values(path: Path) -> np.ndarray:
    with parsing(path.name, _KIND):
        checked_start(path)
        with PIL.Image.open(path, formats=["PNG", "JPEG"]) as picture:
            check_shape(picture.size, path.name)
            return np.asarray(picture if picture.mode in ("L", "I;16") else picture.convert("L"))
