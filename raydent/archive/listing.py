"""The files of an archive, folder by folder, with what shows that one has changed. No file is opened."""

import errno
import os
import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from raydent.archive import storage
from raydent.archive.output_folders import MARKERS

# In a folder that raydent wrote, these could be taken for scans. Anything else there is listed as usual.
_OWN_ENTRIES = {"attachments", "journal", "learning-curve.png", "lock", "pictures", "runs", "unfinished"}
_FILES_OF_A_MODEL = {"model.json", "model.safetensors"}
# Copies that file servers and desktops keep of files that were changed or deleted.
_NEVER_LISTED = (
    ".snapshot",
    ".snapshots",
    "~snapshot",
    "#snapshot",
    ".zfs",
    ".Trash*",
    "$RECYCLE.BIN",
    "#recycle",
    "@eaDir",
)


class Member(NamedTuple):
    """Where a file lies in a ZIP, and how it is compressed."""

    offset: int
    method: int
    compressed_size: int
    size: int
    crc: int


class File(NamedTuple):
    path: str
    """Relative to the archive, unless a manifest named a place outside it."""
    size: int
    version: str
    """The time of the last change, or the ETag."""
    zip_path: str = ""
    """The ZIP that holds it, if any; the outermost, where one holds another."""
    members: tuple[Member, ...] = ()
    """Its place in that ZIP, after those of any ZIPs in between."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass
class Listing:
    folders: dict[str, list[File]] = field(default_factory=lambda: defaultdict(list))
    unusable: int = 0
    """Broken links, pipes and the like."""
    errors: list[str] = field(default_factory=list)
    """What could not be listed. While there is any, a missing scan may not be gone."""


def locate(root: str, path: str) -> str:
    """Return the URL of a path in an archive."""
    return path if storage.is_remote(path) else storage.join(root, path)


def excluding(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of whether a path matches one of these globs, or lies in a folder that does.

    A glob may match from any folder down, and in any letter case. Snapshots and recycle bins always match.

    >>> is_excluded = excluding(["*_bite.stl", "2019/old"])
    >>> [is_excluded(path) for path in ("p/A_Bite.stl", "2019/old/p/a.stl", "2019/older/a.stl")]
    [True, True, False]
    """
    globs = [re.escape(pattern.strip("/")) for pattern in (*filter(None, patterns), *_NEVER_LISTED)]
    wildcards = "|".join(globs).replace(r"\*\*", ".*").replace(r"\*", "[^/]*").replace(r"\?", "[^/]")
    matches = re.compile(f"(?:^|/)(?:{wildcards})(?:/|$)", re.IGNORECASE).search
    return lambda path: matches(path) is not None


def list_files(
    root: str, folder: str = "", *, recursive: bool = True, is_excluded: Callable[[str], bool] | None = None
) -> Listing:
    """List the files of a folder under `root`, on a disk or on S3."""
    url = locate(root, folder).rstrip("/") or "/"
    if storage.is_remote(url):
        listing = _list_objects(url, folder, recursive)
    else:
        listing = _list_local(url, folder, recursive, is_excluded)
    if is_excluded:
        for name, files in listing.folders.items():
            listing.folders[name] = [file for file in files if not is_excluded(file.path)]
    return listing


def _list_objects(url: str, folder: str, recursive: bool) -> Listing:
    with storage.opened(url) as store:
        objects: dict[str, Any] = store.find(url, maxdepth=None if recursive else 1, detail=True)
    listing, prefix = Listing(), url.removeprefix("s3://") + "/"
    for key, about in objects.items():
        if key.startswith(prefix) and not key.endswith("/"):
            path = posixpath.join(folder, key.removeprefix(prefix))
            listing.folders[posixpath.dirname(path)].append(File(path, about["size"], about["ETag"]))
    own = tuple(
        posixpath.join(name, entry, "")
        for name, files in listing.folders.items()
        for entry in _own_entries(files)
    )
    if own:
        listing.folders = {
            name: [file for file in files if not f"{file.path}/".startswith(own)]
            for name, files in listing.folders.items()
        }
    return listing


def _list_local(url: str, top: str, recursive: bool, is_excluded: Callable[[str], bool] | None) -> Listing:
    listing, seen = Listing(), set()
    waiting = deque([(url, top)])
    while waiting:
        path, folder = waiting.popleft()
        try:
            status = os.stat(path)  # noqa: PTH116
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            files, subfolders = _scan_folder(path, folder, listing)
        except OSError as error:
            listing.errors.append(f"{folder or '.'}: {error.strerror}")
            continue
        own = _own_entries(files)
        listing.folders[folder] = [file for file in files if file.name not in own]
        if not recursive:
            break
        for entry in subfolders:
            if entry.name in own or (is_excluded and is_excluded(posixpath.join(folder, entry.name))):
                continue
            # Links wait until the end, so that a folder is found under its real name if it has one here.
            add = waiting.append if entry.is_symlink() else waiting.appendleft
            add((entry.path, posixpath.join(folder, entry.name)))
    return listing


def _scan_folder(path: str, folder: str, listing: Listing) -> tuple[list[File], list[os.DirEntry[str]]]:
    files, subfolders, prefix = [], [], posixpath.join(folder, "")
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        try:
            if entry.is_file():
                status = entry.stat()
                files.append(File(prefix + entry.name, status.st_size, str(status.st_mtime_ns)))
            elif entry.is_dir():
                subfolders.append(entry)
            else:
                listing.unusable += 1
        except OSError as error:
            if error.errno not in (errno.ELOOP, errno.ENOENT):
                raise
            listing.unusable += 1
    return files, subfolders


def _own_entries(files: list[File]) -> set[str]:
    """Return the names to pass over in a folder with these files."""
    names = {file.name for file in files}
    return _OWN_ENTRIES if names & MARKERS or names >= _FILES_OF_A_MODEL else set()
