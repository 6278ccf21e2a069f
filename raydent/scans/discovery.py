"""Find the sources of an archive: a folder, a manifest that lists its scans, or a single file. No scan is opened."""

import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

from raydent.archive import storage
from raydent.archive.listing import File, list_files, locate
from raydent.archive.manifest import Stated, read_manifest
from raydent.archive.sources import Source, printable, suffix_of
from raydent.archive.tables import clean_path
from raydent.errors import UsageError
from raydent.stages.registry import modalities

_LISTING_THREADS = 16
_MANIFEST_SUFFIXES = (".csv", ".tsv", ".parquet")
_FOLDERS_OF_OTHER_PROGRAMS = {"__MACOSX", ".git"}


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
        ends = (self.sources[0], self.sources[-1])
        return [locate(self.root, source.files[0].path) for source in ends if source.files]


def discover(url: str, remembered: Mapping[str, Stated] | None = None) -> Archive:
    """List an archive, and apply what its manifest and the `remembered` earlier manifests say of its sources."""
    if not storage.is_file(url):
        find = _from_folder
    elif url.lower().endswith(_MANIFEST_SUFFIXES):
        find = _from_manifest
    else:
        find = _from_file
    archive = _checked(url, find)
    _apply_statements(archive, remembered or {})
    return archive


def discover_one(url: str) -> Archive:
    """Find the scan in a file, or the scans directly in a folder."""
    return _checked(url, _from_file if storage.is_file(url) else partial(_list_folder, recursive=False))


def find_again(root: str, names: Iterable[str]) -> dict[str, Source]:
    """Return the sources of these names that are still there. Only their own folders are listed."""
    return _Folders(root).sources_at(names)


def group_folder(folder: str, files: Sequence[File]) -> list[Source]:
    """Have each modality group one folder's files. Files that end in no source are not scans."""
    if _FOLDERS_OF_OTHER_PROGRAMS & set(folder.split("/")):
        return []
    visible = [(file, suffix_of(file)) for file in sorted(files) if not file.name.startswith(".")]
    each = list(dict.fromkeys(modalities().values()))
    sources = []
    for modality in each:
        taken = {suffix for other in each for suffix in other.suffixes} - modality.suffixes
        if offered := [file for file, suffix in visible if suffix not in taken]:
            sources += modality.group(folder, offered)
    return sources


def _checked(url: str, find: Callable[[str], Archive]) -> Archive:
    if not storage.exists(url):
        raise UsageError(f"{url} does not exist")
    archive = find(url)
    if not archive.sources:
        cause = "; ".join(archive.listing_errors[:3]) or f"its {archive.not_scans:,} file(s) are not scans"
        raise UsageError(f"Nothing in {url} can be annotated: {cause}")
    return archive


def _from_file(url: str) -> Archive:
    root, name = posixpath.split(url)
    folders = _Folders(root)
    sources = list(folders.sources_at([name]).values())
    return Archive(root, sources, folders.sources, not_scans=0 if sources else 1)


def _from_folder(url: str) -> Archive:
    return _list_folder(url, recursive=True)


def _list_folder(root: str, *, recursive: bool) -> Archive:
    listing = list_files(root, recursive=recursive)
    archive = Archive(root, not_scans=listing.unusable, listing_errors=listing.errors, is_whole=True)
    for folder, files in sorted(listing.folders.items()):
        sources = archive.folders[folder] = group_folder(folder, files)
        archive.sources += sources
        archive.not_scans += len(files) - len({file.path for source in sources for file in source.all_files})
    return archive


def _from_manifest(url: str) -> Archive:
    table, rows = read_manifest(url)
    folders = _Folders(posixpath.dirname(url))
    found = folders.sources_at(path for path, _ in rows)
    archive = Archive(folders.root, folders=folders.sources)
    for row, (path, stated) in enumerate(rows):
        # A path with nothing there gets a source with no files, which becomes a failed row.
        source = found.get(path) or Source(printable(path), "", ())
        if source.name not in archive.stated:
            archive.sources.append(source)
        if archive.stated.setdefault(source.name, stated) != stated:
            raise table.error(row, f"{source.name} is listed before, with other values")
    return archive


def _apply_statements(archive: Archive, remembered: Mapping[str, Stated]) -> None:
    """Give each source its stated options and label file. A cell that is empty now keeps its earlier value."""
    archive.stated = dict(remembered) | {
        name: stated.over(remembered.get(name, Stated())) for name, stated in archive.stated.items()
    }
    if not archive.stated:
        return
    folders = _Folders(archive.root)
    if archive.is_whole:
        # An earlier manifest may have named scans outside the root, which are still part of the archive.
        listed = {source.name for source in archive.sources}
        outside = [name for name in archive.stated if name not in listed and _is_outside(name)]
        archive.sources += folders.sources_at(outside).values()
        archive.folders |= folders.sources
    statements = [archive.stated.get(source.name, Stated()) for source in archive.sources]
    folders.list({posixpath.dirname(stated.labels) for stated in statements if stated.labels})
    for index, stated in enumerate(statements):
        source = archive.sources[index]
        labels = source.labels
        if stated.labels:
            labels = folders.files.get(stated.labels, File(stated.labels, 0, "missing"))
        archive.sources[index] = replace(source, labels=labels, options=stated.options)


def _is_outside(path: str) -> bool:
    return path.startswith(("/", "../")) or storage.is_remote(path)


class _Folders:
    """Some folders of an archive, each listed once. Paths are looked up as `clean_path` spells them."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.files: dict[str, File] = {}
        self.sources: dict[str, list[Source]] = {}
        self._listed: set[str] = set()
        self._by_path: dict[str, Source] = {}

    def list(self, folders: set[str]) -> None:
        new = folders - self._listed
        self._listed |= new
        with ThreadPoolExecutor(_LISTING_THREADS) as pool:
            for listing in pool.map(partial(list_files, self.root, recursive=False), new):
                for folder, files in listing.folders.items():
                    self._add(folder, files)

    def sources_at(self, paths: Iterable[str]) -> dict[str, Source]:
        """Return the source at each path that has one. Any file of a source stands for all of it."""
        cleaned = {path: clean_path(path) for path in paths}
        self.list({posixpath.dirname(path) for path in cleaned})
        # A path that is not a file may be a folder of slices.
        self.list({"" if path == "." else path for path in cleaned if cleaned[path] not in self.files})
        return {path: self._by_path[clean] for path, clean in cleaned.items() if clean in self._by_path}

    def _add(self, folder: str, files: Sequence[File]) -> None:
        self.files |= {clean_path(file.path): file for file in files}
        self.sources[folder] = group_folder(folder, files)
        for source in self.sources[folder]:
            for path in (source.name, *(file.path for file in source.files)):
                self._by_path[clean_path(path)] = source
