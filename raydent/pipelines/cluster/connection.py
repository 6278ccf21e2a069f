"""Start a private Ray on this machine, or join a cluster. No other module does either."""

import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import ray
import ray.data

from raydent.archive import storage
from raydent.errors import RaydentError, UsageError

PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # whatever its name says, this is what keeps Ray on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback too
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one process fewer to start
    "RAY_DISABLE_DOCKER_CPU_WARNING": "1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
# glibc otherwise hands each large tensor back to the kernel, and pays for its pages again a moment later.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(256 << 20), "MALLOC_TRIM_THRESHOLD_": str(512 << 20)}
# Never the keys: a runtime environment is shown in Ray's dashboard and logs.
_PASSED_TO_WORKERS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION")
_RAY_LOGGERS = ("ray", "ray.data", "ray.train", "ray.tune", "py.warnings")


def is_private(address: str | None) -> bool:
    """Would `connect` have to start a Ray of its own?"""
    return not (address or os.environ.get("RAY_ADDRESS") or ray.is_initialized())


@contextmanager
def connect(address: str | None, *, log: str, cpus: int | None = None) -> Iterator[Path | None]:
    """Have Ray for the length of the block, with its chatter sent to the URL `log`.

    Yields a scratch folder that every worker can see if Ray is private, else None.
    A Ray that the caller has already started is used as it is, and left running.
    """
    address = address or os.environ.get("RAY_ADDRESS")
    if cpus is not None and (cpus < 1 or address):
        raise UsageError(f"--cpus sizes a private Ray: it must be 1 or more, with no address; got {cpus}")
    with tempfile.TemporaryDirectory(prefix="raydent-") as folder, ExitStack() as stack:
        scratch = Path(folder)
        stack.enter_context(_chatter_to(log, scratch / "ray.log"))
        # Ray's C++ core writes its notices straight to the terminal.
        stack.enter_context(mock.patch.dict(os.environ, {"RAY_BACKEND_LOG_LEVEL": "fatal", **os.environ}))
        private = is_private(address)
        if not ray.is_initialized():
            with _terminal_to(scratch / "ray.log"), _own_signal_handlers():
                stack.enter_context(_joined(address) if address else _private(scratch, cpus))
        context = ray.data.DataContext.get_current()
        stack.enter_context(
            mock.patch.multiple(context, enable_progress_bars=False, print_on_execution_start=False)
        )
        yield scratch if private else None


@contextmanager
def _private(scratch: Path, cpus: int | None) -> Iterator[None]:
    token = scratch / "token"
    token.write_text(secrets.token_hex(32))
    others = set(psutil.Process().children(recursive=True))
    with (
        mock.patch.dict(os.environ, {**PRIVATE, **_KEEP_FREED_MEMORY, "RAY_AUTH_TOKEN_PATH": str(token)}),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # read when Ray was imported
        # Even with the dashboard and usage statistics off, this process asks the cloud metadata addresses where it is.
        mock.patch("ray._private.node.Node.start_api_server"),
        # Short, because Ray makes sockets under it and their paths are limited to about 100 bytes.
        tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as session,
    ):
        _forget_token()
        try:
            ray.init(
                address="local",
                num_cpus=cpus,
                include_dashboard=False,
                log_to_driver=False,
                configure_logging=False,
                _temp_dir=session,
            )
            yield
        finally:
            ours = set(psutil.Process().children(recursive=True)) - others
            ray.shutdown()
            _end([process for process in ours if _belongs_to(process, token)])
            _forget_token()


@contextmanager
def _joined(address: str) -> Iterator[None]:
    passed = {name: os.environ[name] for name in _PASSED_TO_WORKERS if name in os.environ}
    try:
        # Under `ray job submit` the job may have set the same variables, which Ray otherwise calls a conflict.
        with mock.patch.dict(os.environ, RAY_OVERRIDE_JOB_RUNTIME_ENV="1"):
            ray.init(
                address,
                log_to_driver=False,
                configure_logging=False,
                runtime_env={"env_vars": passed} if passed else None,
            )
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise RaydentError(f"Cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _forget_token() -> None:
    """Ray caches its token for the life of the process, and each private Ray has a new one."""
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def _belongs_to(process: psutil.Process, token: Path) -> bool:
    """A notebook may have started other children meanwhile. Workers overwrite their environment with their title."""
    with suppress(psutil.Error):
        return process.name().startswith("ray::") or process.environ().get("RAY_AUTH_TOKEN_PATH") == str(
            token
        )
    return False


def _end(processes: list[psutil.Process]) -> None:
    """Ray's agents and workers can outlive its shutdown by seconds."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def _terminal_to(file: Path) -> Iterator[None]:
    """Below Python, so that it holds for Ray's C++ core, and for good in the processes started meanwhile."""
    with file.open("ab") as log, ExitStack() as stack:
        for descriptor in (1, 2):
            terminal = os.dup(descriptor)
            stack.callback(os.close, terminal)
            stack.callback(os.dup2, terminal, descriptor)
            os.dup2(log.fileno(), descriptor)
        yield


@contextmanager
def _own_signal_handlers() -> Iterator[None]:
    """Ray answers SIGTERM with a stack dump, where the caller may want to stop in good order."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    if callable(handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def _chatter_to(url: str, file: Path) -> Iterator[None]:
    handler = logging.FileHandler(file)
    handler.setLevel(logging.INFO)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    with ExitStack() as stack:
        for name in _RAY_LOGGERS:
            stack.enter_context(
                mock.patch.multiple(logging.getLogger(name), handlers=[handler], propagate=False)
            )
        logging.captureWarnings(True)
        try:
            yield
        finally:
            logging.captureWarnings(False)
            handler.close()
            with suppress(OSError):  # a full disk must not hide the error that it caused
                storage.write_bytes(url, file.read_bytes())
