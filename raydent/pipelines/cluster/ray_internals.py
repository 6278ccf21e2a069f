"""Everything that raydent uses of Ray beyond its public API, each with its reason.

They are why Ray is held to one minor version. `tests/pipelines/test_ray_internals.py` fails if one changes.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import ray
import ray.data
from ray._private import ray_constants
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader
from ray.data._internal.execution import backpressure_policy

from raydent.pipelines.cluster import temporarily

PRIVATE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray on loopback on Linux too
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # Ray can post a report even with usage statistics off
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one process fewer to start
    "RAY_DISABLE_DOCKER_CPU_WARNING": "1",
}
JOIN_ENVIRONMENT = {
    # Under `ray job submit` the job may set the same variables as raydent, which Ray otherwise calls a conflict.
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",
}
TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints its tables even with verbose=0
}
LOGGERS = ("ray", "ray.data", "ray.train", "ray.tune")
"""The loggers that Ray may give a handler of their own, which writes to the terminal."""

_SCHEDULER_PAUSE_S = 0.1


def on_loopback() -> AbstractContextManager[None]:
    """Make Ray take 127.0.0.1 as this node's address. Ray reads the variable for this only when it is imported."""
    return temporarily.attributes(ray_constants, ENABLE_RAY_CLUSTER=False)


def without_dashboard_process() -> AbstractContextManager[None]:
    """Do not start the dashboard's process. Even when switched off, it contacts the cloud metadata addresses."""
    return temporarily.attributes(Node, start_api_server=_do_nothing)


def session_options(folder: Path) -> dict[str, str]:
    """Return the arguments that make `ray.init` keep its logs, sockets and spilled objects in `folder`.

    Ray lets every user write to this folder, so its parent must be private.
    """
    return {"_temp_dir": str(folder)}


def forget_token() -> None:
    """Clear the token that Ray caches for the life of the process. Each private Ray has a new one."""
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def keeping_sigterm_handler() -> Iterator[None]:
    """Put back the caller's SIGTERM handler, which `ray.init` replaces with one that dumps the stack."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    if callable(handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def keeping_ctrl_c() -> AbstractContextManager[None]:
    """Let Ctrl-C raise `KeyboardInterrupt` during training. Ray Train's own handler exits with status 0."""
    from ray.train.torch import TorchTrainer  # here, since it imports torch

    return temporarily.attributes(TorchTrainer, _register_sigint_handler=_do_nothing)


def run_on_workers(worker_group: Any, function: Callable[..., None], *arguments: Any) -> None:
    """Call `function(rank, *arguments)` on all of Ray Train's workers at once. Its backends have no public way.

    Ray reads the function's `__name__`, so a `functools.partial` will not do.
    """
    ranks = range(len(worker_group))
    ray.get([worker_group.execute_single_async(rank, function, rank, *arguments) for rank in ranks])


def pause_when_ahead(stream: ray.data.Dataset) -> None:
    """Make Ray Data's scheduler sleep once it has read far enough ahead. It otherwise spins on a whole core."""
    policies = [backpressure_policy.ConcurrencyCapBackpressurePolicy, _PausingBackpressure]
    stream.context.set_config(backpressure_policy.ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY, policies)


class _PausingBackpressure(backpressure_policy.ResourceBudgetBackpressurePolicy):
    def can_add_input(self, op: object) -> bool:
        has_room = bool(super().can_add_input(op))
        if not has_room:
            time.sleep(_SCHEDULER_PAUSE_S)
        return has_room

    def max_task_output_bytes_to_read(self, op: object) -> None:
        """Set no limit: the output of a finished task is always taken."""


def _do_nothing(*_: Any, **__: Any) -> None:
    pass
