"""Which tooth each face belongs to: from a Teeth3DS JSON file, or from an array in the mesh."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raydent.errors import Reason, ScanError
from raydent.teeth.mesh import MAX_FILE_BYTES, Mesh

# In order of preference, without case or punctuation, and with the numbering that each name implies.
_ARRAYS = {"universalid": "universal", "fdi": "fdi", "label": None, "labels": None, "predictedid": None}


@dataclass(frozen=True)
class Segmentation:
    face_labels: np.ndarray
    """0 or less for gum."""
    implied_numbering: str | None
    patient: str | None = None
    has_note: bool = False


def read_segmentation(mesh: Mesh, sidecar: Path | None) -> Segmentation | None:
    """Return the labels from the Teeth3DS file `sidecar`, else from the mesh's own arrays, else None."""
    return (sidecar and _from_json(mesh, sidecar)) or _from_arrays(mesh)


def _from_json(mesh: Mesh, path: Path) -> Segmentation | None:
    if path.stat().st_size > MAX_FILE_BYTES // 10:
        raise ScanError(Reason.TOO_LARGE, f"{path.name} is over the limit of {MAX_FILE_BYTES // 10:,} bytes")
    return from_teeth3ds(mesh, path.read_bytes(), path.name)


def from_teeth3ds(mesh: Mesh, content: bytes, name: str) -> Segmentation | None:
    """Return the labels in a Teeth3DS JSON file, which messages call `name`, or None if it holds something else."""
    try:
        record = json.loads(content)
    except (ValueError, RecursionError):
        raise ScanError(Reason.BAD_LABELS, f"{name} is empty, truncated or not JSON") from None
    if not isinstance(record, dict) or record.keys().isdisjoint({"labels", "face_labels"}):
        return None  # some other program's notes
    # Labels of faces are exact, where those of vertices only come near at the margins.
    key = "face_labels" if "face_labels" in record else "labels"
    labels = _whole_numbers(record[key], f"`{key}` in {name}")
    if key == "labels":
        labels = _per_face(mesh, labels, name)
    elif len(labels) != len(mesh.faces):
        raise ScanError(
            Reason.LABEL_COUNT,
            f"{name} has {len(labels)} face labels, but the mesh has {len(mesh.faces)} faces",
        )
    # JSON can spell half a character, which no table can hold.
    patient = str(record.get("id_patient") or "").encode(errors="backslashreplace").decode() or None
    return Segmentation(labels, "fdi", patient, has_note=bool(record.get("note")))


def _from_arrays(mesh: Mesh) -> Segmentation | None:
    names = {re.sub(r"[^a-z]", "", name.lower()): name for name in (*mesh.vertex_arrays, *mesh.face_arrays)}
    for wanted, numbering in _ARRAYS.items():
        if (name := names.get(wanted)) is not None:
            on_faces = name in mesh.face_arrays
            labels = _whole_numbers(
                (mesh.face_arrays if on_faces else mesh.vertex_arrays)[name], f"the array {name}"
            )
            return Segmentation(labels if on_faces else _per_face(mesh, labels, name), numbering)
    return None


def _whole_numbers(values: object, what: str) -> np.ndarray:
    try:
        numbers = np.asarray(values, dtype=float)
    except (ValueError, TypeError, OverflowError):
        numbers = np.array(np.nan)
    if (
        numbers.ndim != 1
        or not (np.abs(numbers) < 1e6).all()
        or (np.abs(numbers - numbers.round()) > 1e-3).any()
    ):
        raise ScanError(Reason.BAD_LABELS, f"{what} must be a list of whole tooth numbers")
    return numbers.round().astype(np.int32)


def _per_face(mesh: Mesh, labels: np.ndarray, source: str) -> np.ndarray:
    """Return a label for each face. A face belongs to a tooth when two of its vertices do."""
    if len(labels) == len(mesh.faces) != len(mesh.vertices):
        return labels
    at_corners = labels[mesh.faces] if len(labels) == len(mesh.vertices) else _of_merged_corners(mesh, labels)
    if at_corners is None:
        raise ScanError(
            Reason.LABEL_COUNT,
            f"{source} has {len(labels)} labels, but the mesh has {len(mesh.vertices)} vertices "
            f"and {len(mesh.faces)} faces",
        )
    first, second, third = at_corners.T
    return np.where((first == second) | (first == third), first, np.where(second == third, second, 0))


def _of_merged_corners(mesh: Mesh, labels: np.ndarray) -> np.ndarray | None:
    """Return the (m, 3) labels of the faces' corners, if there is one for each distinct position.

    An STL stores each corner again. MeshLab, VTK and trimesh merge them as they load it, in order of first use.
    """
    _, first_uses, positions = np.unique(mesh.vertices, axis=0, return_index=True, return_inverse=True)
    if len(labels) != len(first_uses):
        return None
    merged_indices = first_uses.argsort().argsort()
    at_corners = labels[merged_indices[positions[mesh.faces]]]
    # Labels that were merged in another order are scattered, so few faces have one label at all three corners.
    on_teeth = at_corners[at_corners.max(1) > 0]
    is_uniform = np.ptp(on_teeth, axis=1) == 0
    return at_corners if 2 * is_uniform.sum() >= len(on_teeth) else None
