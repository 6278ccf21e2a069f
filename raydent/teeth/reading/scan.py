"""A mesh file to its crowns: an arch if it is segmented, else a single tooth."""

import re
import statistics
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from raydent.archive.fingerprint import fingerprint
from raydent.archive.options import MILLIMETRES
from raydent.errors import Reason, ScanError
from raydent.teeth import numbering as numberings
from raydent.teeth.crowns.crown import Crown, in_millimetres, make_crown
from raydent.teeth.mesh import Mesh
from raydent.teeth.reading.formats import read_mesh
from raydent.teeth.reading.segmentation import Segmentation, read_segmentation

MAX_LABELS = 64
# From a sliver of crown to a canine with its root. A molar in centimetres is under the first.
_TOOTH_MM = (2.5, 36.0)
_LARGEST_ARCH_MM = 250.0


@dataclass(frozen=True)
class MeshScan:
    kind: str
    crowns: list[Crown]
    patient: str | None
    advice: str | None
    """What the user could do to get a fuller answer."""
    fingerprint: str
    is_ras: bool


@dataclass(frozen=True)
class Surface:
    vertices: np.ndarray
    faces: np.ndarray
    labels: np.ndarray | None
    """Of the faces; None for a single tooth."""
    fingerprint: str


def read_surface(path: Path, *, sidecar: Path | None, unit: str) -> Surface:
    """The whole mesh in millimetres, to be drawn."""
    mesh = read_mesh(path)
    segmentation = read_segmentation(mesh, sidecar)
    labels = segmentation.face_labels if segmentation and (segmentation.face_labels > 0).any() else None
    vertices = in_millimetres(mesh.vertices, MILLIMETRES[unit])
    return Surface(vertices, mesh.faces, labels, _fingerprint(mesh, segmentation, unit))


def read_mesh_scan(
    path: Path,
    *,
    sidecar: Path | None = None,
    numbering: str | None = None,
    numbering_of_names: str | None = None,
    unit: str = "mm",
    points: int,
) -> MeshScan:
    """Read a mesh into crowns of `points` surface points each, in millimetres.

    `numbering` is the user's word on labels in the mesh; `numbering_of_names` is for a number in its name.
    """
    mesh = read_mesh(path)
    segmentation = read_segmentation(mesh, sidecar)
    if segmentation is not None and (segmentation.face_labels > 0).any():
        numbering, faces = _labelled_faces(mesh, segmentation, numbering)
        kind = "arch" if len(faces) > 1 or not (segmentation.face_labels > 0).all() else "tooth"
    else:
        numbering = numbering_of_names
        kind, faces = "tooth", {numberings.number_in_name(path.stem): mesh.faces}
    if numbering == "meshsegnet" and re.search("lower|mandib", path.stem, re.IGNORECASE):
        numbering = None  # its numbers are defined for the upper jaw alone

    crowns, vertices = [], in_millimetres(mesh.vertices, MILLIMETRES[unit])
    for label, own in faces.items():
        crown = make_crown(vertices, own, points)
        if crown is not None:
            crowns.append(replace(crown, label=label, fdi=numberings.to_fdi(label, numbering)))
    _check_size(crowns, unit)

    advice = []
    if unnumbered := [str(crown.label) for crown in crowns if crown.label is not None and crown.fdi is None]:
        advice.append(
            f"No FDI number for label(s) {', '.join(unnumbered)}: say which scheme with --numbering."
        )
    if len(crowns) < len(faces):
        advice.append(f"{len(faces) - len(crowns)} label(s) cover no surface, and have no pose.")
    patient, name = segmentation.patient if segmentation else None, _fingerprint(mesh, segmentation, unit)
    return MeshScan(kind, crowns, patient, " ".join(advice) or None, name, mesh.is_ras)


def _fingerprint(mesh: Mesh, segmentation: Segmentation | None, unit: str) -> str:
    return fingerprint(
        f"{mesh.fingerprint} {unit}".encode(), segmentation.face_labels.tobytes() if segmentation else b""
    )


def _labelled_faces(
    mesh: Mesh, segmentation: Segmentation, stated: str | None
) -> tuple[str | None, dict[int | None, np.ndarray]]:
    labels = np.flatnonzero(np.bincount(segmentation.face_labels.clip(0))[1:]) + 1
    if len(labels) > MAX_LABELS:
        raise ScanError(
            Reason.BAD_LABELS, f"it has {len(labels)} different labels; the limit is {MAX_LABELS}"
        )
    numbering = numberings.decide(labels.tolist(), stated=stated, implied=segmentation.implied_numbering)
    return numbering, {
        label: mesh.faces.compress(segmentation.face_labels == label, 0)
        for label in labels.tolist()
        if not numberings.is_gum(label, numbering)
    }


def _check_size(crowns: list[Crown], unit: str) -> None:
    if not crowns:
        raise ScanError(Reason.UNREADABLE, "it has no tooth surface: its faces have no area, or are all gum")
    across_mm = statistics.median(crown.across_mm for crown in crowns)
    if _TOOTH_MM[0] <= across_mm <= _TOOTH_MM[1]:
        return
    if len(crowns) <= 2 and _TOOTH_MM[1] < across_mm < _LARGEST_ARCH_MM:
        raise ScanError(
            Reason.UNSEGMENTED,
            f"it is {across_mm:.0f} mm across, so an arch, and needs segmenting into teeth first. raydent reads a "
            "Teeth3DS JSON of the same name, a Label, UniversalID or PredictedID array in VTP, VTK or PLY, "
            "or one mesh a tooth",
        )
    raise ScanError(
        Reason.WRONG_UNIT,
        f"read as {unit}, {'it' if len(crowns) == 1 else 'a typical tooth'} is {across_mm:.3g} mm across, "
        f"where a tooth is 5 to 15 mm; set the file's unit with --unit ({', '.join(MILLIMETRES)})",
    )
