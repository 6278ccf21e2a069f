"""One call for any CBCT on disk."""

import os
from dataclasses import replace
from pathlib import Path

from raydent.archive.sources import PICTURES, VOLUMES, split_name
from raydent.errors import Reason, ScanError, UsageError
from raydent.implants.reading.dicom.finding import find_volumes
from raydent.implants.reading.dicom.series import read_series
from raydent.implants.reading.geometry import Spacing
from raydent.implants.reading.pictures import read_pictures
from raydent.implants.reading.repairs import DAMAGED_FILES
from raydent.implants.reading.volume_files import read_volume_file
from raydent.implants.volume import Volume


def read_volume(path: str | os.PathLike[str], *, spacing_mm: Spacing = None) -> Volume:
    """Read a file, or a folder that holds exactly one volume. Pictures beside a volume are passed over."""
    path = Path(path)
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    files = [path] if path.is_file() else [file for file in path.iterdir() if _is_visible_file(file)]
    volume_files = [file for file in files if split_name(file.name)[1] in VOLUMES]
    pictures = [file for file in files if split_name(file.name)[1] in PICTURES]
    found = find_volumes(list(set(files) - {*volume_files, *pictures}))

    if (count := len(found.volumes) + len(volume_files)) > 1:
        raise UsageError(f"{path.name} holds {count} volumes; name one file, or use `raydent annotate`")
    if found.volumes:
        volume = read_series(found.volumes[0], spacing_mm=spacing_mm)
        # A slice lost from either end leaves no gap to show for it.
        is_damaged = any(error.reason.status == "failed" for _, error in found.rejected)
        return replace(volume, flags=volume.flags + (DAMAGED_FILES,) * is_damaged)
    if volume_files:
        return read_volume_file(volume_files[0], spacing_mm=spacing_mm)
    if found.rejected:
        raise found.rejected[0][1]
    if pictures:
        return read_pictures(pictures, spacing_mm=spacing_mm)
    raise ScanError(
        Reason.NOT_CBCT, f"{path.name} holds no CBCT as DICOM, NIfTI, NRRD, MetaImage, PNG or JPEG"
    )


def _is_visible_file(path: Path) -> bool:
    return path.is_file() and not path.name.startswith(".")
