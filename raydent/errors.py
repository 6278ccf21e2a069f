"""The errors that users see, and the stable reason codes of the `scans` table."""

from enum import StrEnum


class RaydentError(Exception):
    """A failure that its message explains, so no traceback is shown."""


class UsageError(RaydentError):
    """A wrong call: an option, a path, a job file or a label table. Exit status 2."""


class Reason(StrEnum):
    """Why a scan has no answer. `docs/reasons.md` says what to do about each."""

    EMPTY_FILE = "empty_file"
    LFS_POINTER = "lfs_pointer"
    UNREADABLE = "unreadable"
    TOO_LARGE = "too_large"
    BAD_COORDINATES = "bad_coordinates"
    BAD_LABELS = "bad_labels"
    LABEL_COUNT = "label_count"
    WRONG_UNIT = "wrong_unit"
    NO_SPACING = "no_spacing"
    BAD_GEOMETRY = "bad_geometry"
    ENCRYPTED = "encrypted"
    CRASHED = "crashed"
    HUNG = "hung"
    INTERNAL_ERROR = "internal_error"
    UNAVAILABLE = "unavailable"

    UNSEGMENTED = "unsegmented"  # only in the results of the first release, which did not segment
    UNREAD_FORMAT = "unread_format"
    THREESHAPE = "3shape"
    NEEDS_SPACING = "needs_spacing"
    NOT_CBCT = "not_cbct"
    NO_TEETH = "no_teeth"

    @property
    def status(self) -> str:
        """`skipped` for a sound file that is not ours to annotate, else `failed`."""
        return "skipped" if self in _SKIPPED else "failed"


_SKIPPED = {
    Reason.UNSEGMENTED,
    Reason.UNREAD_FORMAT,
    Reason.THREESHAPE,
    Reason.NEEDS_SPACING,
    Reason.NOT_CBCT,
    Reason.NO_TEETH,
}


class ScanError(RaydentError):
    """One scan has no answer. The message gives the cause, and never quotes a patient's details."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message
