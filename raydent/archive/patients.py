"""Which patient a scan belongs to, and the hashes that splits and models keep in place of names."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from raydent.archive.layout import patients_by_layout, suggest_pattern
from raydent.archive.manifest import Stated
from raydent.errors import UsageError

_EXAMPLES = 3


class Patients:
    """The rules that name each scan's patient, for one archive. None of them guesses."""

    def __init__(self, sources: Collection[str], stated: Mapping[str, Stated], pattern: str | None) -> None:
        self._stated = stated
        self._pattern = compile_pattern(pattern)
        # Someone who gives a pattern has found that the layout does not say.
        self._by_layout = {} if pattern else patients_by_layout(sources)

    def case_of(self, source: str, scan: str, *, in_file: str | None = None) -> str | None:
        """Return the manifest's case, else the pattern's, else the label file's, else the layout's, else None."""
        return self.stated_case(source) or self.by_pattern(scan) or in_file or self._by_layout.get(source)

    def stated_case(self, source: str) -> str | None:
        return self._stated[source].case if source in self._stated else None

    def by_pattern(self, scan: str) -> str | None:
        found = self._pattern and self._pattern.search(scan)
        return found[min(1, found.re.groups)] if found else None


@dataclass
class PatientCount:
    """How many patients some scans belong to, with examples by which a user can check that."""

    scans_by_case: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    """A scan of each of the first few patients."""
    unknown: list[str] = field(default_factory=list)
    """Scans with no known patient."""

    @classmethod
    def of(cls, scans_and_cases: Iterable[tuple[str, str | None]]) -> "PatientCount":
        count = cls()
        for scan, case in scans_and_cases:
            if case is None:
                count.unknown.append(scan)
                continue
            count.scans_by_case[case] += 1
            if len(count.examples) < _EXAMPLES:
                count.examples.setdefault(case, scan)
        return count

    def __str__(self) -> str:
        text = f"Patients: {len(self.scans_by_case):,}"
        if self.examples:
            text += ", such as " + ", ".join(f"{case} ({scan})" for case, scan in self.examples.items())
        if self.unknown:
            text += f"\n  {len(self.unknown):,} scan(s) have no known patient, such as {self.unknown[0]}. "
            text += pattern_advice(self.unknown)
        return text


def pattern_advice(scans: Sequence[str]) -> str:
    """Say how to name the patients of these scans."""
    sample = scans[:: 1 + len(scans) // 10_000]
    pattern = suggest_pattern(sample)
    if pattern is None:
        return "Name them in a `case` column, or with --case-pattern"
    cases = list(dict.fromkeys(found[1] for scan in sample if (found := re.search(pattern, scan))))
    return f"If the patients are such as {', '.join(cases[:_EXAMPLES])}, add --case-pattern '{pattern}'"


def compile_pattern(pattern: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(pattern) if pattern else None
    except re.error as error:
        raise UsageError(f"--case-pattern {pattern!r} is not a regular expression: {error}") from None


def require_match(pattern: str | None, scans: Sequence[str]) -> None:
    """Raise `UsageError` if a pattern finds a patient in none of the scans."""
    compiled = compile_pattern(pattern)
    if compiled and not any(map(compiled.search, scans)):
        raise UsageError(
            f"--case-pattern '{pattern}' matches no scan's path, such as {scans[0]}. {pattern_advice(scans)}"
        )


def digest(case: str) -> str:
    """Return the hash that stands for a patient's name."""
    return hashlib.sha256(f"raydent patient {case}".encode()).hexdigest()[:16]


def draw(case: str) -> float:
    """Return the patient's fixed place in [0, 1), which added data cannot move."""
    return int(digest(case)[:8], 16) / 16**8


def fold(case: str, folds: int) -> int:
    """Return the patient's fold for cross-validation, from 0."""
    return int(digest(case)[8:], 16) % folds
