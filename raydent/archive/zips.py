"""ZIP files as folders. Listing one reads only its directory, and a worker later inflates just the files it needs."""

import errno
import io
import lzma
import shutil
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NamedTuple

from raydent.archive import storage
from raydent.archive.listing import File, Member, locate
from raydent.archive.sources import Problem, suffix_of
from raydent.errors import Reason, ScanError

MAX_FILES = 500_000
MAX_DEPTH = 3
MAX_INNER_ZIP_BYTES = 4_000_000_000
# A ZIP may unpack to this many times its own size, and any ZIP to a gigabyte.
MAX_INFLATION = 200
_ALWAYS_ALLOWED_BYTES = 1_000_000_000
_MAX_DIRECTORY_BYTES = 200 * MAX_FILES
_BLOCK_BYTES = 1 << 20
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED = 0x1
# Of a file's own header: its signature, and the lengths of the two fields that lie between it and the data.
_HEADER = struct.Struct("<4s22xHH")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    ValueError,
    NotImplementedError,
)


class ZipContents(NamedTuple):
    files: list[File]
    """Its files, and those of the ZIPs in it. Each path starts with the ZIP's."""
    problems: dict[str, Problem]
    """By path, the ZIPs that cannot be read: this one, or some in it."""


def is_zip(file: File) -> bool:
    return suffix_of(file) == "zip" and not file.name.startswith(".")


def list_zip(root: str, file: File) -> ZipContents:
    """List a ZIP of an archive. Raises `OSError` if storage cannot supply it."""
    lister = _Lister(file)
    with _opened(locate(root, file.path)) as stream:
        lister.add(file, stream)
    return ZipContents(list(lister.files.values()), lister.problems)


class _Lister:
    def __init__(self, outermost: File) -> None:
        self.files: dict[str, File] = {}
        self.problems: dict[str, Problem] = {}
        self._outermost = outermost.path
        # Shared with the ZIPs inside, so that nesting does not multiply the limits.
        self._files_left = MAX_FILES
        self._bytes_left = max(_ALWAYS_ALLOWED_BYTES, MAX_INFLATION * outermost.size)

    def add(self, file: File, stream: IO[bytes]) -> None:
        """List the ZIP that `stream` holds, or note why that cannot be done."""
        try:
            with _naming_damage(file):
                files = self._files_in(file, stream)
            for inner in files:
                if is_zip(inner):
                    self._add_inner(inner, stream)
                else:
                    self.files[inner.path] = inner
        except ScanError as error:
            self.problems[file.path] = Problem(error.reason, error.message)

    def _add_inner(self, file: File, outer: IO[bytes]) -> None:
        if len(file.members) >= MAX_DEPTH or file.size > MAX_INNER_ZIP_BYTES:
            limits = f"{MAX_DEPTH} levels and {MAX_INNER_ZIP_BYTES:,} bytes"
            message = f"{file.name} is past the limits for a ZIP in a ZIP, {limits}; unpack the outer one"
            self.problems[file.path] = Problem(Reason.TOO_LARGE, message)
            return
        with _naming_damage(file), _inflating(outer, file.members[-1]) as stream:
            self.add(file, _Stream(stream, file.name))  # type: ignore[arg-type]

    def _files_in(self, file: File, stream: IO[bytes]) -> list[File]:
        with zipfile.ZipFile(stream) as opened:
            entries = [entry for entry in opened.infolist() if not entry.filename.endswith(("/", "\\"))]
        if any(entry.flag_bits & _ENCRYPTED for entry in entries):
            raise ScanError(
                Reason.ENCRYPTED, f"{file.name} needs a password; unpack it, or zip it again without one"
            )
        if methods := {entry.compress_type for entry in entries} - set(_METHODS):
            method = zipfile.compressor_names.get(min(methods), f"method {min(methods)}")  # type: ignore[attr-defined]
            raise ScanError(
                Reason.UNREADABLE, f"{file.name} is compressed with {method}, which is not read; unpack it"
            )
        size = sum(entry.file_size for entry in entries)
        if len(entries) > self._files_left or size > self._bytes_left:
            raise ScanError(
                Reason.TOO_LARGE,
                f"{file.name} claims {len(entries):,} files of {size:,} bytes; the limits are {MAX_FILES:,} files, "
                f"and {MAX_INFLATION} times its own size",
            )
        self._files_left -= len(entries)
        self._bytes_left -= size
        return [self._file(file, entry) for entry in entries]

    def _file(self, parent: File, entry: zipfile.ZipInfo) -> File:
        member = Member(
            entry.header_offset, entry.compress_type, entry.compress_size, entry.file_size, entry.CRC
        )
        path = f"{parent.path}/{confined(entry.filename)}"
        return File(path, entry.file_size, str(entry.CRC), self._outermost, (*parent.members, member))


