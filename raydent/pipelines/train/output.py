"""What `train` and `tune` do before any work: find the job's paths, claim its folder, and check the cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from raydent.archive import storage
from raydent.archive.lock import Lock
from raydent.errors import UsageError
from raydent.pipelines.cluster import capacity, connection
from raydent.pipelines.train import job_files
from raydent.pipelines.train.merging import flattened
from raydent.training import folder, formats
from raydent.training.job import Job
from raydent.training.loop import WORK, Run


def located(job: Job) -> Job:
    if not job.dataset or not job.output:
        raise UsageError("A job needs a dataset and an output: add dataset=FOLDER output=FOLDER")
    start_from = job.start_from and folder.locate(job.start_from, network=job.network)
    if start_from:
        folder.describe(start_from, network=job.network)
        folder.load_weights(start_from, job_files.learner_type(job.network)(job).build())
    paths = {
        "dataset": [storage.absolute(url) for url in job.dataset],
        "output": storage.absolute(job.output),
    }
    return job.model_copy(update={**paths, "start_from": start_from})


def settings_of(runs: list[Run]) -> dict[str, Any]:
    """All that must stay the same for interrupted work to go on."""
    job = runs[0].job
    return {
        "format_version": formats.VERSION,
        **job.portable(),
        "dataset": runs[0].split.digest,
        "start_from": job.start_from and folder.digest(job.start_from),
        "steps_per_epoch": [run.steps_per_epoch for run in runs],
    }


def claim(output: str, record: str, settings: dict[str, Any]) -> Lock:
    """Lock a folder that is new, or whose file `record` holds the same settings."""
    names = set(storage.names_in(output)) - {WORK}
    if record in names:
        before = flattened(_stored_settings(storage.join(output, record)))
        if changes := [
            f"{key} was {before.get(key)!r}, now {value!r}"
            for key, value in flattened(settings).items()
            if before.get(key) != value
        ]:
            raise UsageError(
                f"{output} holds a run with other settings ({'; '.join(changes)}). Choose another output"
            )
    elif visible := sorted(name for name in names if not name.startswith(".")):
        raise UsageError(f"{output} already holds other files, such as {visible[0]}; choose another output")
    return Lock(storage.join(output, WORK, "lock"))


def _stored_settings(url: str) -> dict[str, Any]:
    settings = formats.upgraded(formats.read_json(url, "training"))
    if "searched" in settings:
        settings["searched"] = [formats.current_key(key) for key in settings["searched"]]
    return settings | {"format_version": formats.VERSION}


@contextmanager
def cluster_for(
    job: Job, lock: Lock, *, address: str | None, cpus: int | None
) -> Iterator[tuple[bool, Path | None]]:
    """A Ray that can hold the job's workers. Yields whether they get GPUs, and the scratch folder."""
    with connection.connect(address, log=storage.join(job.output, WORK, "ray.log"), cpus=cpus) as scratch:
        gpus = capacity.uses_gpus(job.device)
        capacity.require(job.workers, {"CPU": job.cpus_per_worker, "GPU": gpus})
        if scratch is None:
            capacity.require_shared([*job.dataset, lock.url, *filter(None, [job.start_from])])
        yield gpus, scratch
