"""What some batches of `annotate` came to."""

from collections import Counter
from dataclasses import dataclass, field

from raydent.errors import Reason, ScanError


@dataclass
class RunCounts:
    sources: int = 0
    statuses: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    """Of the scans that failed."""
    examples: dict[str, str] = field(default_factory=dict)
    """One scan and its message for each reason."""
    unavailable: list[str] = field(default_factory=list)
    nodes: Counter[str] = field(default_factory=Counter)
    """How many sources each Ray node's networks answered."""

    def add(self, other: "RunCounts") -> None:
        self.sources += other.sources
        self.statuses += other.statuses
        self.reasons += other.reasons
        self.examples = other.examples | self.examples
        self.unavailable += other.unavailable
        self.nodes += other.nodes

    def count(self, scan: str, error: ScanError | None) -> None:
        """Count one scan, which is done if it has no error."""
        status = error.reason.status if error else "done"
        self.statuses[status] += 1
        if error and status == "failed":
            self.reasons[error.reason.value] += 1
            self.examples.setdefault(error.reason.value, f"{scan} ({error})")
            if error.reason is Reason.UNAVAILABLE:
                self.unavailable.append(f"{scan} ({error})")
