"""A raw STL from the file to numbered poses, on one core, beside the time that trimesh takes to open it.

python -m benchmarks.segmentation_speed [--arch MESH] [--faces 200000 800000 3000000]

The work is `annotate`'s for one scan, with the reader's result pickled, but all of it in this process.
"""

import argparse
import pickle
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import torch
import trimesh

from benchmarks.timing import median_seconds, require, row
from raydent.results.settings import Settings
from raydent.scans.chain import Chain
from raydent.scans.models import with_digests
from raydent.stages.modality import Kind, Scan
from raydent.teeth.modality import RAW
from raydent.teeth.phantoms import make_arch
from raydent.teeth.reading import read_surface
from raydent.teeth.segmentation.routing import needs_segmenting

_ROUND_FACES = 2_000_000  # a small mesh is timed more often


def with_faces(mesh: trimesh.Trimesh, count: int) -> trimesh.Trimesh:
    """Split the faces, the largest first, until there are about `count`."""
    while 4 * len(mesh.faces) <= count:
        mesh = mesh.subdivide()
    largest = np.argsort(-mesh.area_faces)[: max(count - len(mesh.faces), 0) // 3]
    return mesh.subdivide(largest) if len(largest) else mesh


def numbers_of(chain: Chain, path: Path) -> list[int]:
    surface = read_surface(path)
    require(needs_segmenting(surface), "whether it is a raw arch")
    scan = Scan(path.name, Kind.ARCH, RAW, surface)
    sent = pickle.dumps(chain.request.work(scan), pickle.HIGHEST_PROTOCOL)
    outcome = chain.run(Scan(path.name, Kind.ARCH, RAW, pickle.loads(sent))).content
    return [tooth["fdi"] for tooth in outcome.answers["poses"].rows["teeth"]]


def peak_array_megabytes(chain: Chain, path: Path) -> float:
    """Of all that Python, NumPy and Numba allocate. Torch's tensors are left out: the cells bound them."""
    tracemalloc.start()
    numbers_of(chain, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", type=Path, help="a real arch to subdivide, in place of a generated one")
    parser.add_argument("--faces", type=int, nargs="+", default=[200_000, 800_000, 3_000_000])
    options = parser.parse_args()
    torch.set_num_threads(1)
    source = read_surface(options.arch) if options.arch else make_arch("upper", np.random.default_rng(9)).mesh
    mesh = trimesh.Trimesh(source.vertices, source.faces)
    chain = Chain(with_digests(Settings(archive="")))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scan.stl")
        mesh.export(path)
        expected = numbers_of(chain, path)
        for count in options.faces:
            with_faces(mesh, count).export(path)
            require(numbers_of(chain, path) == expected, "the teeth's numbers")
            calls = [partial(trimesh.load, path), partial(numbers_of, chain, path)]
            theirs, ours = median_seconds(calls, rounds=max(3, _ROUND_FACES // count))
            note = f"{len(expected)} teeth, peak {peak_array_megabytes(chain, path):.0f} MB"
            row(f"{count:,} faces, against trimesh.load", theirs, ours, "s", note)


if __name__ == "__main__":
    main()
