"""`raydent export`: results as CSV, as 3D Slicer's markups, or as COCO."""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive import storage, tables
from raydent.errors import RaydentError, UsageError
from raydent.results import schemas
from raydent.results.folder import Results
from raydent.review import proposals
from raydent.review.answers import answers_of, named_scans, only
from raydent.review.queue import queue
from raydent.review.text import named_counts

FORMATS = ("csv", "slicer", "coco")
_SCANS_AT_ONCE = 2000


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


@dataclass(frozen=True)
class _Selection:
    scans: pa.Table
    teeth: pa.Table
    sites: pa.Table

    @property
    def volumes(self) -> list[str]:
        return list(self.scans.filter(schemas.IS_DONE_CBCT)["scan"].to_pylist())

    @property
    def counts(self) -> dict[str, int]:
        return {"scans": len(self.scans), "teeth": len(self.teeth), "implant sites": len(self.sites)}


def export(url: str, out: str, *, format: str, queue_share: float | None, scans: Sequence[str]) -> Exported:
    if format not in FORMATS:
        raise UsageError(f"--format must be one of {', '.join(FORMATS)}; got {format!r}")
    if queue_share is not None and not 0 <= queue_share <= 1:
        raise UsageError(f"--share must be from 0 to 1; got {queue_share}")
    if storage.is_file(out) or any(not name.startswith(".") for name in storage.names_in(out)):
        raise UsageError(f"{out} is not empty, and may hold someone's corrections; choose a new folder")
    results = Results(url)
    selection = _select(results, queue_share, scans)
    return {"csv": _csv, "slicer": _slicer, "coco": _coco}[format](results, selection, out)


def _select(results: Results, queue_share: float | None, names: Sequence[str]) -> _Selection:
    scans, teeth, sites = map(results.table, ("scans", "teeth", "implants"))
    if queue_share is not None:
        teeth = teeth.take(queue(teeth, share=queue_share))
        # All of a scan's sites go together, since they are labels only once all are reviewed.
        queued = pc.unique(sites["scan"].take(queue(sites, share=queue_share)))
        sites = only(sites, queued.to_pylist())
        sites = sites.take(pc.sort_indices(pc.index_in(sites["scan"], queued)))
        scans = only(scans, [*pc.unique(teeth["scan"]).to_pylist(), *queued.to_pylist()])
    if names:
        wanted = named_scans(results, names)
        scans, teeth, sites = (only(table, wanted) for table in (scans, teeth, sites))
    return _Selection(scans, teeth, sites)


def _as_labels(table: pa.Table, scans: pa.Table, numbers: Sequence[str]) -> pa.Table:
    """With what tells, when the rows come back, whether they or their scan have changed."""
    owners = scans.take(pc.index_in(table["scan"], scans["scan"]))
    table = table.add_column(1, "case", owners["case"]).append_column("fingerprint", owners["fingerprint"])
    table = table.set_column(table.column_names.index("flags"), "flags", pc.binary_join(table["flags"], " "))
    return table.append_column("proposed", proposals.proposed_column(table, numbers))


def _csv(results: Results, chosen: _Selection, out: str) -> Exported:
    volumes = chosen.volumes
    without = sorted(set(volumes) - set(chosen.sites["scan"].to_pylist()))
    blank = pa.Table.from_pylist([{"scan": scan, "reviewed": False} for scan in without], schemas.IMPLANTS)
    written = {
        "scans": chosen.scans,
        "teeth": _as_labels(chosen.teeth, chosen.scans, proposals.POSE),
        "implants": _as_labels(pa.concat_tables([chosen.sites, blank]), chosen.scans, proposals.AXIS),
        "slices": results.table("slices", scans=volumes),
    }
    for name, table in written.items():
        tables.write_csv(storage.join(out, f"{name}.csv"), table)
    return Exported(out, chosen.counts)


def _slicer(results: Results, chosen: _Selection, out: str) -> Exported:
    from raydent.review import markups

    teeth = _as_labels(chosen.teeth, chosen.scans, proposals.POSE)
    sites = _as_labels(chosen.sites, chosen.scans, proposals.AXIS)
    answers = answers_of(results, chosen.scans["scan"].to_pylist(), ())
    openings = {answer.scan: answer.opening for answer in answers}
    with ThreadPoolExecutor(16) as pool:
        for table in (teeth, sites):
            for part in _by_scan(table):
                urls = [storage.join(out, _folder(scan), f"raydent{markups.SUFFIX}") for scan in part]
                documents = (
                    markups.document([row | (openings.get(scan) or {}) for row in rows], [])
                    if table is teeth
                    else markups.document([], rows)
                    for scan, rows in part.items()
                )
                list(pool.map(storage.write_bytes, urls, documents))
    return Exported(out, chosen.counts)


def _by_scan(table: pa.Table) -> Iterator[dict[str, list[dict[str, Any]]]]:
    """A few thousand whole scans at a time, so that the rows are never all Python objects."""
    numbers = pc.index_in(table["scan"], pc.unique(table["scan"])).to_numpy()
    order = np.argsort(numbers, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(numbers[order] // _SCANS_AT_ONCE)) + 1):
        part = defaultdict(list)
        for row in table.take(rows).to_pylist():
            part[row["scan"]].append(row)
        yield part


def _coco(results: Results, chosen: _Selection, out: str) -> Exported:
    from raydent.implants.review.coco import Coco
    from raydent.pipelines.revisit import revisit
    from raydent.review.report.orders import CrownImages
    from raydent.scans.isolation import Reader

    volumes = chosen.volumes
    if not volumes:
        raise UsageError(f"COCO is for CBCT slices, and none of these scans in {results.url} is a CBCT scan")
    orders = [
        CrownImages(each) for each in answers_of(results, volumes, ("implants", "slices", "crown_slices"))
    ]
    described: dict[str, list[dict[str, Any]] | RaydentError] = {}

    def write_images(own: Collection[CrownImages]) -> None:
        for order, images in zip(own, revisit(results, list(own), Reader()), strict=True):
            described[order.answer.scan] = images
            for image in images if isinstance(images, list) else ():
                storage.write_bytes(storage.join(out, _image(order.answer.scan, image)), image.pop("png"))

    with ThreadPoolExecutor(readers := min(os.cpu_count() or 1, len(orders))) as pool:
        list(pool.map(write_images, (orders[first::readers] for first in range(readers))))
    coco, unreadable = Coco(), []
    for answer in (order.answer for order in orders):
        if isinstance(images := described[answer.scan], RaydentError):
            unreadable.append(f"{answer.scan} ({images})")
        else:
            for image in images:
                coco.add(answer, image, _image(answer.scan, image))
    storage.write_bytes(storage.join(out, "annotations.json"), json.dumps(coco.document()).encode())
    return Exported(out, {"slices": len(coco.images), "points": len(coco.annotations)}, unreadable)


def _image(scan: str, image: dict[str, Any]) -> str:
    return f"images/{_folder(scan)}/{image['slice']:04d}.png"


def _folder(scan: str) -> str:
    """The scan's own path where that is safe. A manifest may name any place, and Windows refuses some letters."""
    safe = "/".join(re.sub(r'[<>:"\\|?*\x00-\x1f]|^\.+$|^$', "_", part) for part in scan.split("/"))
    return safe if safe == scan else f"{safe}-{hashlib.sha256(scan.encode()).hexdigest()[:8]}"
