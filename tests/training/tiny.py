"""A tiny TP-Net run, on generated crowns, with no Ray."""

import pyarrow as pa
import torch

from raydent.archive import storage
from raydent.pipelines.train.job_files import load_job, parse_overrides
from raydent.teeth.crowns.crown import in_millimetres, make_crown
from raydent.teeth.training import dataset_rows
from raydent.teeth.training.learner import TPNetLearner
from raydent.training import dataset
from raydent.training.loop import Run, Trainer
from tests import meshes

TINY = [
    "model.points=32",
    "model.neighbours=4",
    "model.widths=[8,8,8,16]",
    "model.code_width=32",
    "model.head_widths=[16]",
    "refiner_width=8",
    "batch_size=14",
    "validate_every=1",
]


def tiny_run(folder, *overrides):
    shards = []
    for index in range(7):
        arch = meshes.arch(seed=index)
        vertices, faces = in_millimetres(arch.mesh.vertices), arch.mesh.faces
        labels = arch.labels[faces[:, 0]]
        rows = [
            {
                "scan": str(index),
                **dataset_rows.training_row(make_crown(vertices, faces[labels == fdi], 128), pose),
            }
            for fdi, pose in arch.tooth_to_scan.items()
        ]
        path = f"{folder}/{index}.parquet"
        storage.write_parquet(
            path, pa.Table.from_pylist(rows, dataset_rows.SCHEMA.append(pa.field("scan", pa.string())))
        )
        shards.append(
            dataset.Shard(
                path, "teeth", f"patient{index}", len(rows), 1, str(index), fingerprints=(f"scan{index}",)
            )
        )
    job = load_job("jobs/tpnet-starter.yaml", parse_overrides([*TINY, *overrides]))
    return Run(job, dataset.Split(shards[:4], shards[4:]), f"{folder}/model")


def fit(run, on_step=lambda *_: None):
    trainer = Trainer(TPNetLearner(run.job), run, torch.device("cpu"))
    share = run.job.batch_size // trainer.workers

    def batches():
        for epoch in range(len(trainer.history), run.job.epochs):
            rows = dataset.shuffled_group(run.split.train, 0, of=1, seed=[epoch])
            for step in range(run.steps_per_epoch):
                yield rows.slice(step * run.job.batch_size + trainer.rank * share, share)

    trainer.fit(batches(), on_step)
    return trainer


def fit_as_worker(rank, run, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/meet", rank=rank, world_size=2)
    trainer = fit(run)
    outcome = {
        "weights": trainer.network.state_dict(),
        "history": trainer.history,
        "validated": len(trainer._validate()),
    }
    torch.save(outcome, f"{folder}/worker{rank}.pt")
    torch.distributed.destroy_process_group()
