"""Open answered scans again, for pictures and exports. As always, files are parsed in a child process."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from raydent.archive import fingerprint, storage
from raydent.archive.options import ReadOptions
from raydent.archive.zip_index import ZipIndex
from raydent.errors import RaydentError, Reason, ScanError, UsageError
from raydent.results.folder import ATTACHMENTS, Results
from raydent.scans.chain import stages_for
from raydent.scans.folders import Folders
from raydent.scans.isolation import Reader
from raydent.scans.reading import Request
from raydent.scans.tasks import Task
from raydent.stages.modality import Scan
from raydent.stages.review import ScanAnswer


class Visit(NamedTuple):
    answer: ScanAnswer
    work: Callable[[Any], Any]
    """A picklable function of the scan's content, as it is once the stages have added to it."""


def revisit(results: Results, visits: Sequence[Visit], reader: Reader) -> Iterator[Any | RaydentError]:
    """Yield the result of each visit's work, or the reason why there is none."""
    root = results.required_settings().archive
    folders = Folders(root, ZipIndex())
    sources = folders.named({visit.answer.source for visit in visits})
    label_files = folders.files_at(filter(None, (visit.answer.opening["labels"] for visit in visits)))
    for name, run in groupby(visits, lambda visit: visit.answer.source):
        own = list(run)
        made: dict[str, Any] = {}
        if source := sources.get(name):
            opening = own[0].answer.opening
            options = ReadOptions(
                None, opening["unit"], opening["spacing_mm"] and tuple(opening["spacing_mm"])
            )
            labels = label_files.get(opening["labels"])
            work = _Work(own, {visit.answer.scan: _attachments(results, visit.answer) for visit in own})
            task = Task(replace(source, labels=labels, options=options))
            [reading] = reader.read(root, [task], Request(work, only={visit.answer.scan for visit in own}))
            made = {scan.name: scan.error or scan.content for scan in reading.scans}
        for index, visit in enumerate(own):
            # A source that could not be read at all has one error, under its own name.
            found = made.get(visit.answer.scan, made.get(name, UsageError("it is no longer in the archive")))
            yield found if isinstance(found, RaydentError) else found[index]


def _attachments(results: Results, answer: ScanAnswer) -> dict[str, bytes]:
    return {
        each["stage"]: storage.read_bytes(results.path(ATTACHMENTS, each["file"]))
        for each in answer.attachments
    }


@dataclass(frozen=True)
class _Work:
    visits: list[Visit]
    attachments: dict[str, dict[str, bytes]]
    """By scan, and then by stage."""

    def __call__(self, scan: Scan) -> dict[int, Any]:
        own = {index: visit for index, visit in enumerate(self.visits) if visit.answer.scan == scan.name}
        if not all(
            fingerprint.agree(visit.answer.fingerprint, scan.fingerprint or "") for visit in own.values()
        ):
            raise ScanError(
                Reason.UNREADABLE, "it has changed since it was answered; run `raydent annotate` again"
            )
        content = scan.content
        for stage in stages_for(scan.form):
            if stage.name in self.attachments[scan.name]:
                content = stage.recall(content, self.attachments[scan.name][stage.name])
        return {index: visit.work(content) for index, visit in own.items()}
