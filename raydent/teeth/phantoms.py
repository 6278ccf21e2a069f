"""Generated arches of tooth-like crowns, with exact poses: for the demo and the tests, not for anatomy."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from raydent.teeth.mesh import Mesh

# From the central incisor back: width, depth and height in mm, and the tilt towards the lip in degrees.
_UPPER = [
    (8.6, 7.2, 10, 24),
    (7, 6.4, 8.5, 20),
    (7.9, 8.1, 9.5, 12),
    (7.2, 9.4, 7.5, 3),
    (6.8, 9.3, 6.5, 3),
    (10.5, 11.3, 6, 5),
    (10, 11.2, 5.5, 8),
]
_LOWER = [
    (5.4, 5.9, 8, 14),
    (6, 6.3, 8.3, 12),
    (6.9, 7.5, 9.5, 5),
    (7.1, 7.8, 7.8, -3),
    (7.2, 8.4, 6.8, -8),
    (11.2, 10.6, 6, -12),
    (10.8, 10.3, 5.5, -16),
]

_Grid = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Arch:
    mesh: Mesh
    labels: np.ndarray
    """An FDI number for each vertex, 0 for gum."""
    tooth_to_scan: dict[int, np.ndarray]


def make_crown_mesh(fdi: int, rng: np.random.Generator, *, rings: int = 12) -> Mesh:
    """An open crown in its own frame, of about 5 * rings**2 faces."""
    position = fdi % 10
    width, depth, height = (_UPPER if fdi < 30 else _LOWER)[min(position, 7) - 1][:3] * rng.uniform(
        0.93, 1.07, 3
    )
    down, around = np.meshgrid(
        np.linspace(0.02, 1, rings + 1),
        np.linspace(0, 2 * np.pi, 5 * rings // 2, endpoint=False),
        indexing="ij",
    )
    squareness = 0.65 if position > 5 else 0.85
    across, outward = (
        np.sign(wave) * np.abs(wave) ** squareness for wave in (np.cos(around), np.sin(around))
    )
    # The gum rises between the teeth.
    drop = height * (1 - 0.35 * np.cos(around) ** 2)
    shape = _front_tooth if position <= 3 else _back_tooth
    x, y, z = shape(fdi, (down, across, outward, drop), rng)
    vertices = np.stack([x * width / 2, y * depth / 2, z], 2)
    vertices += 0.04 * np.sin(np.roll(vertices, 1, axis=2) + 1)  # no real crown is exactly symmetric
    vertices[..., 2] -= vertices[..., 2].max()
    return Mesh(vertices.reshape(-1, 3), _tube_faces(*down.shape))


def _front_tooth(fdi: int, grid: _Grid, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """A blade, or a canine's spear: convex towards the lip, and hollow towards the tongue."""
    down, across, outward, drop = grid
    x = across * np.minimum(1, 5 * down) ** 0.5 * (1 - 0.25 * down**2)
    y = outward * np.where(outward > 0, np.sin(1.7 * down) ** 0.8, 0.15 * down**0.4 + 0.85 * down**1.7)
    point = rng.uniform(1.6, 2.4) if fdi % 10 == 3 else rng.uniform(0.2, 0.6)
    return x, y, -drop * down**1.3 - point * x**2 * (1 - down)