def confined(name: str) -> str:
    r"""Return a name in a ZIP as a relative path that cannot lead out of the ZIP.

    >>> confined("/../scans\\.\\upper.stl")
    '__/scans/upper.stl'
    """
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    return "/".join("__" if part == ".." else part for part in parts) or "_"


def extract(root: str, copies: Mapping[File, Path]) -> None:
    """Write files from ZIPs to their local paths. Raises `ScanError` if one is damaged."""
    # In stored order, since a ZIP inside a ZIP can only be read forwards.
    in_order = sorted(copies, key=lambda file: (file.zip_path, file.members))
    for (zip_path, outer_members), files in groupby(
        in_order, lambda file: (file.zip_path, file.members[:-1])
    ):
        with ExitStack() as streams:
            stream = streams.enter_context(_opened(locate(root, zip_path)))
            own = list(files)
            with _naming_damage(own[0], within=zip_path):
                for member in outer_members:
                    stream = streams.enter_context(_inflating(stream, member))
            for file in own:
                copies[file].parent.mkdir(parents=True, exist_ok=True)
                with (
                    _naming_damage(file, within=zip_path),
                    _inflating(stream, file.members[-1]) as content,
                    copies[file].open("wb") as copy,
                ):
                    shutil.copyfileobj(content, copy, _BLOCK_BYTES)


@contextmanager
def _opened(url: str) -> Iterator[IO[bytes]]:
    """Open a file for reading at any place. Errors of the block itself are left as they are."""
    with storage.opened(url) as files:
        stream = files.open(url, "rb", block_size=4 * _BLOCK_BYTES)
    with stream:
        yield _Stream(stream, url)  # type: ignore[misc]


def _inflating(stream: IO[bytes], member: Member) -> IO[bytes]:
    """Open one file of a ZIP by its stored place. `ZipFile.open` would read the whole directory again for each."""
    stream.seek(member.offset)
    signature, name_length, extra_length = _HEADER.unpack(stream.read(_HEADER.size))
    if signature != b"PK\x03\x04":
        raise zipfile.BadZipFile
    stream.seek(name_length + extra_length, io.SEEK_CUR)
    entry = zipfile.ZipInfo()
    _, entry.compress_type, entry.compress_size, entry.file_size, entry.CRC = member
    return zipfile.ZipExtFile(stream, "r", entry)  # type: ignore[return-value]


@contextmanager
def _naming_damage(file: File, *, within: str = "") -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, OSError) as error:
        # `zipfile` reports even a failing disk as a bad file, and `bz2` bad data as an OSError with no number.
        for cause in (error, error.__context__):
            if isinstance(cause, OSError) and cause.errno not in (None, errno.EINVAL):
                raise cause from None
        what = (
            f"is damaged in {within.rpartition('/')[2]}" if within else "is truncated, damaged or not a ZIP"
        )
        raise ScanError(Reason.UNREADABLE, f"{file.name} {what}") from None


class _Stream:
    """An open file whose failed reads are `OSError`s, on S3 too."""

    def __init__(self, stream: IO[bytes], url: str) -> None:
        self._stream = stream
        self._url = url

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def read(self, size: int = -1) -> bytes:
        # Only a directory is read in such a piece, and `ZipFile` would parse all of it before any other check.
        if size > _MAX_DIRECTORY_BYTES:
            raise ScanError(Reason.TOO_LARGE, f"the ZIP lists more than the limit of {MAX_FILES:,} files")
        with storage.opened(self._url):
            return self._stream.read(size)
