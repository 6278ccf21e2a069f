"""Read a volume that is one file: NIfTI, NRRD or MetaImage."""

from pathlib import Path

import numpy as np

from raydent.archive.sources import split_name
from raydent.errors import UsageError
from raydent.implants.reading import repairs
from raydent.implants.reading.geometry import ASSUMED_ORIENTATION, Spacing, given_spacing, placement
from raydent.implants.reading.guards import parsing, silenced
from raydent.implants.reading.itk_files import read_metaimage, read_nrrd
from raydent.implants.reading.nifti import read_nifti
from raydent.implants.reading.other_images import refuse_label_map
from raydent.implants.reading.stored_volume import StoredVolume
from raydent.implants.volume import Volume

_FORMATS = {
    "nii": ("NIfTI", read_nifti),
    "nii.gz": ("NIfTI", read_nifti),
    "nrrd": ("NRRD", read_nrrd),
    "nhdr": ("NRRD", read_nrrd),
    "mha": ("MetaImage", read_metaimage),
    "mhd": ("MetaImage", read_metaimage),
}


def read_volume_file(path: Path, *, spacing_mm: Spacing = None, only_cbct: bool = False) -> Volume:
    """Read a volume in the format that its suffix names. Voxels keep the file's own order.

    `spacing_mm` is used only where the file records none. With `only_cbct`, a label map is refused.
    """
    _, suffix = split_name(path.name)
    if suffix not in _FORMATS:
        raise UsageError(f"{path.name} must end in one of {', '.join(_FORMATS)}")
    kind, read = _FORMATS[suffix]
    with silenced(), parsing(path.name, kind):
        stored = read(path)
        flags = repairs.mend_invalid_voxels(stored.voxels)
        if only_cbct:
            refuse_label_map(list(stored.voxels), path.name)
        index_to_patient = placement(_steps(stored, spacing_mm, path.name), stored.origin_mm, path.name)
        # Flagged but not filled: the file may be a mask, whose blank slices are meant.
        if repairs.blank_slices(stored.voxels, np.arange(len(stored.voxels))).any():
            flags += (repairs.BLANK_SLICES,)
    if not stored.is_oriented:
        flags += (ASSUMED_ORIENTATION,)
    return Volume(stored.voxels, index_to_patient, flags)


def _steps(stored: StoredVolume, spacing_mm: Spacing, name: str) -> np.ndarray:
    """Return the file's 3x3 steps, scaled to the user's spacing if the file records none."""
    recorded = np.linalg.norm(stored.steps_mm, axis=0)
    # An array saved with no geometry gets exactly this from ITK and nibabel, and no CBCT is so coarse.
    is_placeholder = np.all(recorded == 1) and not stored.origin_mm.any()
    if stored.has_spacing and not is_placeholder:
        return stored.steps_mm
    return stored.steps_mm / recorded * given_spacing(spacing_mm, name)
