"""The workers of `annotate`: one half reads scans, and the other answers them and writes the journal."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import ray

from raydent.archive import storage
from raydent.archive.sources import Source, printable
from raydent.errors import UsageError
from raydent.pipelines.annotate.counts import RunCounts
from raydent.pipelines.cluster.batches import Step
from raydent.results import journal
from raydent.results.folder import ATTACHMENTS, Results
from raydent.results.settings import Settings
from raydent.scans.chain import Chain, Outcome, models_key
from raydent.scans.isolation import Reader
from raydent.scans.reading import Reading
from raydent.scans.tasks import Task
from raydent.stages.modality import Row, Scan


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs to know of the run."""

    results: Results
    settings: Settings
    run: str
    run_number: int
    timeout_s: float


def steps(assignment: Assignment, *, gpus: bool) -> list[Step]:
    """Return the pools of actors. With GPUs, reading scales on the CPUs apart from the networks."""
    if gpus:
        return [Step(partial(_Reads, assignment)), Step(partial(_Answers, assignment), {"GPU": 1})]
    return [Step(partial(_ReadsAndAnswers, assignment))]


def answer_here(assignment: Assignment, tasks: list[Task]) -> RunCounts:
    """Do one actor's work in this process, with no Ray."""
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
        self._root = assignment.settings.archive
        self._request = Chain(assignment.settings).request

    def __call__(self, tasks: list[Task]) -> list[tuple[Reading, Task]]:
        return list(self.each(tasks))

    def each(self, tasks: list[Task]) -> Iterator[tuple[Reading, Task]]:
        return zip(self.reader.read(self._root, tasks, self._request), tasks, strict=True)


class _Answers:
    def __init__(self, assignment: Assignment) -> None:
        import torch

        # A node that joins later could otherwise write its answers to a disk of its own.
        if not assignment.results.exists():
            raise UsageError(
                f"A worker cannot see {assignment.results.url}; on a cluster it must be on S3 or a shared disk"
            )
        torch.set_num_threads(1)
        self._assignment = assignment
        has_gpu = ray.is_initialized() and ray.get_gpu_ids() and torch.cuda.is_available()
        self._chain = Chain(assignment.settings, "cuda" if has_gpu else "cpu")
        self._node = ray.get_runtime_context().get_node_id() if ray.is_initialized() else "driver"

    def __call__(self, read: Iterable[tuple[Reading, Task]]) -> RunCounts:
        counts, records = RunCounts(), []
        for reading, task in read:
            scans = list(map(self._chain.run, reading.scans))
            for scan in scans:
                counts.count(scan.name, scan.error)
            own = [self._record(scan, task.source) for scan in scans] or [{}]
            own[0]["not_scans"] = reading.not_scans
            records += [{"source": task.source.name, "key": task.key, **record} for record in own]
            counts.sources += 1
        journal.append(self._assignment.results, self._assignment.run_number, records)
        counts.nodes[self._node] = counts.sources
        return counts

    def _record(self, scan: Scan, source: Source) -> Row:
        record: Row = {
            "scan": scan.name,
            "case": scan.patient,
            "kind": scan.kind,
            "form": scan.form,
            "models": models_key(scan.form, self._assignment.settings),
            "run": self._assignment.run,
            "flags": [],
        }
        if scan.error:
            reason = scan.error.reason
            return record | {"status": reason.status, "reason": reason.value, "message": scan.error.message}
        opening = {
            "labels": source.labels and printable(source.labels.path),
            "unit": None if source.options.unit == "mm" else source.options.unit,
            "spacing_mm": source.options.spacing_mm,
        }
        record |= {"status": "done", "fingerprint": scan.fingerprint, "opening": opening}
        return record | scan.columns | self._answer_columns(scan.content)

    def _answer_columns(self, outcome: Outcome) -> Row:
        answers = outcome.answers
        columns: Row = {
            "flags": [flag for answer in answers.values() for flag in answer.flags],
            "message": " ".join(answer.advice for answer in answers.values() if answer.advice) or None,
            "attachments": [
                {"stage": stage, "file": self._store(answer.attachment)}
                for stage, answer in answers.items()
                if answer.attachment is not None
            ],
        }
        for answer in answers.values():
            columns |= answer.rows | answer.columns
        return columns

    def _store(self, attachment: bytes) -> str:
        """Write an attachment under a name made from its content, so that a batch which runs twice does no harm."""
        name = hashlib.sha256(attachment).hexdigest()[:32]
        storage.write_bytes(self._assignment.results.path(ATTACHMENTS, name), attachment)
        return name


class _ReadsAndAnswers:
    def __init__(self, assignment: Assignment) -> None:
        self._reads = _Reads(assignment)
        self._answers = _Answers(assignment)

    def __call__(self, tasks: list[Task]) -> RunCounts:
        return self._answers(self._reads.each(tasks))
