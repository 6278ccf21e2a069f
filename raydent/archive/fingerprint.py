"""A name for a scan's content, by which decisions, labels and models know the scan wherever it is kept.

A fingerprint has up to three parts, joined by hyphens:

1. `s` and a 32-bit CRC. Format 1 stored only this, so its corrections and exports are matched by it.
2. A 128-bit hash of the scan itself.
3. For a scan that can be read in several ways, a 64-bit hash of how it was read.

The leading letter keeps spreadsheets from taking it for a number.
"""

import zlib
from collections.abc import Iterable

import xxhash

CHECKSUM_LENGTH = 9


def fingerprint(*contents: bytes, hashed: Iterable[bytes | memoryview] | None = None) -> str:
    """Return the fingerprint of some bytes. Pass `hashed` where the checksum covers only a sample of the scan.

    >>> fingerprint(b"solid")[:9], len(content_part(fingerprint(b"solid")))
    ('sa438cdbc', 32)
    """
    wide = xxhash.xxh3_128()
    for content in contents if hashed is None else hashed:
        wide.update(content)
    return f"{_checksum(*contents)}-{wide.hexdigest()}"


def as_read(of_file: str, unit: str, labels: bytes) -> str:
    """Return the fingerprint of a file that is read in this unit and with these labels."""
    checksum = _checksum(f"{checksum_part(of_file)} {unit}".encode(), labels)
    return f"{checksum}-{content_part(of_file)}-{xxhash.xxh3_64_hexdigest(unit.encode() + labels)}"


def checksum_part(fingerprint: str) -> str:
    """Return the fingerprint that format 1 gave the same scan."""
    return fingerprint[:CHECKSUM_LENGTH]


def content_part(fingerprint: str) -> str:
    """Return the hash of the scan itself, whatever its labels. It is empty for a fingerprint of format 1."""
    return fingerprint[CHECKSUM_LENGTH + 1 :].partition("-")[0]


def is_format_1(fingerprint: str) -> bool:
    return len(fingerprint) == CHECKSUM_LENGTH


def agree(first: str, second: str) -> bool:
    """Say whether two fingerprints for one scan name show that the scan has not changed."""
    return first.startswith(second) or second.startswith(first)


def _checksum(*contents: bytes) -> str:
    total = 0
    for content in contents:
        total = zlib.crc32(content, total)
    return f"s{total:08x}"
