"""Start a private Ray on this machine, or join a cluster. No other module does either."""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import ray
import ray.data

from raydent.archive import scratch, storage
from raydent.errors import RaydentError, UsageError
from raydent.pipelines.cluster import ray_internals, temporarily, watchdog

PRIVATE = {
    **ray_internals.PRIVATE_ENVIRONMENT,
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback too
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
"""The environment of a private Ray."""
# glibc otherwise hands each large tensor back to the kernel, and pays for its pages again a moment later.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(256 << 20), "MALLOC_TRIM_THRESHOLD_": str(512 << 20)}
# Never the keys: a runtime environment is shown in Ray's dashboard and logs.
_PASSED_TO_WORKERS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION")
_STDOUT_AND_STDERR = (1, 2)


def is_private(address: str | None) -> bool:
    """Return whether `connect` would start a Ray of its own.

    >>> is_private("auto")
    False
    """
    return not (address or os.environ.get("RAY_ADDRESS") or ray.is_initialized())


def check_cpus(address: str | None, cpus: int | None) -> None:
    """Raise `UsageError` if `connect` would refuse `cpus`. Call it before writing anything.

    >>> check_cpus(None, 0)
    Traceback (most recent call last):
    raydent.errors.UsageError: --cpus sizes a private Ray: it must be 1 or more, with no address; got 0
    """
    if cpus is not None and (cpus < 1 or address or os.environ.get("RAY_ADDRESS")):
        raise UsageError(f"--cpus sizes a private Ray: it must be 1 or more, with no address; got {cpus}")


@contextmanager
def connect(address: str | None, *, log: str, cpus: int | None = None) -> Iterator[Path | None]:
    """Start or join Ray for the length of the block, and save its messages at the URL `log`.

    Yields a scratch folder that every worker can see if Ray is private, else None.
    A Ray that the caller has already started is used as it is, and left running.
    """
    check_cpus(address, cpus)
    address = address or os.environ.get("RAY_ADDRESS")
    private = is_private(address)
    with scratch.folder() as folder, ExitStack() as stack:
        stack.callback(scratch.clear_abandoned)  # those of workers that were ended with Ray
        stack.enter_context(_logging_to(log, folder / "ray.log"))
        if "RAY_BACKEND_LOG_LEVEL" not in os.environ:
            # Ray's C++ core writes its notices straight to the terminal.
            stack.enter_context(temporarily.environment({"RAY_BACKEND_LOG_LEVEL": "fatal"}))
        if not ray.is_initialized():
            with _terminal_to(folder / "ray.log"), ray_internals.keeping_sigterm_handler():
                stack.enter_context(_joined(address) if address else _private(folder, cpus))
        context = ray.data.DataContext.get_current()
        with temporarily.attributes(context, enable_progress_bars=False, print_on_execution_start=False):
            yield folder if private else None


@contextmanager
def _private(folder: Path, cpus: int | None) -> Iterator[None]:
    token = folder / "token"
    token.write_text(secrets.token_hex(32))
    with (
        scratch.folder(short_path=True) as session,
        watchdog.watching() as watched,
        temporarily.environment({**PRIVATE, **_KEEP_FREED_MEMORY, "RAY_AUTH_TOKEN_PATH": str(token)}),
        ray_internals.on_loopback(),
        ray_internals.without_dashboard_process(),
    ):
        ray_internals.forget_token()
        try:
            # Only while Ray starts, so that other processes which the caller starts later are not watched.
            with temporarily.environment(watched):
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    log_to_driver=False,
                    configure_logging=False,
                    **ray_internals.session_options(session),
                )
            yield
        finally:
            ray.shutdown()
            ray_internals.forget_token()


@contextmanager
def _joined(address: str) -> Iterator[None]:
    passed = {name: os.environ[name] for name in _PASSED_TO_WORKERS if name in os.environ}
    try:
        with temporarily.environment(ray_internals.JOIN_ENVIRONMENT):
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


@contextmanager
def _terminal_to(file: Path) -> Iterator[None]:
    """Send standard output and error to a file, for Ray's C++ core too. Processes started meanwhile keep it."""
    with file.open("ab") as log, ExitStack() as stack:
        for descriptor in _STDOUT_AND_STDERR:
            terminal = os.dup(descriptor)
            stack.callback(os.close, terminal)
            stack.callback(os.dup2, terminal, descriptor)
            os.dup2(log.fileno(), descriptor)
        yield


@contextmanager
def _logging_to(url: str, file: Path) -> Iterator[None]:
    """Collect Ray's log messages and Python's warnings in a local file, and copy it to `url` at the end."""
    handler = logging.FileHandler(file)
    handler.setLevel(logging.INFO)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    with ExitStack() as stack:
        for name in (*ray_internals.LOGGERS, "py.warnings"):
            logger = logging.getLogger(name)
            stack.enter_context(temporarily.attributes(logger, handlers=[handler], propagate=False))
        logging.captureWarnings(True)
        try:
            yield
        finally:
            logging.captureWarnings(False)
            handler.close()
            with suppress(OSError):  # a full disk must not hide the error that it caused
                storage.write_bytes(url, file.read_bytes())
