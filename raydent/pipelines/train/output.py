"""What `train` and `tune` do before any work: find the job's paths, claim its folder, and check the cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from raydent.archive import output_folders, storage
from raydent.archive.lock import Lock
from raydent.errors import UsageError
from raydent.pipelines.cluster import capacity, connection
from raydent.pipelines.train import job_files
from raydent.pipelines.train.merging import flattened
from raydent.training import folder, formats
from raydent.training.job import Job
from raydent.training.loop import WORK, Run

Purpose = Literal["model", "search"]
_SETTINGS_FILES = {"model": "job.json", "search": "search.json"}


def with_full_paths(job: Job) -> Job:
    """Return the job with absolute paths, after checking that its `start_from` model fits its network."""
    if not job.dataset or not job.output:
        raise UsageError("A job needs a dataset and an output: add dataset=FOLDER output=FOLDER")
    paths: dict[str, Any] = {
        "dataset": [storage.absolute(url) for url in job.dataset],
        "output": storage.absolute(job.output),
    }
    if job.start_from:
        start_from = folder.locate(job.start_from, network=job.network)
        folder.describe(start_from, network=job.network)
        folder.load_weights(start_from, job_files.learner_type(job.network)(job).build())
        paths["start_from"] = start_from
    return job.model_copy(update=paths)


def settings_of(runs: list[Run]) -> dict[str, Any]:
    """Return all that must stay the same for interrupted work to go on, with hashes in place of paths."""
    job = runs[0].job
    return {
        **job.portable(),
        "dataset": runs[0].split.digest,
        "start_from": job.start_from and folder.digest(job.start_from),
        "steps_per_epoch": [run.steps_per_epoch for run in runs],
    }


def save_settings(output: str, purpose: Purpose, settings: dict[str, Any]) -> None:
    """Record the settings in a claimed folder. From then on, a run with other settings is refused there."""
    url = storage.join(output, _SETTINGS_FILES[purpose])
    storage.write_json(url, {"format_version": formats.VERSION, **settings})


@contextmanager
def claimed(output: str, purpose: Purpose, settings: dict[str, Any]) -> Iterator[Lock]:
    """Lock a folder that is new or empty, or that holds a run with the same settings. Refuse any other."""
    output_folders.require_writable(output, purpose)
    _require_same_settings(output, purpose, settings)
    with output_folders.claimed(output, purpose), Lock(storage.join(output, WORK, "lock")) as lock:
        yield lock


@contextmanager
def cluster_for(
    job: Job, lock: Lock, *, address: str | None, cpus: int | None
) -> Iterator[tuple[bool, Path | None]]:
    """Connect to a Ray that can hold the job's workers. Yield whether they get GPUs, and the scratch folder."""
    with connection.connect(address, log=storage.join(job.output, WORK, "ray.log"), cpus=cpus) as scratch:
        gpus = capacity.uses_gpus(job.device)
        capacity.require(job.workers, {"CPU": job.cpus_per_worker, "GPU": gpus})
        if scratch is None:
            models = [job.start_from] if job.start_from else []
            capacity.require_shared([*job.dataset, lock.url, *models])
        yield gpus, scratch


def _require_same_settings(output: str, purpose: Purpose, settings: dict[str, Any]) -> None:
    name = _SETTINGS_FILES[purpose]
    names = set(storage.names_in(output)) - {"", WORK, output_folders.marker(purpose)}
    if name not in names:
        # A run that was killed while Ray started has written nothing else.
        if others := sorted(other for other in names if not other.startswith(".")):
            raise UsageError(
                f"{output} holds {others[0]}, but no {name} to say what made it. Choose another output"
            )
        return
    before = flattened(_stored_settings(storage.join(output, name), purpose))
    changes = [
        f"{key} was {before.get(key)!r}, now {value!r}"
        for key, value in flattened(settings).items()
        if before.get(key) != value
    ]
    if changes:
        raise UsageError(
            f"{output} holds a run with other settings ({'; '.join(changes)}). Choose another output"
        )


def _stored_settings(url: str, purpose: Purpose) -> dict[str, Any]:
    settings = formats.upgraded(formats.read_json(url, purpose))
    if "searched" in settings:
        settings["searched"] = [formats.current_key(key) for key in settings["searched"]]
    return settings
