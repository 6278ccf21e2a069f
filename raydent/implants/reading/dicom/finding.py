"""Sorting one folder's files into DICOM volumes, files that need a word, and the rest."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from raydent.errors import Reason, ScanError
from raydent.implants.reading.dicom.headers import Image, looks_like_dicom, read_image_header
from raydent.implants.reading.guards import checked_start, parsing, silenced

_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_MOST_ROWS_PER_REASON = 3
_FEWEST_REUNITED_SLICES = 8
_SAME_ORIENTATION = 2e-3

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
    """Each file is in one volume, or rejected, or counted as ignored."""

    volumes: list[Series]
    rejected: list[Rejection]
    ignored: int


def find_volumes(files: Sequence[Path]) -> Found:
    """Sort the files of one folder, reading headers only."""
    images, rejected = [], []
    with silenced():
        for path in sorted(files):
            try:
                if image := _examine(path):
                    images.append(image)
            except ScanError as error:
                rejected.append((path, error))
    volumes, rejected = _volumes(images), _condensed(rejected)
    return Found(volumes, rejected, len(files) - len(rejected) - sum(len(each.images) for each in volumes))


def _examine(path: Path) -> Image | None:
    """Only a file that claims to be DICOM, by its suffix or its first bytes, is worth an error."""
    claims_dicom = path.name.lower().endswith(_DICOM_SUFFIXES)
    try:
        with parsing(path.name, "DICOM"):
            start = checked_start(path)
            claims_dicom |= start[128:132] == b"DICM"
            if b"<HPS" in start:
                raise ScanError(
                    Reason.THREESHAPE,
                    f"{path.name} is a 3Shape surface mesh, not DICOM; export it from 3Shape as STL",
                )
            if not looks_like_dicom(start):
                raise ScanError(Reason.UNREADABLE, f"{path.name} is damaged, or is not DICOM")
            return read_image_header(path)
    except ScanError as error:
        if claims_dicom or error.reason in (Reason.UNAVAILABLE, Reason.LFS_POINTER):
            raise
        return None


def _condensed(rejected: list[Rejection]) -> list[Rejection]:
    """Let the first of many broken slices speak for them all. Each 3Shape file is a scan of its own."""
    by_reason = defaultdict(list)
    for path, error in rejected:
        by_reason[error.reason].append((path, error))
    rows = []
    for reason, alike in by_reason.items():
        if reason is Reason.THREESHAPE or len(alike) <= _MOST_ROWS_PER_REASON:
            rows += alike
        else:
            path, error = alike[0]
            rows.append((path, ScanError(reason, f"{error} (and {len(alike) - 1:,} more in its folder)")))
    return rows


def _volumes(images: list[Image]) -> list[Series]:
    """A lone image beside a volume is a scout or a key image, and no scan of its own."""
    stacks = {uid: _stacks(members) for uid, members in _by_series(images).items()}
    kept = {uid: list(filter(_is_volume, each)) for uid, each in stacks.items()}
    if not any(kept.values()):
        kept = {uid: each for uid, each in stacks.items() if len(each) == 1 and _is_slice(each[0][0])}
    return [
        Series(_tag(f"{uid}/{index}" if index else uid), tuple(stack))
        for uid, each in kept.items()
        for index, stack in enumerate(each)
    ]


def _tag(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:8]


def _by_series(images: list[Image]) -> dict[str, list[Image]]:
    """Some anonymisers give each slice a series UID of its own; their frame of reference reunites them."""
    sizes = Counter(image.series_uid for image in images)
    strays = Counter(image.frame_of_reference_uid for image in images if sizes[image.series_uid] == 1)
    series = defaultdict(list)
    for image in images:
        shared = image.frame_of_reference_uid
        is_stray = shared and sizes[image.series_uid] == 1 and strays[shared] >= _FEWEST_REUNITED_SLICES
        series[shared if is_stray else image.series_uid].append(image)
    return series


def _stacks(images: list[Image]) -> list[list[Image]]:
    """One series may also hold a scout, or the same volume cut along three planes."""
    stacks: list[list[Image]] = []
    for image in images:
        if stack := next((stack for stack in stacks if _stackable(stack[0], image)), None):
            stack.append(image)
        else:
            stacks.append([image])
    return stacks


def _stackable(first: Image, second: Image) -> bool:
    if (first.format.rows, first.format.columns) != (second.format.rows, second.format.columns):
        return False
    return same_orientation(first.frames[0].orientation, second.frames[0].orientation)


def same_orientation(first: tuple[float, ...] | None, second: tuple[float, ...] | None) -> bool:
    if first is None or second is None:
        return first == second
    return math.dist(first, second) < _SAME_ORIENTATION


def _is_volume(stack: list[Image]) -> bool:
    """Radiographs and photographs also come several to a series, but have no position."""
    image = stack[0]
    placed = image.frames[0].position_mm is not None
    return sum(len(each.frames) for each in stack) > 1 and (placed or image.modality == "CT")


def _is_slice(image: Image) -> bool:
    """As opposed to a screenshot or a radiograph."""
    return image.frames[0].position_mm is not None or (image.modality == "CT" and not image.is_capture)
