"""`raydent prepare`: turn an archive and its labels into a dataset."""

import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from raydent.archive import storage
from raydent.archive.lock import Lock
from raydent.archive.output_folders import claimed
from raydent.archive.patients import PatientCount, pattern_advice
from raydent.archive.tables import clean_path
from raydent.errors import RaydentError, UsageError
from raydent.pipelines.cluster import batches, capacity, connection
from raydent.pipelines.prepare.plan import Plan
from raydent.pipelines.prepare.sharding import Sharded, Sharder, Sharding
from raydent.pipelines.progress import progress
from raydent.plain_text import lines_for_terminal
from raydent.review.text import named_counts
from raydent.stages.registry import stage_named
from raydent.training import dataset

_SHARDS = re.compile(r"shards-[0-9a-f]{8}")
_LEFT_OUT = "left-out.json"


@dataclass(frozen=True)
class Prepared:
    dataset: str
    patients: dict[str, int]
    """By split."""
    patient_count: PatientCount
    samples: dict[str, int]
    """By kind of sample."""
    left_out: dict[str, list[str]]
    """Scans and labels that are not in the dataset, named under the cause."""
    failed: int

    def __str__(self) -> str:
        samples = " and ".join(f"{count:,} {name}" for name, count in self.samples.items())
        splits = ", ".join(
            f"{self.patients.get(split, 0):,} {split}" for split in ("train", "validation", "test")
        )
        lines = [f"{samples} of {sum(self.patients.values()):,} patients ({splits})", str(self.patient_count)]
        if self.left_out:
            lines += [f"Left out, and listed in {_LEFT_OUT}:", *named_counts(self.left_out)]
        return lines_for_terminal("\n".join([*lines, f"Saved in {self.dataset}"]))


def prepare(
    plan: Plan,
    url: str,
    *,
    validation_share: float,
    test_share: float,
    accept_labels: bool,
    address: str | None,
    cpus: int | None,
) -> Prepared:
    """Write the dataset at `url`. An earlier one there is replaced in one step, and only if all goes well."""
    if not (min(validation_share, test_share) >= 0 and validation_share + test_share < 1):
        raise UsageError(
            f"The shares must be 0 or more and leave some for training; got {validation_share} and {test_share}"
        )
    connection.check_cpus(address, cpus)
    _require_patients(_surely_without_patient(plan))

    folder = f"shards-{uuid.uuid4().hex[:8]}"
    sharding = Sharding(plan.settings, plan.stages, bool(plan.labels.in_archive), accept_labels, url, folder)
    with claimed(url, "dataset"), Lock(storage.join(url, "lock")) as lock:
        try:
            total = _write_shards(plan, sharding, lock, address=address, cpus=cpus)
            _check(total, url, accept_labels=accept_labels)
            shards = dataset.assign_splits(
                sorted(total.shards), validation_share=validation_share, test_share=test_share
            )
            lock.check()
        except BaseException:
            storage.remove(storage.join(url, folder))
            raise
        storage.write_json(storage.join(url, _LEFT_OUT), total.left_out)
        dataset.write_index(url, folder, shards)
        for name in filter(_SHARDS.fullmatch, set(storage.names_in(url)) - {folder}):
            storage.remove(storage.join(url, name))

    samples: Counter[str] = Counter()
    for shard in shards:
        samples[shard.samples] += shard.rows
    splits = Counter({shard.case: shard.split for shard in shards}.values())
    patient_count = PatientCount.of(sorted(total.cases.items()))
    return Prepared(url, dict(splits), patient_count, dict(samples), dict(total.left_out), total.failed)


def _write_shards(
    plan: Plan, sharding: Sharding, lock: Lock, *, address: str | None, cpus: int | None
) -> Sharded:
    total = Sharded(left_out=defaultdict(list, plan.labels.left_out))
    log = storage.join(sharding.dataset, "ray.log")
    with (
        connection.connect(address, log=log, cpus=cpus) as scratch,
        progress("Preparing", len(plan.tasks)) as show,
    ):
        if scratch is None:
            capacity.require_shared([*plan.archive.sample_paths(), lock.url])
        for part in batches.run(plan.tasks, [batches.Step(partial(Sharder, sharding))], attach=plan.batch):
            total.add(part)
            show(total.sources, "")
    if absent := sorted(plan.labels.scans - total.found):
        total.left_out["labelled scans that are not in the archive"] = absent
    return total


def _surely_without_patient(plan: Plan) -> list[str]:
    """Return the labelled scans that have no patient, and no label file that might name one."""
    return [
        scan
        for task in plan.tasks
        if task.source.labels is None
        for scan in plan.scans_of.get(clean_path(task.source.name), ())
        if not any(plan.cases_of(task.source.name, scan))
    ]


def _require_patients(unknown: Sequence[str]) -> None:
    if unknown:
        raise UsageError(
            f"{len(unknown):,} scan(s), such as {unknown[0]}, belong to no known patient, so the data cannot be "
            f"split by patient. {pattern_advice(unknown)}"
        )


def _check(total: Sharded, url: str, *, accept_labels: bool) -> None:
    if total.unavailable:
        raise RaydentError(
            f"{len(total.unavailable):,} scan(s) could not be fetched, so nothing was prepared: {total.unavailable[0]}"
        )
    _require_patients(sorted(scan for scan, case in total.cases.items() if case is None))
    for stage, measurements in total.measurements.items():
        labelling = stage_named(stage).labelling
        if labelling and measurements and not accept_labels:
            paths = [
                storage.join(url, shard.path)
                for shard in sorted(total.shards)
                if shard.samples == labelling.samples
            ]
            labelling.check(measurements, map(storage.read_parquet, paths))
    if not total.shards:
        raise UsageError("\n".join(["No label could be used:", *named_counts(total.left_out)]))
