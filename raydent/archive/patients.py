"""Which patient a scan belongs to, and the hashes that splits and models keep in place of names."""

import hashlib
import re

from raydent.archive.sources import Source, printable
from raydent.errors import UsageError


def compile_pattern(pattern: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(pattern) if pattern else None
    except re.error as error:
        raise UsageError(f"--case-pattern {pattern!r} is not a regular expression: {error}") from None


def case_of(
    source: Source,
    scan: str,
    *,
    stated: str | None = None,
    pattern: re.Pattern[str] | None,
    in_file: str | None,
) -> str | None:
    """The stated case, else the pattern's first group, else the file's own, else the first folder."""
    if stated or source.case:
        return stated or source.case
    if pattern and (found := pattern.search(scan)):
        return found[min(1, pattern.groups)]
    first, slash, _ = printable(source.files[0].path if source.files else scan).partition("/")
    return in_file or (first if slash and first not in ("", "..", "s3:") else None)


def digest(case: str) -> str:
    return hashlib.sha256(f"raydent patient {case}".encode()).hexdigest()[:16]


def draw(case: str) -> float:
    """The patient's fixed place in [0, 1), which added data cannot move."""
    return int(digest(case)[:8], 16) / 16**8


def fold(case: str, folds: int) -> int:
    return int(digest(case)[8:], 16) % folds
