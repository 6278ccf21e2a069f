"""Find the sources of an archive: a folder, a manifest that lists its scans, or a single file. No scan is opened."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from raydent.archive import storage
from raydent.archive.listing import File, excluding, list_files, locate
from raydent.archive.manifest import Stated, read_manifest
from raydent.archive.sources import Source, printable
from raydent.archive.zip_index import ZipIndex
from raydent.errors import UsageError
from raydent.scans.folders import Folders

_MANIFEST_SUFFIXES = (".csv", ".tsv", ".parquet")


@dataclass
class Archive:
    root: str
    sources: list[Source] = field(default_factory=list)
    folders: dict[str, list[Source]] = field(default_factory=dict)
    """All sources of the folders that were listed, also those that a manifest leaves out."""
    stated: dict[str, Stated] = field(default_factory=dict)
    """What manifests say of each source."""
    not_scans: int = 0
    """Files whose names show that they are not scans."""
    listing_errors: list[str] = field(default_factory=list)
    is_whole: bool = False
    """Was the root listed? A manifest says nothing of the scans that it leaves out."""

    def sample_paths(self) -> list[str]:
        """Return a few paths that any machine which can see this archive will find."""
        files = [source.files[0] for source in (self.sources[0], self.sources[-1]) if source.files]
        return [locate(self.root, file.zip_path or file.path) for file in files]


def discover(
    url: str,
    remembered: Mapping[str, Stated] | None = None,
    *,
    exclude: Sequence[str] = (),
    zips: ZipIndex | None = None,
) -> Archive:
    """List an archive, and apply what its manifest and the `remembered` earlier manifests say of its sources."""
    zips = zips or ZipIndex()
    find: Callable[[str, ZipIndex], Archive]
    if not storage.is_file(url):
        find = partial(_from_folder, exclude=exclude)
    elif url.lower().endswith(_MANIFEST_SUFFIXES):
        find = _from_manifest
    else:
        find = _from_file
    archive = _checked(url, find, zips)
    _apply_statements(archive, remembered or {}, zips)
    return archive


def discover_one(url: str) -> Archive:
    """Find the scan in a file, or the scans directly in a folder."""
    return _checked(
        url, _from_file if storage.is_file(url) else partial(_from_folder, recursive=False), ZipIndex()
    )


def _checked(url: str, find: Callable[[str, ZipIndex], Archive], zips: ZipIndex) -> Archive:
    if not storage.exists(url):
        raise UsageError(f"{url} does not exist")
    archive = find(url, zips)
    if not archive.sources:
        cause = "; ".join(archive.listing_errors[:3]) or f"its {archive.not_scans:,} file(s) are not scans"
        raise UsageError(f"Nothing in {url} can be annotated: {cause}")
    return archive


def _from_file(url: str, zips: ZipIndex) -> Archive:
    root, name = posixpath.split(url)
    folders = Folders(root, zips)
    sources = folders.sources_at([name]).get(name, [])
    return Archive(root, sources, folders.sources, not_scans=0 if sources else 1)


def _from_folder(
    root: str, zips: ZipIndex, *, exclude: Sequence[str] = (), recursive: bool = True
) -> Archive:
    listing = list_files(root, recursive=recursive, is_excluded=excluding(exclude))
    folders = Folders(root, zips, exclude)
    folders.add(listing.folders)
    if recursive:
        folders.open_zips(folders.zips)
    sources = [source for _, own in sorted(folders.sources.items()) for source in own]
    in_sources = len({file.path for source in sources for file in source.all_files})
    return Archive(
        root,
        sources,
        folders.sources,
        not_scans=listing.unusable + folders.file_count - in_sources,
        listing_errors=listing.errors + folders.errors,
        is_whole=True,
    )


def _from_manifest(url: str, zips: ZipIndex) -> Archive:
    table, rows = read_manifest(url)
    folders = Folders(posixpath.dirname(url), zips)
    found = folders.sources_at(path for path, _ in rows)
    archive = Archive(folders.root, folders=folders.sources)
    for row, (path, stated) in enumerate(rows):
        # A path with nothing there gets a source with no files, which becomes a failed row.
        for source in found.get(path) or [Source(printable(path), "", ())]:
            if source.name not in archive.stated:
                archive.sources.append(source)
            if archive.stated.setdefault(source.name, stated) != stated:
                raise table.error(row, f"{source.name} is listed before, with other values")
    return archive


def _apply_statements(archive: Archive, remembered: Mapping[str, Stated], zips: ZipIndex) -> None:
    """Give each source its stated options and label file. A cell that is empty now keeps its earlier value."""
    archive.stated = dict(remembered) | {
        name: stated.over(remembered.get(name, Stated())) for name, stated in archive.stated.items()
    }
    if not archive.stated:
        return
    folders = Folders(archive.root, zips)
    if archive.is_whole:
        # An earlier manifest may have named scans outside the root, which are still part of the archive.
        archive.sources += folders.named(filter(_is_outside, archive.stated)).values()
        archive.folders |= folders.sources
    statements = [archive.stated.get(source.name, Stated()) for source in archive.sources]
    label_files = folders.files_at(stated.labels for stated in statements if stated.labels)
    for index, stated in enumerate(statements):
        source = archive.sources[index]
        labels = source.labels
        if stated.labels:
            labels = label_files.get(stated.labels, File(stated.labels, 0, "missing"))
        archive.sources[index] = replace(source, labels=labels, options=stated.options)


def _is_outside(path: str) -> bool:
    return path.startswith(("/", "../")) or storage.is_remote(path)
