"""Segmentations as `prepare` and `evaluate` use them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from raydent.archive import storage
from raydent.archive.sources import Source, suffix_of
from raydent.archive.tables import clean_path
from raydent.errors import RaydentError, Reason, ScanError
from raydent.results.folder import Results
from raydent.review.answers import answers_of
from raydent.review.revisit import Visit, revisit
from raydent.scans.isolation import Reader
from raydent.stages.labelling import Comparison, Labelling, LeftOut, Samples
from raydent.stages.modality import Row
from raydent.teeth import numbering
from raydent.teeth.mesh import Mesh
from raydent.teeth.modality import SEGMENTED
from raydent.teeth.segmentation.geometry.cells import measure
from raydent.teeth.segmentation.review import metrics
from raydent.teeth.segmentation.review.teeth3ds import in_batches, renumbered, sidecar_paths
from raydent.teeth.segmentation.training import dataset_rows
from raydent.teeth.surface import Surface

_SUFFIXES_WITH_ARRAYS = ("ply", "vtp", "vtk")
_HARMLESS_FLAGS = {"inside_out"}


class _Prepared(NamedTuple):
    rows: list[Row]
    has_note: bool = False
    left_out_as: str | None = None


class SegmentationLabelling(Labelling):
    name = "segmentation"
    title = "Segmentation"
    expects = "segmentations (these are a folder of Teeth3DS JSON files, not a table)"
    word = "segmentations"
    takes = SEGMENTED
    samples = "arches"
    schema = dataset_rows.SCHEMA

    def read_folder(self, url: str, scans: Iterable[str]) -> dict[str, Any]:
        """A scan's label is the URL of its JSON file."""
        found = {}
        for scan in scans:
            candidates = (storage.join(url, path) for path in sidecar_paths(scan))
            if sidecar := next(filter(storage.is_file, candidates), None):
                found[clean_path(scan)] = sidecar
        return found

    def may_hold_labels(self, source: Source) -> bool:
        if source.format != "mesh":
            return False
        return bool(source.labels) or suffix_of(source.files[0]) in _SUFFIXES_WITH_ARRAYS

    def preprocessor(self, *, labels_in_archive: bool) -> Callable[[Any], Any]:
        return _prepare

    def to_samples(self, scan: str, preprocessed: _Prepared, labels: Any, *, accept_labels: bool) -> Samples:
        samples = Samples(preprocessed.rows)
        if preprocessed.left_out_as:
            samples.left_out[preprocessed.left_out_as].append(scan)
        elif preprocessed.has_note and not accept_labels:
            cause = "numberings with a `note`, of which only the outlines are learned without --accept-labels"
            samples.left_out[cause].append(scan)
            samples.rows = [row | {"is_numbered": False} for row in samples.rows]
        return samples

    def evaluate(self, comparison: Comparison) -> tuple[dict[str, Any] | None, LeftOut]:
        results = Results(comparison.results)
        left_out: LeftOut = defaultdict(list)
        scans = results.table("scans", ["scan", "status", "segmented_by", "flags"])
        rows = [row for row in scans.to_pylist() if clean_path(row["scan"]) in comparison.labels]
        flags = {row["scan"]: set(row["flags"] or ()) for row in rows if row["segmented_by"] == "raydent"}
        unanswered = [row["scan"] for row in rows if row["status"] != "done"]
        for row in rows:
            if row["status"] == "done" and row["scan"] not in flags:
                left_out["labelled scans that raydent did not segment"].append(row["scan"])

        reader = Reader()
        compared = {}
        for names in in_batches(list(flags)):
            visits = [
                Visit(
                    answer, partial(_compare, storage.read_bytes(comparison.labels[clean_path(answer.scan)]))
                )
                for answer in answers_of(results, names, [])
            ]
            for (answer, _), outcome in zip(visits, revisit(results, visits, reader), strict=True):
                if isinstance(outcome, RaydentError):
                    left_out["segmentations that could not be compared"].append(f"{answer.scan} ({outcome})")
                else:
                    compared[answer.scan] = outcome
        if not compared and not unanswered:
            return None, left_out
        flagged = {scan for scan in compared if flags[scan] - _HARMLESS_FLAGS}
        wrong = {scan for scan, outcome in compared.items() if not outcome.is_whole}
        figures: dict[str, Any] = {"arches": len(compared), "arches_with_no_result": len(unanswered)}
        if compared:
            figures["teeth"] = sum(len(outcome.matches) for outcome in compared.values())
            figures |= metrics.summarise(list(compared.values()))
            figures["wrong_arches"] = len(wrong)
            figures["wrong_arches_flagged"] = len(wrong & flagged)
            figures["right_arches_flagged"] = len(flagged - wrong)
        return figures, left_out


def _prepare(surface: Surface) -> _Prepared:
    if surface.is_one_tooth:
        return _Prepared([], left_out_as="scans with no labels, or of one tooth")
    if None in surface.fdis.values():
        return _Prepared([], left_out_as="arches whose labels are not all FDI numbers; give --numbering")
    rows = dataset_rows.training_rows(surface.vertices, surface.faces, renumbered(surface, surface.fdis))
    if not rows:
        return _Prepared([], left_out_as="arches in which no label has the size of a tooth")
    return _Prepared(rows, surface.has_note)


def _compare(sidecar: bytes, surface: Surface) -> metrics.Comparison:
    from raydent.teeth.reading.segmentation import from_teeth3ds

    truth = from_teeth3ds(Mesh(surface.vertices, surface.faces), sidecar, "its label file")
    if truth is None or not all(
        numbering.is_fdi(label) for label in set(truth.face_labels.tolist()) if label > 0
    ):
        raise ScanError(Reason.BAD_LABELS, "its label file does not hold FDI numbers")
    areas = measure(surface.vertices, surface.faces).areas
    return metrics.compare(truth.face_labels.clip(0), renumbered(surface, surface.fdis), areas)
