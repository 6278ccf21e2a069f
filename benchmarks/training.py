"""Time `train` against the bare step on batches that are already augmented and in memory.

python -m benchmarks.training [JOB key=value ...]

With no job it trains the compact TP-Net on generated arches. Ray's start is left out, by timing the checkpoints.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import raydent
from benchmarks.timing import median_seconds, row
from raydent.pipelines.train import job_files
from raydent.training import dataset, optimisers
from raydent.training.loop import Run

_WARM_EPOCHS = 4
_TIMED_EPOCHS = 12


def bare_step_s(run: Run) -> float:
    """Return the seconds of one step with no reading, no augmentation and no Ray."""
    learner = job_files.learner_type(run.job.network)(run.job)
    rng = np.random.default_rng(0)
    network = learner.build()
    optimiser, _ = optimisers.build(network, run.job.optimiser, steps=1000)
    batches = [learner.augment(rows, rng) for rows in itertools.islice(run.batches(0), 25)]

    def steps() -> None:
        for batch in batches:
            optimiser.zero_grad()
            learner.loss(network, batch).backward()
            optimiser.step()

    return median_seconds([steps], rounds=3)[0] / len(batches)


def train_step_s(run: Run, arguments: list[str]) -> float:
    """Return the seconds of one step of the real command, from the times of its checkpoints."""
    checkpoint = Path(run.output, "unfinished/checkpoint.safetensors")
    written: set[float] = set()
    with subprocess.Popen(
        [sys.executable, "-m", "raydent", "train", *arguments], stdout=subprocess.DEVNULL
    ) as train:
        while train.poll() is None:
            written |= {path.stat().st_mtime for path in checkpoint.parent.glob(checkpoint.name)}
            time.sleep(0.25)
    times = sorted(written)
    if train.returncode or len(times) != _WARM_EPOCHS + _TIMED_EPOCHS:
        raise SystemExit("Training failed, or its epochs were too short to time")
    return (times[-1] - times[_WARM_EPOCHS - 1]) / _TIMED_EPOCHS / run.steps_per_epoch


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        arguments = sys.argv[1:] or ["jobs/tpnet-starter.yaml", f"dataset={folder}/dataset"]
        if not sys.argv[1:]:
            archive = f"{folder}/arches"
            raydent.phantoms(archive, arches=100, volumes=0)
            raydent.prepare(archive, archive, f"{folder}/dataset", validation_share=0.05, test_share=0)
        arguments += [
            f"output={folder}/model",
            f"epochs={_WARM_EPOCHS + _TIMED_EPOCHS + 1}",
            "validate_every=99",
        ]
        job = job_files.load_job(arguments[0], job_files.parse_overrides(arguments[1:]))
        [split] = dataset.open_splits(job.dataset, job_files.learner_type(job.network).samples, folds=None)
        run = Run(job, split, job.output)
        ours = train_step_s(run, arguments)
        bare = bare_step_s(run)
    row(
        f"train, {job.network} {job.preset}, a sample",
        *(1000 * each / job.batch_size for each in (bare, ours)),
        "ms",
    )


if __name__ == "__main__":
    main()