def _back_tooth(fdi: int, grid: _Grid, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """A table of two or four cusps on bulging walls."""
    down, across, outward, drop = grid
    is_molar = fdi % 10 > 5
    # Buccal and lingual. Only on a lower molar is the lingual the higher.
    heights = (
        ((2.0, 1.7) if is_molar else (2.6, 1.7)) if fdi < 30 else ((1.2, 2.0) if is_molar else (2.8, 0.9))
    )
    wall = np.clip((down - 0.45) / 0.55, 0, 1)
    radius = np.minimum(down / 0.45, 1) * 0.72 + 0.28 * np.sin(2.0 * wall)
    x, y = across * radius * (1 + 0.08 * outward), outward * radius
    cusps = [(at, side) for at in ((-0.42, 0.42) if is_molar else (0,)) for side in (0.52, -0.5)]
    relief = sum(
        rng.uniform(0.9, 1.1) * heights[side < 0] * np.exp(-((x - at) ** 2 + (y - side) ** 2) / 0.16)
        for at, side in cusps
    )
    return x, y + 0.15 * wall * (outward > 0) * outward, relief * (1 - wall) - (drop - 2) * wall**1.3


def _tube_faces(rings: int, segments: int) -> np.ndarray:
    """Outward-facing triangles between successive rings of vertices, with the first ring closed."""
    here = np.arange(rings * segments).reshape(rings, segments)
    ahead = np.roll(here, -1, axis=1)
    lid = np.stack([np.zeros(segments - 2, int), here[0, 1:-1], here[0, 2:]], 1)
    halves = [
        np.stack(corners, 2).reshape(-1, 3)
        for corners in ((here[:-1], here[1:], ahead[1:]), (here[:-1], ahead[1:], ahead[:-1]))
    ]
    return np.concatenate([lid, *halves])


def make_arch(jaw: str, rng: np.random.Generator, *, rings: int = 12, missing_share: float = 0.04) -> Arch:
    """Up to 14 crowns on a band of gum, turned and moved at random. `rings` changes nothing but the density."""
    teeth, quadrants = (_UPPER, (1, 2)) if jaw == "upper" else (_LOWER, (3, 4))
    placed = np.eye(4)
    placed[:3, :3], placed[:3, 3] = Rotation.random(rng=rng).as_matrix(), rng.uniform(-30, 30, 3)
    bend = rng.uniform(15, 19)
    parts, poses = [], {}
    for quadrant, side in zip(quadrants, (-1, 1), strict=True):
        middles = np.cumsum([tooth[0] for tooth in teeth]) - [tooth[0] / 2 for tooth in teeth]
        for position, (along, tooth) in enumerate(zip(middles * 1.04, teeth, strict=True), start=1):
            fdi = 10 * quadrant + position
            crown = make_crown_mesh(fdi, rng, rings=rings)
            pose = _on_arch(side * along, bend)
            lean = Rotation.from_rotvec(rng.normal([-tooth[3], 0, 0], [3, 3, 6]), degrees=True)
            pose[:3, :3] = pose[:3, :3] @ lean.as_matrix()
            if rng.random() >= missing_share:
                poses[fdi] = placed @ pose
                parts.append((fdi, _moved(crown.vertices, poses[fdi]), crown.faces))
    gum = _gum(bend)
    parts.append((0, _moved(gum.vertices, placed), gum.faces))

    firsts = np.cumsum([0] + [len(vertices) for _, vertices, _ in parts])
    mesh = Mesh(
        np.concatenate([vertices for _, vertices, _ in parts]),
        np.concatenate([faces + first for (_, _, faces), first in zip(parts, firsts, strict=False)]),
    )
    return Arch(mesh, np.repeat([fdi for fdi, _, _ in parts], np.diff(firsts)), poses)


def _on_arch(along_mm: float, bend_mm: float) -> np.ndarray:
    """An upright frame on a catenary, `along_mm` from the midline."""
    slope = along_mm / bend_mm
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec([0, 0, -np.arctan(slope)]).as_matrix()
    pose[:2, 3] = bend_mm * np.arcsinh(slope), -bend_mm * np.hypot(1, slope)
    return pose


def _gum(bend_mm: float) -> Mesh:
    turns = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    section = np.stack([np.zeros(16), 6.5 * np.cos(turns) - 1, -5.5 * np.sin(turns) - 10.5], 1)
    rings = [_moved(section, _on_arch(along, bend_mm)) for along in np.linspace(-62, 62, 40)]
    return Mesh(np.concatenate(rings), _tube_faces(40, 16))


def _moved(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    return points @ pose[:3, :3].T + pose[:3, 3]


def write_arch(folder: Path, *, index: int, seed: int, first_raw: int) -> list[dict[str, Any]]:
    """Write an arch, upper for an even `index`, and return its label rows, `scan` being the file's name.

    It is a PLY with a Teeth3DS JSON file or, from the index `first_raw` on, a bare STL.
    """
    import trimesh

    jaw = ("upper", "lower")[index % 2]
    arch = make_arch(jaw, np.random.default_rng([seed, index]))
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{jaw}.ply" if index < first_raw else f"{jaw}.stl"
    trimesh.Trimesh(arch.mesh.vertices, arch.mesh.faces, process=False).export(folder / name)
    if index < first_raw:
        record = {"id_patient": folder.name, "jaw": jaw, "labels": arch.labels.tolist()}
        (folder / f"{jaw}.json").write_text(json.dumps(record))
    rows = []
    for fdi, pose in arch.tooth_to_scan.items():
        values = [*Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True), *pose[:3, 3]]
        rows.append(
            {
                "scan": name,
                "fdi": fdi,
                **dict(zip(["qw", "qx", "qy", "qz", "x", "y", "z"], values, strict=True)),
            }
        )
    return rows
