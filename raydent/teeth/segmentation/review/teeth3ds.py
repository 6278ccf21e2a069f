"""`export --format teeth3ds`: each arch's segmentation as a JSON file, named and laid out like its scan."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow.compute as pc

from raydent.archive import storage
from raydent.errors import RaydentError, UsageError
from raydent.review.answers import answers_of
from raydent.review.revisit import Visit, revisit
from raydent.review.selection import Exported, Selection, export_path
from raydent.scans.isolation import Reader
from raydent.stages.modality import Kind, Row
from raydent.teeth import numbering
from raydent.teeth.surface import Surface

SCANS_AT_ONCE = 64
_NUMBERS = 100  # more than any FDI number


def export_teeth3ds(chosen: Selection, out: str) -> Exported:
    """Write the teeth as they are published: with a reviewer's numbers, and without those that were rejected."""
    is_arch = (pc.field("kind") == Kind.ARCH.value) & (pc.field("status") == "done")
    cases = {row["scan"]: row["case"] for row in chosen.scans.filter(is_arch).to_pylist()}
    if not cases:
        raise UsageError(f"teeth3ds is for arches, and none of these scans in {chosen.results.url} is one")
    every_scan = chosen.results.table("scans", ["scan"])["scan"].to_pylist()
    stem_counts = Counter(_stem(scan).casefold() for scan in every_scan)

    reader = Reader()
    counts = {"arches": 0, "teeth": 0}
    unreadable = []
    for scans in in_batches(list(cases)):
        visits = []
        for answer in answers_of(chosen.results, scans, ["teeth"]):
            rows = answer.rows["teeth"]
            if any(row["fdi"] is None for row in rows):
                unreadable.append(f"{answer.scan} (a tooth has no FDI number; annotate it with --numbering)")
            else:
                visits.append(Visit(answer, partial(_document, rows, cases[answer.scan])))
        for (answer, _), document in zip(visits, revisit(chosen.results, visits, reader), strict=True):
            if isinstance(document, RaydentError):
                unreadable.append(f"{answer.scan} ({document})")
                continue
            with_suffix, plain = sidecar_paths(answer.scan)
            is_ambiguous = stem_counts[_stem(answer.scan).casefold()] > 1
            storage.write_bytes(storage.join(out, with_suffix if is_ambiguous else plain), document)
            counts["arches"] += 1
            counts["teeth"] += len(answer.rows["teeth"])
    return Exported(out, counts, unreadable)


def sidecar_paths(scan: str) -> tuple[str, str]:
    """Return the two paths that a scan's labels may have. The first is for scans that differ only in suffix.

    >>> sidecar_paths("p1/upper.stl")
    ('p1/upper.stl.json', 'p1/upper.json')
    """
    return f"{export_path(scan)}.json", f"{export_path(_stem(scan))}.json"


def in_batches(scans: Sequence[str]) -> Iterator[Sequence[str]]:
    for start in range(0, len(scans), SCANS_AT_ONCE):
        yield scans[start : start + SCANS_AT_ONCE]


def _stem(scan: str) -> str:
    return posixpath.splitext(scan)[0]


def _document(rows: list[Row], case: str | None, surface: Surface) -> bytes:
    face_labels = renumbered(surface, {int(row["label"]): row["fdi"] for row in rows if row["label"]})
    labels = vertex_labels(surface.faces, face_labels, len(surface.vertices))
    jaws = {"upper" if numbering.is_upper(row["fdi"]) else "lower" for row in rows}
    record = {
        "id_patient": case or "",
        "jaw": jaws.pop() if len(jaws) == 1 else "",
        "labels": labels.tolist(),
        "instances": np.searchsorted(np.union1d(labels, [0]), labels).tolist(),
        "face_labels": face_labels.tolist(),
    }
    return json.dumps(record, separators=(",", ":")).encode()


def renumbered(surface: Surface, fdis: Mapping[int, int] | Mapping[int | None, int | None]) -> np.ndarray:
    """Return (m,) uint8: each face's FDI number, given that of each label. Any other label is gum."""
    numbers = np.zeros(len(surface.faces), np.uint8)
    for label, fdi in fdis.items():
        numbers[surface.labels == label] = fdi or 0
    return numbers


def vertex_labels(faces: np.ndarray, face_labels: np.ndarray, count: int) -> np.ndarray:
    """Give each of `count` vertices the label that most of its faces have. A tooth wins a tie with gum.

    >>> vertex_labels(np.array([[0, 1, 2], [1, 2, 3], [2, 3, 4]]), np.array([11, 0, 0]), 6).tolist()
    [11, 11, 0, 0, 0, 0]
    """
    pairs = faces.astype(np.int64) * _NUMBERS + face_labels[:, None]
    distinct, votes = np.unique(pairs, return_counts=True)
    best = np.zeros(count, np.int64)
    np.maximum.at(best, distinct // _NUMBERS, votes * _NUMBERS + distinct % _NUMBERS)
    return best % _NUMBERS
