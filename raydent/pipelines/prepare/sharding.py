"""A worker of `prepare`: labelled scans in, Parquet shards out."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from raydent.archive import fingerprint, storage
from raydent.archive.tables import clean_path
from raydent.errors import Reason
from raydent.results.settings import Settings
from raydent.review.labels import Labels
from raydent.scans.chain import Chain, Preprocessor, stages_that_give
from raydent.scans.isolation import Reader
from raydent.scans.tasks import Task
from raydent.stages.labelling import Labelling, LeftOut
from raydent.stages.modality import Row, Scan
from raydent.stages.registry import stage_named
from raydent.training.dataset import Shard


class Cases(NamedTuple):
    """A scan's patient by the rules that outrank its own label file, and by those that do not."""

    stated: str | None
    fallback: str | None


class Batch(NamedTuple):
    tasks: list[Task]
    labels: Labels
    cases: dict[str, Cases]
    """By the name of each source, and of each labelled scan."""


@dataclass
class Sharded:
    """What some batches came to."""

    sources: int = 0
    failed: int = 0
    shards: list[Shard] = field(default_factory=list)
    found: set[str] = field(default_factory=set)
    """All scans that were found, used or not."""
    cases: dict[str, str | None] = field(default_factory=dict)
    """The patient of each scan that gave samples."""
    unavailable: list[str] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=lambda: defaultdict(list))
    measurements: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    """By stage, for `Labelling.check`."""

    def add(self, other: "Sharded") -> None:
        self.sources += other.sources
        self.failed += other.failed
        self.shards += other.shards
        self.found |= other.found
        self.cases |= other.cases
        self.unavailable += other.unavailable
        for mine, theirs in ((self.left_out, other.left_out), (self.measurements, other.measurements)):
            for key, values in theirs.items():
                mine[key] += values


@dataclass(frozen=True)
class Sharding:
    """All that a worker needs to know of the run."""

    settings: Settings
    stages: list[str]
    """Those that have labels."""
    labels_in_archive: bool
    accept_labels: bool
    dataset: str
    folder: str
    """Within the dataset, for the shards."""


class Sharder:
    def __init__(self, sharding: Sharding) -> None:
        self._sharding = sharding
        self._reader = Reader()
        self._labellings = {name: each for name in sharding.stages if (each := stage_named(name).labelling)}
        in_archive = sharding.labels_in_archive
        preprocessors = [
            Preprocessor(_input_name(name), each.takes, each.preprocessor(labels_in_archive=in_archive))
            for name, each in self._labellings.items()
        ]
        # A labelled scan may first need another stage's answer. But a stage must never learn from its own.
        earlier = [
            stage
            for name, labelling in self._labellings.items()
            for stage in stages_that_give(labelling.takes)
            if stage.name != name
        ]
        self._chain = Chain(sharding.settings, only=earlier, extra=preprocessors)

    def __call__(self, batch: Batch) -> Sharded:
        done = Sharded(sources=len(batch.tasks))
        rows: dict[tuple[str, str], list[Row]] = defaultdict(list)
        contents: dict[tuple[str, str], set[str]] = defaultdict(set)
        readings = self._reader.read(self._sharding.settings.archive, batch.tasks, self._chain.request)
        for reading, task in zip(readings, batch.tasks, strict=True):
            for scan in map(self._chain.run, reading.scans):
                name = clean_path(scan.name)
                done.found.add(name)
                cases = batch.cases.get(name) or batch.cases[clean_path(task.source.name)]
                case = cases.stated or scan.patient or cases.fallback
                for stage, own in self._samples(scan, batch.labels, done).items():
                    done.cases[scan.name] = case
                    if case:
                        rows[stage, case] += [{"scan": scan.name, "case": case, **row} for row in own]
                        contents[stage, case].add(fingerprint.content_part(scan.fingerprint or ""))
        done.shards = [
            self._write(self._labellings[stage], case, own, contents[stage, case])
            for (stage, case), own in rows.items()
        ]
        return done

    def _samples(self, scan: Scan, labels: Labels, done: Sharded) -> dict[str, list[Row]]:
        """Return a scan's samples by stage, and name in `done` what is left out."""
        name = clean_path(scan.name)
        if scan.error:
            reason = scan.error.reason
            done.failed += reason.status == "failed"
            done.left_out[f"scans {reason.status} as {reason}"].append(f"{scan.name} ({scan.error})")
            if reason is Reason.UNAVAILABLE:
                done.unavailable.append(f"{scan.name}: {scan.error}")
            return {}
        if labels.is_stale(name, scan.fingerprint):
            done.left_out["scans that changed after their labels were exported"].append(scan.name)
            return {}
        rows = {}
        for stage, labelling in self._labellings.items():
            own = labels.by_stage.get(stage, {}).get(name)
            if own is None and not labels.in_archive:
                continue
            if _input_name(stage) not in scan.content.inputs:
                cause = (
                    "scans with no labels"
                    if labels.in_archive
                    else "scans whose labels are for another kind of scan"
                )
                done.left_out[cause].append(scan.name)
                continue
            preprocessed = scan.content.inputs[_input_name(stage)]
            samples = labelling.to_samples(
                scan.name, preprocessed, own, accept_labels=self._sharding.accept_labels
            )
            done.add(Sharded(left_out=samples.left_out, measurements={stage: samples.measurements}))
            if samples.rows:
                rows[stage] = samples.rows
        return rows

    def _write(self, labelling: Labelling, case: str, rows: list[Row], contents: set[str]) -> Shard:
        table = pa.Table.from_pylist(
            rows, pa.schema([("scan", pa.string()), ("case", pa.string()), *labelling.schema])
        )
        content = storage.parquet_bytes(table)
        # Named by content, so that a batch which Ray runs twice writes the same file twice.
        digest = hashlib.sha256(content).hexdigest()[:24]
        path = f"{self._sharding.folder}/{labelling.samples}/{digest}.parquet"
        storage.write_bytes(storage.join(self._sharding.dataset, path), content)
        return Shard(
            path,
            labelling.samples,
            case,
            len(rows),
            table.nbytes,
            digest,
            fingerprints=tuple(sorted(contents)),
        )


def _input_name(stage: str) -> str:
    return f"labelled for {stage}"
