"""Fine-tune the starter on ten patients whose labels lean 10° from its own, and score it on others labelled alike.

python -m benchmarks.fine_tuning TRAIN_ARCHES TRAIN_POSES.csv TEST_ARCHES TEST_POSES.csv
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
from scipy.spatial.transform import RigidTransform, Rotation

import raydent
from benchmarks.timing import seconds
from raydent.teeth.poses.rows import matrix_to_row, row_to_matrix

_LEAN = RigidTransform.from_rotation(Rotation.from_euler("x", 10, degrees=True)).as_matrix()


def write_leaning(poses: str, out: Path, *, patients: int | None = None) -> None:
    """Copy the first patients' poses, each turned by 10° about its own x axis."""
    rows = pyarrow.csv.read_csv(poses).to_pylist()
    cases = sorted({row["case"] for row in rows})[:patients]
    leaning = [row | matrix_to_row(row_to_matrix(row) @ _LEAN) for row in rows if row["case"] in cases]
    pyarrow.csv.write_csv(pa.Table.from_pylist(leaning), out)


def main(train: str, train_poses: str, test: str, test_poses: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_leaning(train_poses, folder / "train.csv", patients=10)
        write_leaning(test_poses, folder / "test.csv")
        places = {"dataset": folder / "dataset", "output": folder / "fine-tuned"}
        taken = seconds(
            partial(raydent.prepare, train, folder / "train.csv", places["dataset"], test_share=0)
        )
        taken += seconds(partial(raydent.train, "jobs/tpnet-finetune.yaml", **places))
        print(f"prepare and train took {taken:.0f} s")
        for model in ("starter", places["output"]):
            raydent.annotate(test, folder / "results", pose_model=model, redo=True)
            figures = raydent.evaluate(folder / "results", folder / "test.csv")["teeth"]
            print(f"{Path(model).name}: {figures['geodesic_mean_deg']:.2f}° on {figures['teeth']} teeth")


if __name__ == "__main__":
    main(*sys.argv[1:])
