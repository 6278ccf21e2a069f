"""A worker of `prepare`: labelled scans to Parquet shards."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pyarrow as pa

from raydent.archive import patients, storage
from raydent.archive.tables import clean_path
from raydent.errors import Reason
from raydent.implants.review.labels import SITE_WITHIN_MM
from raydent.implants.training import dataset_rows as slice_samples
from raydent.review.labels import Labels
from raydent.scans.isolation import Reader
from raydent.scans.reading import Needs, Scan
from raydent.scans.tasks import Task
from raydent.teeth.review.labels import ORIGIN_WITHIN_MM, ToothLabel, match
from raydent.teeth.training import dataset_rows as tooth_samples
from raydent.training.dataset import Shard

_SCHEMAS = {"teeth": tooth_samples.SCHEMA, "slices": slice_samples.SCHEMA}


@dataclass
class Sharded:
    sources: int = 0
    failed: int = 0
    shards: list[Shard] = field(default_factory=list)
    found: set[str] = field(default_factory=set)
    unavailable: list[str] = field(default_factory=list)
    without_case: list[str] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    origin_gaps_mm: dict[int | None, list[float]] = field(default_factory=lambda: defaultdict(list))
    """By FDI number, how far each label's origin is from its crown's centre."""

    def add(self, other: "Sharded") -> None:
        for name in (each.name for each in fields(self)):
            mine, theirs = getattr(self, name), getattr(other, name)
            if isinstance(mine, dict):
                for key, values in theirs.items():
                    mine[key] += values
            elif isinstance(mine, set):
                mine |= theirs
            else:
                mine += theirs
                setattr(self, name, mine)


class Sharder:
    def __init__(
        self, root: str, dataset: str, folder: str, case_pattern: re.Pattern[str] | None, accept_labels: bool
    ) -> None:
        self.root, self.dataset, self.folder = root, dataset, folder
        self.case_pattern, self.accept_labels = case_pattern, accept_labels
        self.reader = Reader()

    def __call__(self, batch: tuple[list[Task], Labels]) -> Sharded:
        tasks, labels = batch
        done = Sharded(sources=len(tasks))
        rows: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
        readings = self.reader.read(self.root, tasks, Needs(tooth_samples.POINTS, masks=labels.from_masks))
        for reading, task in zip(readings, tasks, strict=True):
            for scan in reading.scans:
                name = clean_path(scan.name)
                done.found.add(name)
                case = patients.case_of(
                    task.source,
                    scan.name,
                    stated=labels.cases.get(name),
                    pattern=self.case_pattern,
                    in_file=scan.patient,
                )
                own = self._rows(scan, labels, done)
                if own and case is None:
                    done.without_case.append(scan.name)
                elif own and case:
                    rows["slices" if scan.kind == "cbct" else "teeth", case] += [
                        {"scan": scan.name, "case": case, **row} for row in own
                    ]
        done.shards = [self._write(samples, case, own) for (samples, case), own in rows.items()]
        return done

    def _rows(self, scan: Scan, labels: Labels, done: Sharded) -> list[dict[str, Any]]:
        name = clean_path(scan.name)
        if scan.error:
            done.failed += scan.error.reason.status == "failed"
            done.left_out[f"scans {scan.error.reason.status} as {scan.error.reason}"].append(
                f"{scan.name} ({scan.error})"
            )
            if scan.error.reason is Reason.UNAVAILABLE:
                done.unavailable.append(f"{scan.name}: {scan.error}")
            return []
        if labels.is_stale(name, scan.fingerprint):
            done.left_out["scans that changed after their labels were exported"].append(scan.name)
            return []
        if scan.kind != "cbct" and name in labels.teeth:
            return self._tooth_rows(scan, labels.teeth[name], done)
        if scan.kind == "cbct" and (axes := labels.implants.get(name, scan.mask_axes)) is not None:
            return self._slice_rows(scan, axes, done)
        if name in labels.scans:
            done.left_out["scans whose labels are for the other kind of scan"].append(scan.name)
        return []

    def _tooth_rows(self, scan: Scan, labels: list[ToothLabel], done: Sharded) -> list[dict[str, Any]]:
        rows = []
        for label, index in zip(
            labels, match(labels, [(crown.fdi, crown.label) for crown in scan.content]), strict=True
        ):
            if index is None:
                done.left_out["labelled teeth that are not in their scan"].append(f"{scan.name}, {label}")
                continue
            crown = scan.content[index]
            gap_mm = float(np.linalg.norm(label.tooth_to_scan[:3, 3] - crown.centre))
            done.origin_gaps_mm[crown.fdi or label.fdi].append(gap_mm)
            if gap_mm > ORIGIN_WITHIN_MM and not self.accept_labels:
                done.left_out["labels whose origin is far from the tooth"].append(f"{scan.name}, {label}")
            else:
                rows.append(
                    tooth_samples.training_row(crown, label.tooth_to_scan) | {"fdi": label.fdi or crown.fdi}
                )
        return rows

    def _slice_rows(self, scan: Scan, axes: list[Any], done: Sharded) -> list[dict[str, Any]]:
        slices = scan.content
        middle = slices.to_patient(len(slices.images) // 2, slices.arch_centre_px)
        if not self.accept_labels and any(
            np.linalg.norm(axis.point - middle) > SITE_WITHIN_MM for axis in axes
        ):
            done.left_out["scans with a site far from the arch (points must be LPS millimetres)"].append(
                scan.name
            )
            return []
        return slice_samples.training_rows(slices, axes)

    def _write(self, samples: str, case: str, rows: list[dict[str, Any]]) -> Shard:
        table = pa.Table.from_pylist(
            rows, pa.schema([("scan", pa.string()), ("case", pa.string()), *_SCHEMAS[samples]])
        )
        content = storage.parquet_bytes(table)
        # Named by content, so that a batch which Ray runs twice writes the same file twice.
        digest = hashlib.sha256(content).hexdigest()[:24]
        path = f"{self.folder}/{samples}/{digest}.parquet"
        storage.write_bytes(storage.join(self.dataset, path), content)
        return Shard(path, samples, case, len(rows), table.nbytes, digest)
