"""How `annotate` grows with its archive: time a scan, the driver's peak memory, and a rerun with nothing to do.

python -m benchmarks.scale meshes 30000 300000 [--tiny-model]
python -m benchmarks.scale slices 100000
python -m benchmarks.scale publish 4000000
python -m benchmarks.scale decisions 1000000
python -m benchmarks.scale commands 10000 100000

Archives are hard links to a few generated scans; nothing is cached between scans. With --tiny-model the
network costs next to nothing, so that all the time is the pipeline's and any growth in it shows.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import trimesh
from scipy.spatial.transform import Rotation

import raydent
from raydent.implants.reading import read_volume, write_dicom
from raydent.implants.volume import Volume
from raydent.results import journal, schemas
from raydent.results.folder import Results
from raydent.review.decisions.log import DecisionLog
from raydent.teeth.phantoms import make_crown_mesh
from raydent.teeth.poses.rows import POSE_COLUMNS

_DISTINCT = 2800
_SLICES_A_SERIES = 450  # as a scanner writes, where a phantom has far fewer
_FDIS = [10 * quadrant + position for quadrant in range(1, 5) for position in range(1, 8)]
# The driver reports its own peak, which a parent's count would mix with that of Ray's processes.
_DRIVER = """
import resource, sys
from raydent.cli import run
status = run(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
sys.exit(status)
"""


def timed(title: str, count: int, *arguments: object) -> None:
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", _DRIVER, *map(str, arguments)], text=True)
    seconds, peak_gb = time.perf_counter() - start, int(output.split()[-1]) * 1024 / 1e9
    print(
        f"{title:28}{seconds:8.1f} s {1000 * seconds / count:8.3f} ms each   driver {peak_gb:.2f} GB",
        flush=True,
    )


def expect_rows(results: Path, table: str, count: int) -> None:
    if (found := pq.read_metadata(results / f"{table}.parquet").num_rows) != count:
        raise SystemExit(f"{table} has {found:,} rows, not {count:,}")


def tiny_model(url: str) -> str:
    from raydent.teeth.poses.networks import PoseNetworks
    from raydent.teeth.training.job import TPNetJob
    from raydent.training import folder

    sizes = {
        "backbone": "pointnet",
        "points": 32,
        "transform_widths": [4],
        "widths": [4],
        "code_width": 4,
        "head_widths": [],
    }
    job = TPNetJob.model_validate({"network": "tpnet", "model": sizes})
    calibration = {"degrees_per_doubt": [90], "smallest_mm": [0] * 3, "largest_mm": [99] * 3}
    folder.save(
        url,
        PoseNetworks(job),
        folder.Description(job=job.portable(), calibration=calibration, metrics={}, patients=[]),
    )
    return url


def meshes(folder: Path, counts: list[int], *, tiny: bool) -> None:
    model, rng = tiny_model(str(folder / "model")) if tiny else "starter", np.random.default_rng(0)
    for index in range(_DISTINCT):
        crown = make_crown_mesh(_FDIS[index % 28], rng, rings=10)
        trimesh.Trimesh(Rotation.random(rng=rng).apply(crown.vertices), crown.faces, process=False).export(
            folder / f"{index}.stl"
        )
    for count in counts:
        archive, results = folder / f"archive{count}", folder / f"results{count}"
        for index in range(count):
            if index % 28 == 0:
                (patient := archive / f"patient{index // 28}").mkdir(parents=True)
            os.link(folder / f"{index % _DISTINCT}.stl", patient / f"{_FDIS[index % 28]}.stl")
        timed(f"{count:,} meshes", count, "annotate", archive, results, "--pose-model", model)
        timed("  again, with nothing to do", count, "annotate", archive, results)
        expect_rows(results, "teeth", count)


def slices(folder: Path, count: int) -> None:
    raydent.phantoms(folder / "one", arches=0, volumes=1)
    [coarse] = {path.parent for path in (folder / "one").glob("*/**/*") if path.is_file()}
    volume, series = read_volume(coarse), folder / "series"
    finer = -(-_SLICES_A_SERIES // len(volume.voxels))
    write_dicom(
        Volume(volume.voxels.repeat(finer, 0), volume.index_to_patient / [1, 1, finer, 1]), series, seed=0
    )
    volumes = -(-count // len(list(series.iterdir())))
    for index in range(volumes):
        shutil.copytree(series, folder / f"archive/patient{index}", copy_function=os.link)
    timed(
        f"{count:,} slices, {volumes:,} series", volumes, "annotate", folder / "archive", folder / "results"
    )
    timed("  again, with nothing to do", volumes, "annotate", folder / "archive", folder / "results")
    expect_rows(folder / "results", "scans", volumes)


def publish(folder: Path, count: int) -> None:
    """A real run's journal, padded with arches of random poses, which the next run must publish."""
    raydent.phantoms(folder / "archive", arches=1, volumes=0)
    results = Results(raydent.annotate(folder / "archive", folder / "results").results)
    [real] = next(journal.Journal(results).read()).to_pylist()
    batch = pa.Table.from_pylist([real] * 1000, schemas.journal())
    teeth, rng = batch["teeth"].combine_chunks(), np.random.default_rng(0)
    batches = -(-count // len(teeth.values))
    for index in range(batches):
        columns = [
            rng.random(len(each)) if each.type == pa.float64() else each for each in teeth.values.flatten()
        ]
        values = pa.StructArray.from_arrays(columns, fields=list(teeth.type.value_type))
        names = pa.array(f"patient{index}-{row}/upper.ply" for row in range(len(batch)))
        changed = {"source": names, "scan": names, "teeth": pa.ListArray.from_arrays(teeth.offsets, values)}
        journal.append(
            results,
            1,
            pa.table(
                {name: changed.get(name, batch[name]) for name in batch.column_names}, schemas.journal()
            ),
        )
    timed(f"publishing {count:,} teeth", count, "annotate", folder / "archive", folder / "results")
    expect_rows(folder / "results", "teeth", batches * len(teeth.values) + len(real["teeth"]))


def decisions(folder: Path, count: int) -> None:
    """One arch has every tooth moved. Its record and its decisions are copied, each copy with content of its own."""
    archive, results = folder / "archive", Results(str(folder / "results"))
    raydent.phantoms(archive, arches=1, volumes=0)
    raydent.annotate(archive, results.url)
    moved = results.table("teeth", ["scan", "label", *POSE_COLUMNS]).to_pandas()
    moved.assign(x=moved["x"] + 1).to_csv(folder / "moved.csv", index=False)
    raydent.annotate(archive, results.url, corrections=folder / "moved.csv")
    log, real = DecisionLog(results), next(journal.Journal(results).read())
    of_one = log.table

    def copies(rows: pa.Table, numbers: range) -> pa.Table:
        repeated = rows.take(np.tile(np.arange(len(rows)), len(numbers)))
        each = np.repeat(numbers, len(rows)).tolist()
        names = pa.array(f"patient{number}/upper.ply" for number in each)
        contents = pa.array(f"s{number:08x}-{number:032x}-{number:016x}" for number in each)
        changed = {"source": names, "scan": names, "fingerprint": contents}
        return pa.table({name: changed.get(name, repeated[name]) for name in rows.column_names})

    arches = -(-count // len(of_one))
    for first in range(0, arches, 1000):
        numbers = range(first, min(first + 1000, arches))
        journal.append(results, 1, copies(real, numbers))
        log.append(copies(of_one, numbers))
    timed(f"{count:,} decisions", count, "annotate", archive, results.url)
    expect_rows(folder / "results", "decisions", (arches + 1) * len(of_one))
    if not results.table("teeth", ["reviewed"])["reviewed"].to_numpy().all():
        raise SystemExit("some teeth are not published as reviewed")


def commands(folder: Path, count: int) -> None:
    """One patient's lone crowns are annotated, and their answers copied to stand for the other patients'."""
    archive, results, rng = (
        folder / f"archive{count}",
        Results(str(folder / f"results{count}")),
        np.random.default_rng(0),
    )
    (first := archive / "patient0").mkdir(parents=True)
    for fdi in _FDIS:
        crown = make_crown_mesh(fdi, rng, rings=10)
        trimesh.Trimesh(crown.vertices, crown.faces, process=False).export(first / f"{fdi}.stl")
    (manifest := archive / "first.csv").write_text(
        "scan\n" + "".join(f"patient0/{fdi}.stl\n" for fdi in _FDIS)
    )
    raydent.annotate(manifest, results.url)
    real, copies = next(journal.Journal(results).read()).to_pylist(), []
    for patient in (f"patient{index}" for index in range(1, -(-count // len(_FDIS)))):
        for record in real:
            scan = record["scan"].replace("patient0", patient)
            copies.append(record | {"source": scan, "scan": scan, "case": patient})
            (archive / patient).mkdir(exist_ok=True)
            (archive / scan).symlink_to(archive / record["scan"])
    journal.append(results, 1, copies)
    print(f"{count:,} scans")
    timed("  tables and report", count, "annotate", manifest, results.url)
    for form in ("csv", "slicer"):
        timed(f"  export {form}", count, "export", results.url, folder / f"{form}{count}", "--format", form)
        timed(f"  evaluate {form}", count, "evaluate", results.url, folder / f"{form}{count}")
    labels = folder / "labels.parquet"
    pq.write_table(results.table("teeth", ["scan", "fdi", *POSE_COLUMNS]), labels)
    timed("  prepare", count, "prepare", archive, labels, folder / f"dataset{count}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["meshes", "slices", "publish", "decisions", "commands"])
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--tiny-model", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.what == "meshes":
            meshes(Path(folder), options.counts, tiny=options.tiny_model)
        else:
            for count in options.counts:
                {"slices": slices, "publish": publish, "decisions": decisions, "commands": commands}[
                    options.what
                ](Path(folder), count)


if __name__ == "__main__":
    main()
