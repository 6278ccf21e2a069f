"""The files of an archive, folder by folder, with what shows that one has changed. No file is opened."""

import errno
import os
import posixpath
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from raydent.archive import storage
from raydent.archive.output_folders import MARKERS

# In a folder that raydent wrote, these could be taken for scans. Anything else there is listed as usual.
_OWN_ENTRIES = {"attachments", "journal", "learning-curve.png", "lock", "pictures", "runs", "unfinished"}
_FILES_OF_A_MODEL = {"model.json", "model.safetensors"}


class File(NamedTuple):
    path: str
    """Relative to the archive, unless a manifest named a place outside it."""
    size: int
    version: str
    """The time of the last change, or the ETag."""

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


def list_files(root: str, folder: str = "", *, recursive: bool = True) -> Listing:
    """List the files of a folder under `root`, on a disk or on S3."""
    url = locate(root, folder).rstrip("/") or "/"
    if storage.is_remote(url):
        return _list_objects(url, folder, recursive)
    return _list_local(url, folder, recursive)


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


def _list_local(url: str, top: str, recursive: bool) -> Listing:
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
            if entry.name in own:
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
