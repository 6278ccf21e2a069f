"""`annotate` from files to tables, against what a user would otherwise run on the same cores.

python -m benchmarks.annotation [arches] [overhead] [latency] [--copies N]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import raydent
from benchmarks.timing import median_seconds, require, row, seconds
from raydent.teeth.crowns.cutting import cut_crowns
from raydent.teeth.reading import read_surface

_DISTINCT = 20
_CORES = 2


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "raydent", *map(str, arguments)], check=True, capture_output=True)


def usual_arch(path: Path) -> tuple[float, int]:
    """trimesh and the usual `paper` TP-Net. Returns the seconds taken once all is loaded, and the count of teeth."""
    import torch
    import trimesh

    from benchmarks.usual_tpnet import usual_form
    from raydent.teeth.tpnet.network import Sizes, TPNet

    torch.set_num_threads(1)
    network, start = usual_form(TPNet(Sizes())).eval().requires_grad_(False), time.perf_counter()
    mesh = trimesh.load(path, process=False)  # its clean-up would renumber the labelled vertices
    labels = np.array(json.loads(path.with_suffix(".json").read_text())["labels"])[mesh.faces[:, 0]]
    for label in (teeth := np.unique(labels[labels > 0])):
        points, faces = trimesh.sample.sample_surface(
            mesh, 3000, face_weight=mesh.area_faces * (labels == label)
        )
        network(torch.tensor(np.hstack([points - points.mean(0), mesh.face_normals[faces]])[None]).float())
    return time.perf_counter() - start, len(teeth)


@cache
def _starter() -> object:
    import torch

    from raydent.stages.stage import STARTERS
    from raydent.teeth.poses.model import PoseModel

    torch.set_num_threads(1)
    return PoseModel(str(STARTERS / "poses"))


def bare_arch(path: Path) -> list[float]:
    model = _starter()
    crowns = cut_crowns(
        read_surface(path, sidecar=path.with_suffix(".json")), points=4 * model.estimator.job.model.points
    ).crowns
    return [tooth["x"] for tooth in model.estimate(crowns)]


def in_pool(work: object, paths: list[Path]) -> list:
    with ProcessPoolExecutor(_CORES, get_context("spawn")) as pool:
        return list(pool.map(work, paths, chunksize=max(1, len(paths) // 100)))


def copies(folder: Path, count: int) -> Path:
    """Hard links to the same few arches; nothing is cached between scans."""
    for copy in range(-(-count // _DISTINCT)):
        shutil.copytree(folder / "arches", folder / f"archive{count}/{copy}", copy_function=os.link)
    return folder / f"archive{count}"


def throughput(folder: Path, count: int, wanted: list[str]) -> None:
    archive, results = copies(folder, count), folder / "results"
    ours = seconds(partial(command, "annotate", archive, results, "--cpus", _CORES))
    xs = pq.read_table(results / "teeth.parquet")["x"].to_numpy()
    if "arches" in wanted:
        taken, teeth = np.sum(in_pool(usual_arch, sorted(archive.rglob("*.ply"))[:_CORES]), axis=0)
        note = f"{count:,} arches; ours includes starting Ray and the report"
        row("annotate, a tooth", 1000 * taken / teeth / _CORES, 1000 * ours / len(xs), "ms", note)
    if "overhead" in wanted:
        start = time.perf_counter()
        bare_xs = np.concatenate(in_pool(bare_arch, sorted(archive.rglob("*.ply"))))
        bare = time.perf_counter() - start
        require(np.allclose(np.sort(bare_xs), np.sort(xs), atol=1e-3), "the poses")
        row(f"Against a bare pool, {count:,} arches", bare, ours, "s")
        few = copies(folder, _DISTINCT)
        ours -= seconds(partial(command, "annotate", few, folder / "few-results", "--cpus", _CORES))
        bare -= seconds(partial(in_pool, bare_arch, sorted(few.rglob("*.ply"))))
        row(
            "  less each side's start and end",
            bare,
            ours,
            "s",
            f"Ray's overhead in a long run is {ours / bare - 1:.0%}",
        )


def latency(folder: Path) -> None:
    arch = next((folder / "arches").rglob("*.ply"))
    raydent.estimate_poses(arch)
    calls = [partial(command, "--help"), partial(raydent.estimate_poses, arch)]
    helped, warm = median_seconds(calls, rounds=5)
    whole = seconds(partial(command, "annotate", arch, folder / "one"))
    print(
        f"--help {helped:.2f} s; one arch by the command {whole:.1f} s, and in Python once warm {warm:.3f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", nargs="*", default=["arches", "overhead", "latency"])
    parser.add_argument("--copies", type=int, default=3000)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as name:
        raydent.phantoms((folder := Path(name)) / "arches", arches=_DISTINCT, volumes=0, seed=11)
        if {"arches", "overhead"} & set(options.what):
            throughput(folder, options.copies, options.what)
        if "latency" in options.what:
            latency(folder)


if __name__ == "__main__":
    main()
