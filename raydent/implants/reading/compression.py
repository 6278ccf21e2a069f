"""Measure compressed data without keeping it, so that a small file cannot take much memory."""

import gzip
import io
import zlib

from raydent.errors import Reason, ScanError

# Scans compress about 2 to 20 times. Only nearly blank data, such as a mask, comes near this ratio.
_MAX_RATIO = 200
# Data that unpacks to less than this does no harm, whatever its ratio.
_HARMLESS_BYTES = 256 * 2**20
# Deflate expands at most 1,032 times, so one chunk gives at most 17 MB.
_CHUNK_BYTES = 2**14

# Values of zlib's `wbits`.
ZLIB_OR_GZIP = zlib.MAX_WBITS | 32
RAW_DEFLATE = -zlib.MAX_WBITS


def plausible_bytes(file_bytes: int) -> int:
    """Return the most bytes that a real scan unpacks to, if its files have this size."""
    return max(_HARMLESS_BYTES, _MAX_RATIO * file_bytes)


def check_ratio(unpacked_bytes: int, file_bytes: int, name: str) -> None:
    """Refuse files that unpack to far more than a real scan of their size."""
    limit = plausible_bytes(file_bytes)
    if unpacked_bytes > limit:
        raise ScanError(
            Reason.TOO_LARGE,
            f"{name} has {file_bytes:,} bytes but unpacks to over {limit:,}; no scan compresses so well",
        )


def gunzipped_size(file: io.BufferedIOBase, *, limit: int) -> int:
    """Count the bytes that the rest of a gzip file holds, up to `limit`. Damage before the limit raises.

    >>> gunzipped_size(io.BytesIO(gzip.compress(bytes(500))), limit=1000)
    500
    """
    # gzip rewinds to the start of the file only to seek backwards, so the data may follow a header.
    with gzip.open(file) as stream:
        return stream.seek(limit)


def inflated_size(file: io.BufferedIOBase, *, wbits: int, limit: int) -> int:
    """Count the bytes in the deflate stream at a file's position, up to `limit`.

    A stream that is cut short counts as 0, and one that fails its checksum raises `zlib.error`.

    >>> inflated_size(io.BytesIO(zlib.compress(bytes(500))), wbits=ZLIB_OR_GZIP, limit=1000)
    500
    """
    stream = zlib.decompressobj(wbits)
    size = 0
    while not stream.eof and size < limit:
        chunk = file.read(_CHUNK_BYTES)
        if not chunk:
            return 0
        size += len(stream.decompress(chunk))
    return min(size, limit)
