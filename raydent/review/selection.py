"""What an export is to hold, and what every format of export needs."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from raydent.results.folder import Results
from raydent.review.answers import items_of, named_scans, only, reviewed_stages
from raydent.review.queue import queue
from raydent.review.text import named_counts

# Most file systems allow 255 bytes, and a hash and a suffix may be added.
_LONGEST_NAME_BYTES = 200


@dataclass(frozen=True)
class Selection:
    results: Results
    scans: pa.Table
    """The chosen rows of the table `scans`."""
    items: dict[str, pa.Table]
    """By stage, the chosen rows of its reviewed table. In a queue, the worst come first."""
    is_queue: bool

    @property
    def counts(self) -> dict[str, int]:
        counts = {"scans": len(self.scans)}
        for stage, review in reviewed_stages():
            items = self.items[stage.name]
            is_blank = pc.and_(
                items[review.certainty_column].is_null(), pa.scalar(bool(review.whole_scan_kinds))
            )
            counts[review.plural] = len(items.filter(pc.invert(is_blank)))
        return counts


@dataclass(frozen=True)
class Exported:
    out: str
    counts: dict[str, int]
    unreadable: list[str] = field(default_factory=list)

    @property
    def failed(self) -> int:
        return len(self.unreadable)

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts.items())
        return "\n".join(
            [f"{counts} in {self.out}", *named_counts({"scan(s) could not be read": self.unreadable})]
        )


def select(results: Results, queue_share: float | None, names: Sequence[str]) -> Selection:
    """Choose all answers, or only the review queue, or only those of the scans `names`."""
    scans = results.table("scans")
    items = {stage.name: items_of(results, stage, review) for stage, review in reviewed_stages()}
    if queue_share is not None:
        for stage, review in reviewed_stages():
            queued = items[stage.name].take(queue(items[stage.name], review, share=queue_share))
            items[stage.name] = _whole_scans(items[stage.name], queued) if review.whole_scan_kinds else queued
        scans = only(scans, [scan for rows in items.values() for scan in pc.unique(rows["scan"]).to_pylist()])
    if names:
        wanted = named_scans(results, names)
        scans = only(scans, wanted)
        items = {stage: only(rows, wanted) for stage, rows in items.items()}
    return Selection(results, scans, items, is_queue=queue_share is not None)


def _whole_scans(items: pa.Table, queued: pa.Table) -> pa.Table:
    """Return all items of the queued scans, worst scan first."""
    scans = pc.unique(queued["scan"])
    items = only(items, scans.to_pylist())
    return items.take(pc.sort_indices(pc.index_in(items["scan"], scans)))


def export_path(scan: str) -> str:
    """Return the path that stands for a scan in an export: its own where that is safe, else one with a hash.

    A manifest may name any place, and Windows refuses some characters.

    >>> export_path("p1/upper.stl"), export_path("../a?.stl")[:9]
    ('p1/upper.stl', '_/a_.stl-')
    """
    parts = [re.sub(r'[<>:"\\|?*\x00-\x1f]|^\.+$|^$', "_", part) for part in scan.split("/")]
    safe = "/".join(part.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore") for part in parts)
    return safe if safe == scan else f"{safe}-{hashlib.sha256(scan.encode()).hexdigest()[:8]}"
