"""A simulated patient, scanned as a volume or as lone slices, with the axes of the implants they need."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from raydent.implants.phantoms.dentition import CONTACT_DEPTH_MM, USUAL_LOSSES, Jaw, Losses, random_jaws
from raydent.implants.phantoms.head import draw_head
from raydent.implants.phantoms.scanner import scan
from raydent.implants.phantoms.tooth import Materials, draw_teeth, random_materials
from raydent.implants.volume import Axis, Volume

# Between these depths a slice meets enough of both neighbours to show a gap.
_GAP_SHOWS_MM = (0.8, 18.0)
# 30 mm along the arch from the midline. A lone slice's depth is measured there.
_PREMOLAR_STEPS = 60


@dataclass(frozen=True)
class Patient:
    """The upper and lower jaws of one mouth, and what its teeth are made of."""

    jaws: tuple[Jaw, Jaw]
    materials: Materials


def random_patient(
    rng: np.random.Generator, *, gaps: tuple[int, int] | None = None, losses: Losses = USUAL_LOSSES
) -> Patient:
    """Draw a patient. `gaps` is the number wanted in the upper jaw and in the lower; by default, 0 to 3 each."""
    upper, lower = gaps or rng.choice(4, size=2, p=losses.gaps_a_jaw)
    return Patient(random_jaws(rng, gaps=(upper, lower), losses=losses), random_materials(rng))


def scan_volume(
    rng: np.random.Generator,
    patient: Patient,
    *,
    voxel_mm: float | None = None,
    field_mm: tuple[float, float, float] | None = None,
) -> tuple[Volume, list[Axis]]:
    """Scan both jaws, and return the volume and its sites. `field_mm` is (height, depth, width)."""
    spacing_mm = np.full(3, voxel_mm or rng.uniform(0.3, 0.45))
    across_mm = rng.uniform(84, 100)
    size_mm = np.array(field_mm or (rng.uniform(40, 52), across_mm, across_mm))
    head_to_patient = _posture(rng, pitch_deg=5)
    centre = head_to_patient[:3, 3] + rng.normal([0, 2, 0], 2)
    volume = _scan(rng, patient, head_to_patient, centre, size_mm, spacing_mm)
    return volume, _axes(patient, head_to_patient)


def scan_slice(rng: np.random.Generator, patient: Patient, jaw: Jaw) -> tuple[Volume, list[Axis]]:
    """Scan one axial slice through a jaw's crowns, and return it with the sites of either jaw that show in it."""
    head_to_patient = _posture(rng, pitch_deg=7)
    middle_mm = jaw.curve[len(jaw.curve) // 2 + _PREMOLAR_STEPS, 2]
    depth_mm = rng.uniform(1.5, 10.5) if rng.random() < 0.9 else rng.uniform(-1, 15)
    centre = head_to_patient[:3, 3] + [*rng.normal([0, 2], 2), middle_mm + jaw.sign * depth_mm]
    pixel_mm = rng.uniform(0.28, 0.42)
    across_mm = rng.uniform(76, 96)
    size_mm = np.array([pixel_mm, across_mm, across_mm])
    spacing_mm = np.full(3, pixel_mm)
    shown = []
    for axis in _axes(patient, head_to_patient):
        assert axis.direction is not None
        onward_mm = (centre[2] - axis.point[2]) / axis.direction[2]
        if _GAP_SHOWS_MM[0] < CONTACT_DEPTH_MM + onward_mm < _GAP_SHOWS_MM[1]:
            shown.append(Axis(axis.site, axis.point + onward_mm * axis.direction, axis.direction))
    return _scan(rng, patient, head_to_patient, centre, size_mm, spacing_mm), shown


def _posture(rng: np.random.Generator, *, pitch_deg: float) -> np.ndarray:
    """Draw the 4x4 matrix from the head's frame to the scanner's. `pitch_deg` is a standard deviation."""
    head_to_patient = np.eye(4)
    angles = rng.normal(0, [pitch_deg, 2, 4])
    head_to_patient[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    head_to_patient[:3, 3] = rng.uniform(-40, 40, 3)
    return head_to_patient


def _axes(patient: Patient, head_to_patient: np.ndarray) -> list[Axis]:
    frames = [head_to_patient @ jaw.place_to_head(site) for jaw in patient.jaws for site in jaw.sites]
    return [
        Axis(str(number), frame[:3] @ [0, 0, CONTACT_DEPTH_MM, 1], frame[:3, 2])
        for number, frame in enumerate(frames, start=1)
    ]


def _scan(
    rng: np.random.Generator,
    patient: Patient,
    head_to_patient: np.ndarray,
    centre: np.ndarray,
    size_mm: np.ndarray,
    spacing_mm: np.ndarray,
) -> Volume:
    shape = np.rint(size_mm / spacing_mm).astype(int)
    index_to_patient = np.diag([*spacing_mm[::-1], 1.0])
    index_to_patient[:3, 3] = centre - ((shape - 1) / 2 * spacing_mm)[::-1]
    index_to_head = np.linalg.inv(head_to_patient) @ index_to_patient
    densities_hu = draw_head(rng, tuple(shape), index_to_head, patient.jaws, patient.materials.dentine_hu)
    for jaw in patient.jaws:
        draw_teeth(rng, densities_hu, index_to_head, jaw, patient.materials)
    return Volume(scan(rng, densities_hu, spacing_mm), index_to_patient)
