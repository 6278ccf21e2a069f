"""A segmenter's accuracy on labelled arches, each without its labels and in a random position.

python -m benchmarks.segmentation ARCHES [ARCHES ...] [--model M] [--forms whole halves base dense] [--errors]
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.segmentation_forms import FORMS, Arch, labelled_arches, moved
from raydent.review.text import columns
from raydent.stages.stage import STARTERS
from raydent.teeth.crowns.crown import in_millimetres, make_crown
from raydent.teeth.poses.frames import angle_deg
from raydent.teeth.poses.model import PoseModel
from raydent.teeth.poses.rows import row_to_matrix
from raydent.teeth.segmentation.model import SegmentationModel
from raydent.teeth.segmentation.preprocess import preprocess
from raydent.teeth.segmentation.review.metrics import Comparison, compare, summarise
from raydent.teeth.training.dataset_rows import pool_size

_NOISE_FACES = 250


class Trial(NamedTuple):
    name: str
    comparison: Comparison
    flags: set[str]
    """Of the scan and of all its teeth."""
    pose_errors_deg: list[float]
    """For each tooth that was found: the angle between its poses from our outline and from the labelled one."""
    pose_noise_deg: list[float]
    """The same for the labelled outline less one face in `_NOISE_FACES`, which shows the pose model's own noise."""


def rotations(poses: PoseModel, arch: Arch) -> dict[int, np.ndarray]:
    vertices = in_millimetres(arch.mesh.vertices)
    points = pool_size(poses.estimator.job.model.points)
    crowns = [
        replace(make_crown(vertices, arch.mesh.faces[arch.fdis == fdi], points), fdi=fdi)
        for fdi in np.unique(arch.fdis[arch.fdis > 0]).tolist()
    ]
    return {row["fdi"]: row_to_matrix(row)[:3, :3] for row in poses.estimate(crowns)}


def try_arch(model: SegmentationModel, poses: PoseModel, name: str, arch: Arch) -> Trial:
    found = model.segment(preprocess(arch.mesh.vertices, arch.mesh.faces))
    comparison = compare(arch.fdis, found.face_fdis, arch.mesh.area_faces)
    expected = rotations(poses, arch)
    ours = rotations(poses, Arch(arch.mesh, found.face_fdis))
    is_kept = np.arange(len(arch.fdis)) % _NOISE_FACES > 0
    resampled = rotations(poses, Arch(arch.mesh, arch.fdis * is_kept))
    errors_deg, noise_deg = [], []
    for match in comparison.matches:
        if match.is_found:
            others = np.stack([ours[match.predicted_fdi], resampled[match.fdi]])
            error_deg, own_deg = angle_deg(expected[match.fdi][None], others)
            errors_deg.append(error_deg)
            noise_deg.append(own_deg)
    flags = {*found.flags, *(flag for tooth in found.teeth for flag in tooth.flags)}
    return Trial(name, comparison, flags, errors_deg, noise_deg)


def figures(trials: list[Trial]) -> list[object]:
    shares = summarise([trial.comparison for trial in trials])
    wrong = [bool(trial.flags) for trial in trials if not trial.comparison.is_whole]
    right = [bool(trial.flags) for trial in trials if trial.comparison.is_whole]
    errors_deg = [angle for trial in trials for angle in trial.pose_errors_deg]
    return [
        len(trials),
        f"{shares['iou']:.4f}",
        *(f"{shares[name]:.1%}" for name in ("found", "numbered", "whole")),
        f"{sum(one.comparison.false for one in trials)}/{sum(one.comparison.reported for one in trials)}",
        f"{sum(wrong)}/{len(wrong)}",
        f"{sum(right)}/{len(right)}",
        f"{np.mean(errors_deg):.2f}",
        f"{np.median(errors_deg):.2f}",
        f"{np.mean([angle for trial in trials for angle in trial.pose_noise_deg]):.2f}",
    ]


def print_errors(trials: list[Trial]) -> None:
    for trial in trials:
        wrong = [f"{one.fdi}>{one.predicted_fdi}" for one in trial.comparison.matches if not one.is_numbered]
        if wrong or trial.comparison.false:
            print(f"{trial.name}: {' '.join(wrong)}; {trial.comparison.false} false; {sorted(trial.flags)}")
    on_right = Counter(flag for trial in trials if trial.comparison.is_whole for flag in trial.flags)
    print(f"Flags on right arches: {dict(on_right)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arches", type=Path, nargs="+")
    parser.add_argument("--model", default=str(STARTERS / "segmentation"))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=["whole", "halves", "base"])
    parser.add_argument("--errors", action="store_true", help="name each arch with a wrong or false tooth")
    options = parser.parse_args()
    model = SegmentationModel(options.model)
    poses = PoseModel(str(STARTERS / "poses"))

    heading = (
        "scans",
        "IoU",
        "found",
        "numbered",
        "whole",
        "false",
        "wrong flagged",
        "right flagged",
        "pose °",
        "median °",
        "noise °",
    )
    table = [["", *heading]]
    for form in options.forms:
        of_form = []
        for folder in options.arches:
            rng = np.random.default_rng(0)
            trials = [
                try_arch(model, poses, f"{name} ({form})", moved(part, rng))
                for name, arch in labelled_arches(folder)
                for part in FORMS[form](arch)
            ]
            table.append([f"{folder.name}, {form}", *figures(trials)])
            of_form += trials
        if len(options.arches) > 1:
            table.append([f"all, {form}", *figures(of_form)])
        if options.errors:
            print_errors(of_form)
    print("\n".join(columns(table)))


if __name__ == "__main__":
    main()
