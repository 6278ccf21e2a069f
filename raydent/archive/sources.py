"""Group one folder's files, by their names alone, into sources: the units of work.

A source is usually one scan. What might be DICOM is one source a folder, since only its headers
can tell how many volumes it holds, and those are read in the workers.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from raydent.archive.listing import File
from raydent.archive.options import ReadOptions

Format = Literal["mesh", "volume", "dicom", "pictures"]

_MESHES = {"stl", "ply", "obj", "off", "vtp", "vtk"}
VOLUMES = {"nii", "nii.gz", "nrrd", "nhdr", "mha", "mhd"}
_DETACHED_HEADERS = {"nhdr", "mhd"}
_RAW_DATA = {"raw", "zraw", "raw.gz"}
PICTURES = {"png", "jpg", "jpeg"}
# DICOM comes under any suffix or none, so it is easier to say what it is not.
_NOT_DICOM_SUFFIXES = """
    7z app avi bak bat bmp cfg chm config css csv db dll doc docx dylib exe gif gz htm html ico inf ini jar js json
    lnk log md mov mp4 msi mtl npy npz parquet pdf py rar rtf sh so tar tif tiff tsv txt xls xlsx xml yaml yml zip
"""
_NOT_DICOM = _MESHES | VOLUMES | _RAW_DATA | PICTURES | set(_NOT_DICOM_SUFFIXES.split())
_MASK_NAME = re.compile(r"(?:(.+)[ _.-])?(?:mask|labels?|seg|cylinder)", re.IGNORECASE)
_FEWEST_IN_A_STACK = 8


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    """Unique in the archive: the file's path, or the folder's."""
    format: Format
    files: tuple[File, ...]
    labels: File | None = None
    """A mesh's Teeth3DS JSON, or a volume's implant mask."""
    options: ReadOptions = field(default_factory=ReadOptions)
    case: str | None = None
    """The patient, if a manifest says."""

    @property
    def all_files(self) -> tuple[File, ...]:
        return (*self.files, self.labels) if self.labels else self.files

    @property
    def size(self) -> int:
        return sum(file.size for file in self.all_files)


def split_name(name: str) -> tuple[str, str]:
    """The stem, and the suffix in lower case without its dot; `nii.gz` counts as one."""
    stem, dot, suffix = name.rpartition(".")
    if not dot:
        return name, ""
    if suffix.lower() == "gz" and stem.lower().endswith((".nii", ".raw")):
        return stem[:-4], name[-6:].lower()
    return stem, suffix.lower()


def printable(path: str) -> str:
    """A file name that is not UTF-8 cannot go into a table as it is."""
    return path if path.isascii() else path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def group_folder(folder: str, files: list[File]) -> list[Source]:
    """Files that are in none of the sources are not scans."""
    if {"__MACOSX", ".git"} & set(folder.split("/")):
        return []
    by_suffix: dict[str, dict[str, File]] = defaultdict(dict)
    for file in files:
        if not file.name.startswith("."):
            by_suffix[split_name(file.name)[1]][file.name] = file

    def having(suffixes: set[str]) -> list[File]:
        return sorted(file for suffix in suffixes & set(by_suffix) for file in by_suffix[suffix].values())

    sidecars = {_stem(file).casefold(): file for file in having({"json"})}
    sources = [
        Source(printable(file.path), "mesh", (file,), sidecars.get(_stem(file).casefold()))
        for file in having(_MESHES)
    ]
    sources += _volumes(having(VOLUMES), having(_RAW_DATA))
    name = printable(folder) or "."
    if maybe_dicom := having(set(by_suffix) - _NOT_DICOM):
        sources.append(Source(name, "dicom", tuple(maybe_dicom)))
    groups = _picture_groups(having(PICTURES))
    for group in groups:
        whole_folder = len(groups) == 1 and len(group) > 1 and not maybe_dicom
        sources.append(Source(name if whole_folder else printable(group[0].path), "pictures", group))
    return sources


def _stem(file: File) -> str:
    return split_name(file.name)[0]


def _volumes(files: list[File], raw_data: list[File]) -> list[Source]:
    """`a_mask.nii` goes with `a.nii`, and `mask.nii` with the folder's only other volume."""
    named_as_masks = {file: found for file in files if (found := _MASK_NAME.fullmatch(_stem(file)))}
    others = {_stem(file): file for file in files if file not in named_as_masks}
    only = next(iter(others.values())) if len(others) == 1 else None
    masks = {
        volume: mask for mask, found in named_as_masks.items() if (volume := others.get(found[1] or "", only))
    }
    data_by_stem = {_stem(file): file for file in raw_data}

    def with_data(file: File) -> tuple[File, ...]:
        if split_name(file.name)[1] not in _DETACHED_HEADERS:
            return (file,)
        return (file, data_by_stem[_stem(file)]) if _stem(file) in data_by_stem else (file, *raw_data)

    paired = set(masks.values())
    return [
        Source(printable(file.path), "volume", with_data(file), masks.get(file))
        for file in files
        if file not in paired
    ]


def _picture_groups(files: list[File]) -> list[tuple[File, ...]]:
    """A long run of names that differ only in their last number is a stack; other pictures stand alone."""
    runs = defaultdict(list)
    for file in files:
        runs[re.sub(r"\d+(?=\D*$)", "#", file.name)].append(file)
    stacks = [tuple(run) for run in runs.values() if len(run) >= _FEWEST_IN_A_STACK]
    return stacks + [(file,) for run in runs.values() if len(run) < _FEWEST_IN_A_STACK for file in run]
