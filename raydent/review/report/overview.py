"""The published tables in a few numbers, for the summary and the report."""

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from raydent.results.folder import Results

_EXAMPLES = 20


@dataclass(frozen=True)
class Problem:
    status: str
    reason: str
    count: int
    examples: list[dict[str, str]]


@dataclass(frozen=True)
class Overview:
    done: dict[str, int]
    """Scans, by kind."""
    problems: list[Problem]
    unnumbered: int
    """Scans with teeth whose labels could not be turned into FDI numbers."""
    teeth: int
    flagged_teeth: int
    sites: int
    flagged_sites: int
    reviewed: int
    """Teeth and sites that a person corrected or accepted."""
    not_scans: int

    def __str__(self) -> str:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.done.items())
        lines = [f"Done: {sum(self.done.values()):,}" + (f" ({kinds})" if kinds else "")]
        if self.teeth:
            lines.append(f"  {self.teeth:,} teeth, {self.flagged_teeth:,} flagged")
        if self.unnumbered:
            lines.append(
                f"  {self.unnumbered:,} scan(s) have teeth with no FDI number: add --numbering and --redo"
            )
        if "cbct" in self.done:
            lines.append(f"  {self.sites:,} implant site(s), {self.flagged_sites:,} flagged")
        if self.reviewed:
            lines.append(f"  {self.reviewed:,} teeth or sites are reviewed")
        for problem in self.problems:
            example = problem.examples[0]
            message = example["message"].removeprefix(example["scan"].rpartition("/")[2] + ": ")
            lines.append(
                f"{problem.status.title()} as {problem.reason}: {problem.count:,}, "
                f"such as {example['scan']}: {message}"
            )
        if self.not_scans:
            lines.append(f"Not scans: {self.not_scans:,} file(s)")
        return "\n".join(lines)


def overview_of(results: Results, *, not_scans: int) -> Overview:
    scans = results.table("scans", ["scan", "kind", "status", "reason", "message"])
    done = scans.filter(pc.field("status") == "done")
    problems = []
    for reason in pc.unique(scans["reason"].drop_null()).to_pylist():
        own = scans.filter(pc.field("reason") == reason)
        problems.append(Problem(own["status"][0].as_py(), reason, len(own), own[:_EXAMPLES].to_pylist()))
    teeth, sites = (results.table(name, ["flags", "reviewed"]) for name in ("teeth", "implants"))
    return Overview(
        done=dict(sorted(Counter(done["kind"].to_pylist()).items())),
        problems=sorted(problems, key=lambda problem: (problem.status, -problem.count)),
        unnumbered=_count(pc.match_substring(done["message"], "--numbering")),
        teeth=len(teeth),
        flagged_teeth=_count(pc.greater(pc.list_value_length(teeth["flags"]), 0)),
        sites=len(sites),
        flagged_sites=_count(pc.greater(pc.list_value_length(sites["flags"]), 0)),
        reviewed=_count(teeth["reviewed"]) + _count(sites["reviewed"]),
        not_scans=not_scans,
    )


def _count(mask: pa.ChunkedArray) -> int:
    return int(pc.sum(mask, min_count=0).as_py())
