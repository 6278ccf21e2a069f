"""Sort one folder's files into DICOM volumes, files that need an error of their own, and the rest."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from raydent.archive.sources import split_name
from raydent.errors import Reason, ScanError
from raydent.implants.modality import DICOM_SUFFIXES
from raydent.implants.reading.dicom.headers import (
    Image,
    has_dicom_prefix,
    looks_like_dicom,
    read_image_header,
)
from raydent.implants.reading.dicom.stacks import (
    MIN_SLICES,
    frame_count,
    is_one_volume,
    reconstructions,
    stacks_of,
)
from raydent.implants.reading.guards import checked_start, parsing, silenced

_MAX_ROWS_PER_REASON = 3
# Intraoral radiographs, photographs, endoscopy and microscopy. CBCT units call themselves CT, DX, PX, XA or OT.
_NEVER_SLICES = {"IO", "XC", "ES", "GM", "SM"}

Rejection = tuple[Path, ScanError]


@dataclass(frozen=True)
class Series:
    """The DICOM files of one volume. `tag` is a short hash of the series UID, unique in its folder."""

    tag: str
    images: tuple[Image, ...]

    @property
    def files(self) -> list[Path]:
        return [image.path for image in self.images]


@dataclass(frozen=True)
class Found:
    """What a folder holds. Each file is in one volume, or rejected with an error, or counted as ignored."""

    volumes: list[Series]
    rejected: list[Rejection]
    ignored: int


def find_volumes(files: Sequence[Path]) -> Found:
    """Group the files of one folder into DICOM volumes, reading headers only."""
    images = []
    rejected = []
    with silenced():
        for path in sorted(files):
            try:
                if image := _examine(path):
                    images.append(image)
            except ScanError as error:
                rejected.append((path, error))
    volumes = _volumes(images)
    rejected = _condensed(rejected)
    files_in_volumes = sum(len(series.images) for series in volumes)
    return Found(volumes, rejected, ignored=len(files) - len(rejected) - files_in_volumes)


def _examine(path: Path) -> Image | None:
    """Read one file's header, or return None if the file is no slice.

    Only a file that claims to be DICOM, by its suffix or its first bytes, is worth an error.
    """
    claims_dicom = split_name(path.name)[1] in DICOM_SUFFIXES
    try:
        with parsing(path.name, "DICOM"):
            start = checked_start(path)
            claims_dicom |= has_dicom_prefix(start)
            if b"<HPS" in start:
                raise ScanError(
                    Reason.THREESHAPE,
                    f"{path.name} is a 3Shape surface mesh, not DICOM; export it from 3Shape as STL",
                )
            if not looks_like_dicom(start):
                raise ScanError(Reason.UNREADABLE, f"{path.name} is damaged, or is not DICOM")
            return read_image_header(path)
    except ScanError as error:
        if claims_dicom or error.reason in (Reason.UNAVAILABLE, Reason.LFS_POINTER, Reason.UNREAD_FORMAT):
            raise
        return None


def _condensed(rejected: list[Rejection]) -> list[Rejection]:
    """Replace many errors with one reason by the first of them. Each mesh keeps its own: it is a scan."""
    by_reason = defaultdict(list)
    for path, error in rejected:
        by_reason[error.reason].append((path, error))
    rows = []
    for reason, alike in by_reason.items():
        if reason in (Reason.THREESHAPE, Reason.UNREAD_FORMAT) or len(alike) <= _MAX_ROWS_PER_REASON:
            rows += alike
        else:
            path, error = alike[0]
            rows.append((path, ScanError(reason, f"{error} (and {len(alike) - 1:,} more in its folder)")))
    return rows


def _volumes(images: list[Image]) -> list[Series]:
    """Group images into volumes. A lone slice counts only where there is no volume: beside one, it is a scout."""
    grey = [image for image in images if not image.format.is_colour]
    by_uid = {
        uid: [part for stack in stacks_of(members) for part in reconstructions(stack)]
        for uid, members in _by_series(grey).items()
    }
    volumes = []
    for uid, stacks in by_uid.items():
        for index, stack in enumerate(filter(_is_volume, stacks)):
            volumes.append(Series(_tag(uid if index == 0 else f"{uid}/{index}"), tuple(stack)))
    if volumes:
        return volumes
    slices = [
        Series(_tag(uid), tuple(stacks[0]))
        for uid, stacks in by_uid.items()
        if len(stacks) == 1 and _is_slice(stacks[0][0])
    ]
    return slices or _colour_series(images)


def _colour_series(images: list[Image]) -> list[Series]:
    """Find the long series in colour. They are not read, but may be all that is left of a scan, so they get a row."""
    colour = [image for image in images if image.format.is_colour]
    return [
        Series(_tag(uid), tuple(members))
        for uid, members in _by_series(colour).items()
        if frame_count(members) >= MIN_SLICES
    ]


def _tag(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:8]


def _by_series(images: list[Image]) -> dict[str, list[Image]]:
    """Group images by series UID.

    Some anonymisers give each slice a series UID of its own. Such slices are grouped by frame of reference or,
    if that is their own too, by filling one grid.
    """
    sizes = Counter(image.series_uid for image in images)
    lone_counts = Counter(image.frame_of_reference_uid for image in images if sizes[image.series_uid] == 1)
    series = defaultdict(list)
    strays = []
    for image in images:
        reference = image.frame_of_reference_uid
        is_lone = sizes[image.series_uid] == 1
        if is_lone and reference and lone_counts[reference] >= MIN_SLICES:
            series[reference].append(image)
        elif is_lone and len(image.frames) == 1:
            strays.append(image)
        else:
            series[image.series_uid].append(image)
    for stack in stacks_of(strays):
        is_regrouped = len(stack) >= MIN_SLICES and is_one_volume(stack)
        for image in stack:
            series[stack[0].series_uid if is_regrouped else image.series_uid].append(image)
    return series


def _is_volume(stack: list[Image]) -> bool:
    """Tell a volume from a few radiographs or screenshots, which have no position."""
    image = stack[0]
    count = frame_count(stack)
    if image.frames[0].position_mm is not None or image.modality == "CT":
        return count > 1
    is_long = count >= MIN_SLICES and image.modality not in _NEVER_SLICES
    return is_long or (count > 1 and _is_slice(image))


def _is_slice(image: Image) -> bool:
    """Tell a CBCT slice from a screenshot or a radiograph, which have neither a position nor a thickness."""
    frame = image.frames[0]
    has_thickness = bool(frame.pixel_spacing_mm and frame.slice_spacing_mm) and image.modality in (
        "CT",
        "OT",
        "",
    )
    return frame.position_mm is not None or has_thickness or (image.modality == "CT" and not image.is_capture)
