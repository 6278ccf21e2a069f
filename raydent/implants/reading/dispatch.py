"""The one place that chooses a reader for CBCT files. The commands and `read_volume` share it."""

import os
import posixpath
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from raydent.archive.listing import list_files
from raydent.archive.options import ReadOptions
from raydent.archive.sources import Source, printable
from raydent.archive.staging import Staged
from raydent.errors import Reason, ScanError, UsageError
from raydent.implants.modality import CBCT, VOLUME
from raydent.implants.reading.dicom.finding import find_volumes
from raydent.implants.reading.dicom.series import read_series
from raydent.implants.reading.geometry import Spacing
from raydent.implants.reading.pictures import read_pictures
from raydent.implants.reading.repairs import DAMAGED_FILES
from raydent.implants.reading.volume_files import read_volume_file
from raydent.implants.volume import CbctScan, Volume
from raydent.scans.folders import group_folder
from raydent.stages.modality import Contents, Kind, Scan, UnreadScan


def open_source(source: Source, staged: Staged, *, only_cbct: bool = True) -> Contents:
    """Find the scans in a source of any CBCT format. Only DICOM's headers are read now.

    With `only_cbct`, reading a photograph or a label map raises.
    """
    spacing_mm = source.options.spacing_mm

    def unread(name: str, read: Callable[..., Volume], flags: tuple[str, ...] = ()) -> UnreadScan:
        def scan() -> Scan:
            volume = read(spacing_mm=spacing_mm, only_cbct=only_cbct)
            content = CbctScan(replace(volume, flags=volume.flags + flags), staged.labels, spacing_mm)
            return Scan(name, Kind.CBCT, VOLUME, content, fingerprint=volume.fingerprint)

        return UnreadScan(name, Kind.CBCT, scan)

    if source.format == "volume":
        return Contents([unread(source.name, partial(read_volume_file, staged.files[0]))])
    if source.format == "pictures":
        return Contents([unread(source.name, partial(read_pictures, staged.files))])

    found = find_volumes(staged.files)
    # A slice lost from either end leaves no gap to show for it.
    is_damaged = any(error.reason.status == "failed" for _, error in found.rejected)
    scans = []
    for series in found.volumes:
        name = f"{source.name}#{series.tag}" if len(found.volumes) > 1 else source.name
        scan = unread(name, partial(read_series, series), (DAMAGED_FILES,) if is_damaged else ())
        scans.append(scan._replace(file_names={path.name for path in series.files}))
    for path, error in found.rejected:
        name = posixpath.join("" if source.name == "." else source.name, printable(path.name))
        scans.append(UnreadScan(name, Kind.UNKNOWN, partial(Scan, name, error=error), {path.name}))
    return Contents(scans, found.ignored)


def read_volume(path: str | os.PathLike[str], *, spacing_mm: Spacing = None) -> Volume:
    """Read a file, or a folder that holds exactly one volume, which may be a mask.

    Pictures beside a volume are passed over.
    """
    path = Path(path)
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    folder = path if path.is_dir() else path.parent
    files = list_files(str(folder), recursive=False).folders[""]
    wanted = [file for file in files if path.is_dir() or file.name == path.name]
    sources = [source for source in group_folder("", wanted) if source.format in CBCT.formats]

    def scans_in(source: Source) -> list[UnreadScan]:
        staged = Staged([folder / file.path for file in source.files], None)
        with_spacing = replace(source, options=ReadOptions(spacing_mm=spacing_mm))
        return open_source(with_spacing, staged, only_cbct=False).scans

    scans = [scan for source in sources if source.format != "pictures" for scan in scans_in(source)]
    pictures = tuple(file for source in sources if source.format == "pictures" for file in source.files)
    if pictures and not scans:
        scans = scans_in(Source(path.name, "pictures", pictures))
    volumes = [scan for scan in scans if scan.kind == Kind.CBCT]
    if len(volumes) > 1:
        raise UsageError(
            f"{path.name} holds {len(volumes)} volumes; name one file, or use `raydent annotate`"
        )
    if not scans:
        raise ScanError(
            Reason.NOT_CBCT, f"{path.name} holds no CBCT as DICOM, NIfTI, NRRD, MetaImage, PNG or JPEG"
        )
    scan = (volumes or scans)[0].read()
    if scan.error:
        raise scan.error
    return scan.content.volume
