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
# A data file may be text or zipped, although most files with these suffixes are something else.
_UNLIKELY_DATA = {"txt", "gz"}
DICOM_SUFFIXES = frozenset({"dcm", "dicom", "ima"})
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
        volumes = [file for file, suffix in suffixed if suffix in VOLUME_SUFFIXES]
        unknown = [file for file, suffix in suffixed if suffix not in self._not_dicom]
        data_files, surely_data = _data_files(volumes, files, set(unknown))
        sources = _volume_sources(volumes, data_files)
        name = printable(folder) or "."
        if maybe_dicom := tuple(file for file in unknown if file not in surely_data):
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


def _volume_sources(volumes: list[File], data_files: dict[File, list[File]]) -> list[Source]:
    masks = _masks(volumes)
    paired = set(masks.values())
    sources = []
    for file in volumes:
        if file in paired:
            continue
        mask = masks.get(file)
        data = data_files.get(file, []) + (data_files.get(mask, []) if mask else [])
        sources.append(Source(printable(file.path), "volume", (file, *dict.fromkeys(data)), mask))
    return sources


def _data_files(
    volumes: list[File], files: Sequence[File], unknown: set[File]
) -> tuple[dict[File, list[File]], set[File]]:
    """Return the files that each detached header may name, and those files that can be nothing but data.

    `a.nhdr` takes `a.raw`, `a.dat` and the like. A header with no such file takes every file that could be data.
    `unknown` holds the files whose suffixes do not say what they are.
    """
    headers = [file for file in volumes if suffix_of(file) in _DETACHED_HEADERS]
    if not headers:
        return {}, set()
    likely = [
        file
        for file in files
        if suffix_of(file) in _RAW_DATA or (file in unknown and suffix_of(file) not in DICOM_SUFFIXES)
    ]
    unlikely = [file for file in files if suffix_of(file) in _UNLIKELY_DATA]
    by_stem = defaultdict(list)
    for file in likely:
        by_stem[stem_of(file).casefold()].append(file)
    namesakes = {header: by_stem[stem_of(header).casefold()] for header in headers}

    surely_data = {file for own in namesakes.values() if len(own) == 1 for file in own}
    spare = set(likely).difference(*namesakes.values())
    if len(spare) <= sum(not own for own in namesakes.values()):
        surely_data |= spare
    return {header: own or likely + unlikely for header, own in namesakes.items()}, surely_data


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
