"""The folders of an archive, those in its ZIPs among them, with each one's files grouped into sources."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from raydent.archive import unread_formats
from raydent.archive.listing import File, list_files
from raydent.archive.sources import Source, printable, suffix_of
from raydent.archive.tables import clean_path
from raydent.archive.zip_index import ZipIndex
from raydent.archive.zips import ZipContents, is_zip
from raydent.stages.registry import modalities

_LISTING_THREADS = 16
_FOLDERS_OF_OTHER_PROGRAMS = {"__MACOSX", ".git"}
_MAY_BE_PART_OF_A_SCAN = {"gz"}  # such as the data of a detached header
_ZIP_IN_PATH = re.compile(r"\.zip(?=/|$)", re.IGNORECASE)


def _is_another_programs(folder: str) -> bool:
    return not _FOLDERS_OF_OTHER_PROGRAMS.isdisjoint(folder.split("/"))


def group_folder(folder: str, files: Sequence[File]) -> list[Source]:
    """Have each modality group one folder's files. Files that end in no source are not scans."""
    if _is_another_programs(folder):
        return []
    visible = [(file, suffix_of(file)) for file in sorted(files) if not file.name.startswith(".")]
    all_modalities = list(dict.fromkeys(modalities().values()))
    claimed = {suffix for modality in all_modalities for suffix in modality.suffixes}
    unread = unread_formats.SUFFIXES - claimed
    sources = []
    for modality in all_modalities:
        not_offered = (claimed - modality.suffixes) | (unread - _MAY_BE_PART_OF_A_SCAN)
        if offered := [file for file, suffix in visible if suffix not in not_offered]:
            sources += modality.group(folder, offered)
    taken = {file for source in sources for file in source.files}
    for file, suffix in visible:
        if suffix in unread and file not in taken:
            sources.append(Source(printable(file.path), "", (file,), problem=unread_formats.problem_of(file)))
    return sources


class Folders:
    """Each folder is listed once, when it is first needed."""

    def __init__(self, root: str, index: ZipIndex, exclude: Sequence[str] = ()) -> None:
        self.root = root
        self.sources: dict[str, list[Source]] = {}
        self.zips: dict[str, File] = {}
        """Those that have been found, by their cleaned paths."""
        self.errors: list[str] = []
        """ZIPs that storage could not supply."""
        self._index = index
        self._exclude = exclude
        self._files: dict[str, list[File]] = {}
        self._listed: set[str] = set()
        self._in_zip: dict[str, list[Source]] = {}

    @property
    def file_count(self) -> int:
        """The number of files that have been found. A ZIP counts as the files in it."""
        return sum(map(len, self._files.values()))

    def add(self, folders: Mapping[str, Sequence[File]]) -> list[Source]:
        """Group the files of some listed folders, and return their sources. ZIPs wait for `open_zips`."""
        for folder, files in folders.items():
            zips = [] if _is_another_programs(folder) else list(filter(is_zip, files))
            self.zips |= {clean_path(file.path): file for file in zips}
            self._files[folder] = sorted(set(files) - set(zips)) if zips else list(files)
            self.sources[folder] = group_folder(folder, self._files[folder])
        return [source for folder in folders for source in self.sources[folder]]

    def open_zips(self, paths: Iterable[str]) -> None:
        """Add the folders inside those of these cleaned paths that are ZIPs."""
        new = [path for path in set(paths) if path in self.zips and path not in self._in_zip]
        for path, contents in zip(
            new,
            self._index.contents(self.root, [self.zips[path] for path in new], self._exclude),
            strict=True,
        ):
            if isinstance(contents, OSError):
                self.errors.append(f"{printable(path)}: {contents.strerror}")
                self._in_zip[path] = []
            else:
                self._in_zip[path] = self._add_zip(contents)

    def _add_zip(self, contents: ZipContents) -> list[Source]:
        inside = defaultdict(list)
        for file in contents.files:
            inside[posixpath.dirname(file.path)].append(file)
        sources = self.add(inside)
        for path, problem in contents.problems.items():
            self.sources[path] = [Source(printable(path), "", (), problem=problem)]
            sources += self.sources[path]
        return sources

    def sources_at(self, paths: Iterable[str]) -> dict[str, list[Source]]:
        """Return the sources at each path. A file stands for its whole source, and a ZIP for all that is in it."""
        wanted = list(paths)
        files = self.files_at(wanted)
        # A path that is not a file may be a folder of slices.
        self._list({"" if path == "." else path for path in wanted if path not in files})
        by_path = {
            clean_path(path): [source]
            for sources in self.sources.values()
            for source in sources
            for path in (source.name, *(file.path for file in source.files))
        }
        by_path |= self._in_zip
        return {path: by_path[clean_path(path)] for path in wanted if clean_path(path) in by_path}

    def named(self, names: Iterable[str]) -> dict[str, Source]:
        """Return the sources of these names that are still there."""
        found = self.sources_at(names)
        return {name: source for name, sources in found.items() for source in sources if source.name == name}

    def files_at(self, paths: Iterable[str]) -> dict[str, File]:
        """Return the file at each path that has one."""
        wanted = list(paths)
        zips = {path[: found.end()] for path in wanted for found in _ZIP_IN_PATH.finditer(path)}
        self._list({posixpath.dirname(path) for path in (*wanted, *zips)})
        self.open_zips(map(clean_path, zips))
        files = {clean_path(file.path): file for own in self._files.values() for file in own}
        return {path: files[clean_path(path)] for path in wanted if clean_path(path) in files}

    def _list(self, folders: set[str]) -> None:
        new = folders - self._listed - self._files.keys()
        self._listed |= new
        with ThreadPoolExecutor(_LISTING_THREADS) as pool:
            for listing in pool.map(partial(list_files, self.root, recursive=False), new):
                self.add(listing.folders)
