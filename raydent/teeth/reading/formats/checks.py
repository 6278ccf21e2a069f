"""What every mesh reader refuses: damage, and sizes that would exhaust memory."""

from raydent.errors import Reason, ScanError
from raydent.teeth.mesh import MAX_FACES

MAX_TRAILER_BYTES = 1024
"""Some programs write a line break or a short note after the data. More means that the header's counts are wrong."""

# A compressed scan unpacks to about one number for every two bytes. Any file may hold a few million.
_NUMBERS_IN_ANY_FILE = 4_000_000
_NUMBERS_PER_BYTE = 4


class Damaged(ValueError):
    """A fault in a file. Its message is shown to the user, so it must not quote the file."""


def check_count(count: int, what: str, *, file_bytes: int) -> None:
    """Raise `ScanError` if a file claims more vertices or faces than any mesh may have."""
    if count > MAX_FACES:
        raise ScanError(
            Reason.TOO_LARGE,
            f"it claims {count:,} {what} in {file_bytes:,} bytes; the limit is {MAX_FACES:,}",
        )


def check_unpacked_size(numbers: int, *, file_bytes: int) -> None:
    """Raise `ScanError` if a file would unpack to far more numbers than a scan of its size holds.

    Call it before taking the memory, so that memory stays in proportion to the size of the file.
    """
    limit = _NUMBERS_IN_ANY_FILE + _NUMBERS_PER_BYTE * file_bytes
    if numbers > limit:
        raise ScanError(
            Reason.TOO_LARGE,
            f"it would unpack to {numbers:,} numbers; the limit for a file of {file_bytes:,} bytes is {limit:,}",
        )
