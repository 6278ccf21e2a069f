"""`raydent prepare`: an archive and its labels to a dataset."""

import re
import uuid
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial

from raydent.archive import patients, storage
from raydent.archive.discovery import discover
from raydent.archive.lock import Lock
from raydent.archive.options import ReadOptions
from raydent.archive.tables import clean_path
from raydent.errors import RaydentError, UsageError
from raydent.pipelines.cluster import batches, capacity, connection
from raydent.pipelines.prepare.sharding import Sharded, Sharder
from raydent.pipelines.progress import progress
from raydent.review.labels import Labels
from raydent.review.text import named_counts
from raydent.scans.tasks import Task, plan
from raydent.training import dataset

_SHARDS = re.compile(r"shards-[0-9a-f]{8}")
_LEFT_OUT = "left-out.json"


@dataclass(frozen=True)
class Prepared:
    dataset: str
    patients: dict[str, int]
    """By split."""
    samples: dict[str, int]
    """Of teeth and of slices."""
    left_out: dict[str, list[str]]
    """Scans and labels that are not in the dataset, named under the cause."""
    failed: int

    def __str__(self) -> str:
        samples = " and ".join(f"{count:,} {name}" for name, count in self.samples.items())
        splits = ", ".join(
            f"{self.patients.get(split, 0):,} {split}" for split in ("train", "validation", "test")
        )
        lines = [f"{samples} of {sum(self.patients.values()):,} patients ({splits})"]
        if self.left_out:
            lines += [f"Left out, and listed in {_LEFT_OUT}:", *named_counts(self.left_out)]
        return "\n".join([*lines, f"Saved in {self.dataset}"])


def prepare(
    archive_url: str,
    labels: Labels,
    url: str,
    *,
    options: ReadOptions,
    case_pattern: str | None,
    validation_share: float,
    test_share: float,
    accept_labels: bool,
    address: str | None,
    cpus: int | None,
) -> Prepared:
    if not (min(validation_share, test_share) >= 0 and validation_share + test_share < 1):
        raise UsageError(
            f"The shares must be 0 or more and leave some for training; got {validation_share} and {test_share}"
        )
    pattern = patients.compile_pattern(case_pattern)
    if not labels.scans and not labels.from_masks:
        raise UsageError("\n".join(["No label could be used:", *named_counts(labels.left_out)]))
    _refuse_other_files(url)
    archive = discover(archive_url)
    tasks, labels_of = _labelled(plan(archive, options), labels)
    if not tasks:
        examples = (
            f"they name {next(iter(labels.scans), 'masks')!r}, and it holds {archive.sources[0].name!r}"
        )
        raise UsageError(f"No label belongs to a scan in {archive_url}: {examples}")

    shards_name = f"shards-{uuid.uuid4().hex[:8]}"
    with Lock(storage.join(url, "lock")) as lock:
        try:
            sharder = partial(Sharder, archive.root, url, shards_name, pattern, accept_labels)
            total = Sharded(left_out=defaultdict(list, labels.left_out))
            with (
                connection.connect(address, log=storage.join(url, "ray.log"), cpus=cpus) as scratch,
                progress("Preparing", len(tasks)) as show,
            ):
                if scratch is None:
                    capacity.require_shared([*archive.landmarks(), lock.url])
                for part in batches.run(
                    tasks,
                    [batches.Step(sharder)],
                    attach=lambda some: (
                        some,
                        labels.of([s for task in some for s in labels_of[task.source.name]]),
                    ),
                ):
                    total.add(part)
                    show(total.sources, "")
            if absent := sorted(labels.scans - total.found):
                total.left_out["labelled scans that are not in the archive"] = absent
            shards = _checked(
                url, total, accept_labels, validation_share=validation_share, test_share=test_share
            )
            lock.check()
        except BaseException:
            storage.remove(storage.join(url, shards_name))
            raise
        storage.write_json(storage.join(url, _LEFT_OUT), total.left_out)
        dataset.write_index(url, shards_name, shards)
        for name in filter(_SHARDS.fullmatch, set(storage.names_in(url)) - {shards_name}):
            storage.remove(storage.join(url, name))

    samples: Counter[str] = Counter()
    for shard in shards:
        samples[shard.samples] += shard.rows
    splits = Counter({shard.case: shard.split for shard in shards}.values())
    return Prepared(url, dict(splits), dict(samples), dict(total.left_out), total.failed)


def _refuse_other_files(url: str) -> None:
    names = [name for name in storage.names_in(url) if not name.startswith(".")]
    if names and not {dataset.DESCRIPTION, "lock"} & set(names):
        raise UsageError(
            f"{url} already holds other files, such as {names[0]}; choose another folder for the dataset"
        )


def _labelled(tasks: list[Task], labels: Labels) -> tuple[list[Task], dict[str, list[str]]]:
    """The tasks that have labels, and for each the names of its labelled scans."""
    by_source = defaultdict(list)
    for scan in labels.scans:
        for name in {scan, re.sub(r"#[0-9a-f]+$", "", scan)}:
            by_source[name].append(scan)
    labels_of = {task.source.name: by_source.get(clean_path(task.source.name), []) for task in tasks}
    masked = {
        task.source.name
        for task in tasks
        if labels.from_masks and task.source.format != "mesh" and task.source.labels
    }
    return [task for task in tasks if labels_of[task.source.name] or task.source.name in masked], labels_of


def _checked(
    url: str, total: Sharded, accept_labels: bool, *, validation_share: float, test_share: float
) -> list[dataset.Shard]:
    if total.unavailable:
        raise RaydentError(
            f"{len(total.unavailable):,} scan(s) could not be fetched, so nothing was prepared: {total.unavailable[0]}"
        )
    if total.without_case:
        raise UsageError(
            f"{len(total.without_case):,} scan(s), such as {total.without_case[0]}, belong to no known "
            "patient, so the data "
            "cannot be split by patient. Give the labels a case column, or set --case-pattern"
        )
    shards = sorted(total.shards)
    if not accept_labels and total.origin_gaps_mm:
        from raydent.teeth.training.label_check import check_labels

        teeth = [storage.join(url, shard.path) for shard in shards if shard.samples == "teeth"]
        check_labels(total.origin_gaps_mm, map(storage.read_parquet, teeth))
    if not shards:
        raise UsageError("\n".join(["No label could be used:", *named_counts(total.left_out)]))
    return dataset.assign_splits(shards, validation_share=validation_share, test_share=test_share)
