"""Run batches of work through pools of actors with Ray Data. Paths go in, and small answers come out."""

import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import ray.data

from raydent.errors import RaydentError
from raydent.pipelines.cluster import capacity
from raydent.scans.tasks import Task, in_batches

# A scan's files may be compressed, and the decoded scan has working copies.
_MEMORY_PER_FILE_BYTE = 8
_ORDINARY_MEMORY = 2 << 30
"""Scans that need more bytes than this go in a second pass, which reserves memory for them."""


@dataclass(frozen=True)
class Step:
    """One pool of actors. `build` runs once in each, and returns the function that it applies to each batch."""

    build: Callable[[], Callable[[Any], Any]]
    resources: dict[str, float] = field(default_factory=lambda: {"CPU": 1})


def run(
    tasks: Sequence[Task], steps: Sequence[Step], *, attach: Callable[[list[Task]], Any] = list
) -> Generator[Any, None, None]:
    """Yield the last step's answer for each batch, in any order. `attach` makes the first step's input."""
    ordinary = [task for task in tasks if _memory_needed(task) <= _ORDINARY_MEMORY]
    large = [task for task in tasks if _memory_needed(task) > _ORDINARY_MEMORY]
    workers = max(1, int(ray.cluster_resources().get("CPU", 0)))
    if ordinary:
        yield from _run_steps(steps, map(attach, in_batches(ordinary, workers=workers)))
    if large:
        # Reserving what the largest needs puts fewer readers on each node.
        needed = max(map(_memory_needed, large))
        largest_node = max(node.get("memory", 0) for node in capacity.node_resources() if node.get("CPU"))
        memory = min(needed, largest_node) if largest_node else needed
        first = Step(steps[0].build, {**steps[0].resources, "memory": memory})
        yield from _run_steps([first, *steps[1:]], map(attach, in_batches(large, workers=workers)))


def _memory_needed(task: Task) -> int:
    return _MEMORY_PER_FILE_BYTE * task.source.size


def _run_steps(steps: Sequence[Step], batches: Iterator[Any]) -> Iterator[Any]:
    blocks = [_packed(batch) for batch in batches]
    data = ray.data.from_arrow(blocks)
    for step in steps:
        capacity.require(1, step.resources)
        max_actors = min(len(blocks), capacity.room_for(step.resources))
        fit_now = capacity.workers_in(ray.cluster_resources(), step.resources)
        pool = ray.data.ActorPoolStrategy(
            min_size=1, initial_size=max(1, min(fit_now, max_actors)), max_size=max_actors
        )
        data = data.map_batches(
            _Actor,
            fn_constructor_args=[step.build],
            batch_size=1,  # a row is a whole batch of ours
            batch_format="pyarrow",
            compute=pool,
            num_cpus=step.resources.get("CPU", 0),
            num_gpus=step.resources.get("GPU", 0),
            memory=step.resources.get("memory"),
        )
    for block in data.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for answer in _unpacked(block):
            if isinstance(answer, Exception):
                raise answer
            yield answer


class _Actor:
    """Runs a step. An error that users should read travels as an answer, since Ray would bury it in tracebacks."""

    def __init__(self, build: Callable[[], Callable[[Any], Any]]) -> None:
        self.work = _result_or_error(build)

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        for batch in _unpacked(block):
            if isinstance(batch, Exception):  # from an earlier step
                answer = batch
            elif isinstance(self.work, Exception):  # from `build`
                answer = self.work
            else:
                answer = _result_or_error(self.work, batch)
            yield _packed(answer)


def _result_or_error(work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except (RaydentError, OSError) as error:
        return error


# Only raydent's own objects are pickled, and only on their way between its own processes.
def _packed(value: Any) -> pa.Table:
    return pa.table({"packed": pa.array([pickle.dumps(value)], pa.large_binary())})


def _unpacked(block: pa.Table) -> list[Any]:
    return [pickle.loads(cell.as_buffer()) for cell in block["packed"]]
