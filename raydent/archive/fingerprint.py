"""A short name for a scan's content, by which a correction knows its scan."""

import zlib
from functools import reduce


def fingerprint(*contents: bytes) -> str:
    """A checksum is enough to notice a change. The letter keeps spreadsheets from taking it for a number."""
    return f"s{reduce(lambda total, content: zlib.crc32(content, total), contents, 0):08x}"
