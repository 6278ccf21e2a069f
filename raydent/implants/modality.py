"""CBCT as a modality: how its files are grouped by their names. `reading/dispatch.py` opens them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

from raydent.archive.listing import File
from raydent.archive.sources import Source, printable, stem_of, suffix_of
from raydent.archive.staging import Staged
from raydent.stages.modality import Contents, Modality

VOLUME = "volume"
"""The form of a `CbctScan`."""

VOLUME_SUFFIXES = frozenset({"nii", "nii.gz", "nrrd", "nhdr", "mha", "mhd"})
_DETACHED_HEADERS = {"nhdr", "mhd"}
_RAW_DATA = {"raw", "zraw", "raw.gz"}
_PICTURES = {"png", "jpg", "jpeg"}
# DICOM comes under any suffix or none, so it is easier to say what it is not.
_NOT_DICOM = """
    7z app avi bak bat bmp cfg chm config css csv db dll doc docx dylib exe gif gz htm html ico inf ini jar js json
    lnk log md mov mp4 msi mtl npy npz parquet pdf py rar rtf safetensors sh so tar tif tiff tsv txt xls xlsx xml
    yaml yml zip
"""
_MASK_NAME = re.compile(r"(?:(.+)[ _.-])?(?:mask|labels?|seg|cylinder)", re.IGNORECASE)
_FEWEST_IN_A_STACK = 8


class Cbct(Modality):
    plural = "CBCT volumes"
    formats: ClassVar = {
        "volume": "volume file(s)",
        "dicom": "possible DICOM folder(s)",
        "pictures": "picture(s) or stack(s)",
    }
    suffixes = VOLUME_SUFFIXES | _RAW_DATA | _PICTURES
    _not_dicom = suffixes | set(_NOT_DICOM.split())

    def group(self, folder: str, files: Sequence[File]) -> list[Source]:
        """All that might be DICOM is one source, since only its headers can tell how many volumes it holds."""
        suffixed = [(file, suffix_of(file)) for file in files]
        sources = _volume_files(
            [file for file, suffix in suffixed if suffix in VOLUME_SUFFIXES],
            [file for file, suffix in suffixed if suffix in _RAW_DATA],
        )
        name = printable(folder) or "."
        if maybe_dicom := tuple(file for file, suffix in suffixed if suffix not in self._not_dicom):
            sources.append(Source(name, "dicom", maybe_dicom))
        stacks = _picture_stacks([file for file, suffix in suffixed if suffix in _PICTURES])
        for stack in stacks:
            is_whole_folder = len(stacks) == 1 and len(stack) > 1 and not maybe_dicom
            sources.append(Source(name if is_whole_folder else printable(stack[0].path), "pictures", stack))
        return sources

    def key(self, source: Source, context: Hashable) -> Hashable:
        return source.files, source.options.spacing_mm

    def open(self, source: Source, staged: Staged, context: Any) -> Contents:
        from raydent.implants.reading.dispatch import open_source

        return open_source(source, staged)


CBCT = Cbct()


def _volume_files(files: list[File], raw_data: list[File]) -> list[Source]:
    masks = _masks(files)
    paired = set(masks.values())
    data_by_stem = {stem_of(file): file for file in raw_data}

    def with_data(file: File) -> tuple[File, ...]:
        if suffix_of(file) not in _DETACHED_HEADERS:
            return (file,)
        return (file, data_by_stem[stem_of(file)]) if stem_of(file) in data_by_stem else (file, *raw_data)

    return [
        Source(printable(file.path), "volume", with_data(file), masks.get(file))
        for file in files
        if file not in paired
    ]


def _masks(files: list[File]) -> dict[File, File]:
    """Pair `a_mask.nii` with `a.nii`, and `mask.nii` with the folder's only other volume.

    A mask that names another volume is never paired, since it may be another patient's.
    """
    named_for = {file: found[1] for file in files if (found := _MASK_NAME.fullmatch(stem_of(file)))}
    volumes = {stem_of(file).casefold(): file for file in files if file not in named_for}
    masks: dict[File, File] = {}
    for mask, name in named_for.items():
        if name is None and len(volumes) == 1:
            masks.setdefault(next(iter(volumes.values())), mask)
        elif name is not None and name.casefold() in volumes:
            masks[volumes[name.casefold()]] = mask
    return masks


def _picture_stacks(files: list[File]) -> list[tuple[File, ...]]:
    """A long run of names that differ only in their last number is a stack; other pictures stand alone."""
    runs = defaultdict(list)
    for file in files:
        runs[re.sub(r"\d+(?=\D*$)", "#", file.name)].append(file)
    stacks = [tuple(run) for run in runs.values() if len(run) >= _FEWEST_IN_A_STACK]
    return stacks + [(file,) for run in runs.values() if len(run) < _FEWEST_IN_A_STACK for file in run]
