"""The workers of `annotate`: one half reads scans, and the other answers them and writes the journal."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ray

from raydent.archive import patients, storage
from raydent.archive.listing import RESULTS_MARKER
from raydent.archive.sources import printable
from raydent.errors import UsageError
from raydent.pipelines.annotate.tally import Tally
from raydent.pipelines.cluster.batches import Step
from raydent.results import journal
from raydent.results.folder import Results, Settings
from raydent.scans.isolation import Reader
from raydent.scans.models import Models, needs_of
from raydent.scans.reading import Reading, Scan, guarded
from raydent.scans.tasks import Task


@dataclass(frozen=True)
class Assignment:
    results: Results
    settings: Settings
    run: str
    run_number: int
    timeout_s: float


def steps(assignment: Assignment, *, gpus: bool) -> list[Step]:
    """With GPUs, reading scales on the CPUs apart from the networks. Without, one actor does both."""
    if gpus:
        return [Step(partial(_Reads, assignment)), Step(partial(_Answers, assignment), {"GPU": 1})]
    return [Step(partial(_ReadsAndAnswers, assignment))]


def answer_here(assignment: Assignment, tasks: list[Task]) -> Tally:
    """One actor's work in this process, with no Ray."""
    reads = _Reads(assignment)  # first, so that its process starts while torch is imported
    import torch

    threads = torch.get_num_threads()
    try:
        return _Answers(assignment)(reads.each(tasks))
    finally:
        torch.set_num_threads(threads)
        reads.reader.close()


class _Reads:
    def __init__(self, assignment: Assignment) -> None:
        self.reader = Reader(timeout_s=assignment.timeout_s)
        self.root, self.needs = assignment.settings.archive, needs_of(assignment.settings)

    def __call__(self, tasks: list[Task]) -> list[tuple[Reading, Task]]:
        return list(self.each(tasks))

    def each(self, tasks: list[Task]) -> Iterator[tuple[Reading, Task]]:
        return zip(self.reader.read(self.root, tasks, self.needs), tasks, strict=True)


class _Answers:
    def __init__(self, assignment: Assignment) -> None:
        import torch

        # A node that joins later could otherwise write its answers to a disk of its own.
        if not storage.is_file(assignment.results.path(RESULTS_MARKER)):
            raise UsageError(
                f"A worker cannot see {assignment.results.url}; on a cluster it must be on S3 or a shared disk"
            )
        torch.set_num_threads(1)
        self.assignment = assignment
        has_gpu = ray.is_initialized() and ray.get_gpu_ids() and torch.cuda.is_available()
        self.models = Models(assignment.settings, "cuda" if has_gpu else "cpu")
        self.node = ray.get_runtime_context().get_node_id() if ray.is_initialized() else "driver"
        self.case_pattern = patients.compile_pattern(assignment.settings.case_pattern)

    def __call__(self, read: Iterable[tuple[Reading, Task]]) -> Tally:
        tally, records = Tally(), []
        for reading, task in read:
            own = [self._record(task, scan, tally) for scan in reading.scans] or [{}]
            own[0]["not_scans"] = reading.not_scans
            records += [{"source": task.source.name, "key": task.key, **record} for record in own]
            tally.sources += 1
        journal.append(self.assignment.results, self.assignment.run_number, records)
        tally.nodes[self.node] = tally.sources
        return tally

    def _record(self, task: Task, read: Scan, tally: Tally) -> dict[str, Any]:
        scan = read
        if not read.error:
            self.models.load(read.kind)  # outside the guard: a bad model is no fault of the scan
            scan = guarded(read, lambda: replace(read, content=self.models.answer(read)))
        tally.count(scan.name, scan.error)
        return {
            "scan": scan.name,
            "case": patients.case_of(task.source, scan.name, pattern=self.case_pattern, in_file=scan.patient),
            "kind": scan.kind,
            "status": scan.error.reason.status if scan.error else "done",
            "reason": scan.error.reason.value if scan.error else None,
            "message": scan.error.message if scan.error else scan.advice,
            "run": self.assignment.run,
            **({} if scan.error else scan.content | _provenance(task, read)),
        }


def _provenance(task: Task, read: Scan) -> dict[str, Any]:
    source, grid = task.source, read.content.grid if read.kind == "cbct" else None
    return {
        "fingerprint": read.fingerprint,
        "opening": {
            "labels": None if grid or not source.labels else printable(source.labels.path),
            "unit": None if source.options.unit == "mm" else source.options.unit,
            "spacing_mm": source.options.spacing_mm,
            "ras": read.is_ras,
        },
        "grid": grid and {"to_patient": grid.to_patient.ravel(), "shape": grid.shape},
    }


class _ReadsAndAnswers:
    def __init__(self, assignment: Assignment) -> None:
        self.reads, self.answers = _Reads(assignment), _Answers(assignment)

    def __call__(self, tasks: list[Task]) -> Tally:
        return self.answers(self.reads.each(tasks))
