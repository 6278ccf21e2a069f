"""The published tables in a few numbers, for the summary and the report."""

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive.patients import PatientCount
from raydent.plain_text import lines_for_terminal
from raydent.results.folder import Results
from raydent.review.answers import reviewed_stages

_EXAMPLES = 20


@dataclass(frozen=True)
class Problem:
    """The scans that have no answer for one reason."""

    status: str
    reason: str
    count: int
    examples: list[dict[str, str]]


@dataclass(frozen=True)
class ItemCount:
    """The rows of one stage's table."""

    plural: str
    total: int
    flagged: int
    reviewed: int

    def __str__(self) -> str:
        reviewed = f", {self.reviewed:,} reviewed" if self.reviewed else ""
        return f"{self.total:,} {self.plural}, {self.flagged:,} flagged{reviewed}"


@dataclass(frozen=True)
class Overview:
    done: dict[str, int]
    """Scans, by kind."""
    items: dict[str, ItemCount]
    """By table, for the stages that have any."""
    flagged_scans: dict[str, int]
    """Scans with doubts about the whole of them, by flag."""
    advised: int
    """Scans that are done, but could have a fuller answer."""
    advice: str
    """The name and the message of one of them."""
    patients: PatientCount
    problems: list[Problem]
    not_scans: int

    def __str__(self) -> str:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.done.items())
        lines = [f"Done: {sum(self.done.values()):,}" + (f" ({kinds})" if kinds else "")]
        lines += [f"  {count}" for count in self.items.values()]
        lines += [f"  {count:,} scan(s) flagged as {flag}" for flag, count in self.flagged_scans.items()]
        if self.advised:
            lines.append(f"  {self.advised:,} scan(s) could have a fuller answer, such as {self.advice}")
        lines.append(str(self.patients))
        for problem in self.problems:
            example = problem.examples[0]
            message = example["message"].removeprefix(example["scan"].rpartition("/")[2] + ": ")
            lines.append(
                f"{problem.status.title()} as {problem.reason}: {problem.count:,}, "
                f"such as {example['scan']}: {message}"
            )
        if self.not_scans:
            lines.append(f"Not scans: {self.not_scans:,} file(s)")
        return lines_for_terminal("\n".join(lines))


def overview_of(results: Results, *, not_scans: int) -> Overview:
    scans = results.table("scans", ["scan", "case", "kind", "status", "reason", "message", "flags"])
    done = scans.filter(pc.field("status") == "done")
    advised = done.filter(pc.field("message").is_valid())
    items = {}
    for _, review in reviewed_stages():
        rows = results.table(review.table, ["flags", "reviewed"])
        flagged = _count(pc.greater(pc.list_value_length(rows["flags"]), 0))
        if (
            len(rows)
            or pc.any(pc.is_in(done["kind"], pa.array(review.whole_scan_kinds, pa.string()))).as_py()
        ):
            items[review.table] = ItemCount(review.plural, len(rows), flagged, _count(rows["reviewed"]))
    return Overview(
        done=dict(sorted(Counter(done["kind"].to_pylist()).items())),
        items=items,
        flagged_scans=dict(Counter(pc.list_flatten(done["flags"]).to_pylist()).most_common()),
        advised=len(advised),
        advice=f"{advised['scan'][0]}: {advised['message'][0]}" if len(advised) else "",
        patients=PatientCount.of(zip(done["scan"].to_pylist(), done["case"].to_pylist(), strict=True)),
        problems=_problems(scans.select(["scan", "status", "reason", "message"])),
        not_scans=not_scans,
    )


def _problems(scans: pa.Table) -> list[Problem]:
    problems = []
    for reason in pc.unique(scans["reason"].drop_null()).to_pylist():
        own = scans.filter(pc.field("reason") == reason)
        problems.append(Problem(own["status"][0].as_py(), reason, len(own), own[:_EXAMPLES].to_pylist()))
    return sorted(problems, key=lambda problem: (problem.status, -problem.count))


def _count(mask: pa.ChunkedArray) -> int:
    return int(pc.sum(mask, min_count=0).as_py())
