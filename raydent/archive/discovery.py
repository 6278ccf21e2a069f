"""Find the sources of an archive: a folder, a manifest that lists its scans, or a single file."""

import posixpath
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

from raydent.archive import storage
from raydent.archive.listing import File, list_files, locate
from raydent.archive.options import parse_options
from raydent.archive.sources import Source, group_folder, printable, split_name
from raydent.archive.tables import Table, clean_path, read_table
from raydent.errors import UsageError

_LISTING_THREADS = 16


@dataclass
class Archive:
    root: str
    sources: list[Source]
    not_scans: int = 0
    """Files whose names show that they are not scans."""
    listing_errors: list[str] = field(default_factory=list)
    is_whole: bool = False
    """Was the root listed? A manifest says nothing of the scans that it leaves out."""
    mesh_stems: dict[str, list[str]] = field(default_factory=dict)
    """By folder, the names of all its meshes: together they may settle how single teeth are numbered."""

    def landmarks(self) -> list[str]:
        """A few paths that any machine which can see this archive will find."""
        return [
            locate(self.root, source.files[0].path)
            for source in (self.sources[0], self.sources[-1])
            if source.files
        ]


def discover(url: str) -> Archive:
    if not storage.is_file(url):
        return _checked(url, _from_folder)
    return _checked(url, _from_manifest if url.lower().endswith((".csv", ".tsv", ".parquet")) else _from_file)


def discover_one(url: str) -> Archive:
    """The scan in a file, or the scans directly in a folder."""
    return _checked(url, _from_file if storage.is_file(url) else partial(_from_folder, recursive=False))


def find_again(root: str, names: set[str]) -> dict[str, Source]:
    """The sources of these names that are still there. Only their own folders are listed."""
    folders = _Folders(root, {posixpath.dirname(name) for name in names})
    found = {name: source for name in names for source in folders.sources_at(name)}
    series = _Folders(root, {"" if name == "." else name for name in names - found.keys()})
    return found | {name: source for name in names - found.keys() for source in series.sources_at(name)}


def _checked(url: str, find: Callable[[str], Archive]) -> Archive:
    if not storage.exists(url):
        raise UsageError(f"{url} does not exist")
    archive = find(url)
    if not archive.sources:
        cause = (
            "; ".join(archive.listing_errors[:3])
            or f"its {archive.not_scans:,} file(s) are not meshes or volumes"
        )
        raise UsageError(f"Nothing in {url} can be annotated: {cause}")
    return archive


def _from_file(url: str) -> Archive:
    root, name = posixpath.split(url)
    folder = _Folders(root, {""})
    sources = folder.sources_at(name)
    return Archive(root, sources, not_scans=0 if sources else 1, mesh_stems=folder.mesh_stems)


def _from_folder(root: str, *, recursive: bool = True) -> Archive:
    listing = list_files(root, recursive=recursive)
    archive = Archive(root, [], listing.unusable, listing.errors, is_whole=True)
    for folder, files in sorted(listing.folders.items()):
        sources = group_folder(folder, files)
        archive.sources += sources
        archive.mesh_stems[folder] = _mesh_stems(sources)
        archive.not_scans += len(files) - len({file.path for source in sources for file in source.all_files})
    return archive


def _mesh_stems(sources: list[Source]) -> list[str]:
    return [
        split_name(source.files[0].name)[0]
        for source in sources
        if source.format == "mesh" and not source.labels
    ]


class _Folders:
    """Some folders' files and sources, under the spelling that a table's paths have."""

    def __init__(self, root: str, folders: set[str]) -> None:
        with ThreadPoolExecutor(_LISTING_THREADS) as pool:
            listings = list(pool.map(lambda folder: list_files(root, folder, recursive=False), folders))
        self.files: dict[str, File] = {}
        self.mesh_stems: dict[str, list[str]] = {}
        self._sources: dict[str, Source] = {}
        for folder, files in (item for listing in listings for item in listing.folders.items()):
            self.files |= {clean_path(file.path): file for file in files}
            sources = group_folder(folder, files)
            self.mesh_stems[folder] = _mesh_stems(sources)
            for source in sources:
                named = source.files if source.format in ("dicom", "pictures") else ()
                self._sources |= {
                    clean_path(path): source for path in (source.name, *(file.path for file in named))
                }

    def sources_at(self, path: str) -> list[Source]:
        """A slice stands for its whole series."""
        source = self._sources.get(clean_path(path))
        return [source] if source else []


def _from_manifest(url: str) -> Archive:
    root = posixpath.dirname(url)
    table = read_table(url, keys=("scan", "path"))
    paths, label_paths = (
        [path.removeprefix(f"{root}/") for path in table.paths(column)]
        for column in (
            "scan" if table.has("scan") else "path",
            "labels" if table.has("labels") else "label_file",
        )
    )
    folders = _Folders(root, {posixpath.dirname(path) for path in paths + label_paths if path})
    # A path that is not a file may be a folder of slices.
    series = _Folders(
        root, {"" if path == "." else path for path in paths if path and path not in folders.files}
    )

    sources: dict[str, Source] = {}
    columns = zip(
        paths, label_paths, *map(table.texts, ("case", "numbering", "unit", "spacing")), strict=True
    )
    for row, (path, label_path, case, *options) in enumerate(columns):
        if not path:
            raise table.error(row, "the scan's path is empty")
        # A path with nothing there gets a source with no files, which becomes a failed row.
        [source] = (
            folders.sources_at(path) or series.sources_at(path) or [Source(printable(path), "mesh", ())]
        )
        labels = (
            folders.files.get(label_path, File(label_path, 0, "missing")) if label_path else source.labels
        )
        source = _described(table, row, replace(source, labels=labels, case=case or None), options)
        if sources.setdefault(source.name, source) != source:
            raise table.error(row, f"{source.name} is listed before, with other values")
    return Archive(root, list(sources.values()), mesh_stems=folders.mesh_stems)


def _described(table: Table, row: int, source: Source, options: list[str]) -> Source:
    try:
        return replace(source, options=parse_options(*options))
    except UsageError as error:
        raise table.error(row, str(error)) from None
