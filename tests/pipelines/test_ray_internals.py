"""Each of these fails if Ray changes something that `ray_internals.py` relies on."""

import importlib
import inspect
import logging
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import ray
import ray.data
from ray._private import services
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader
from ray.data._internal.execution import backpressure_policy

import raydent
from raydent.pipelines.cluster import connection, ray_internals

READ_BY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "ray._private.ray_constants",
    "RAY_USAGE_STATS_REPORT_URL": "ray._common.usage.usage_lib",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "ray.train.v2._internal.constants",
    "RAY_DISABLE_DOCKER_CPU_WARNING": "ray._private.utils",
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "ray._private.worker",
    "RAY_AIR_NEW_OUTPUT": "ray.tune.experimental.output",
}


@pytest.mark.parametrize(
    "name",
    ray_internals.PRIVATE_ENVIRONMENT | ray_internals.JOIN_ENVIRONMENT | ray_internals.TUNE_ENVIRONMENT,
)
def test_ray_reads_the_variable(name):
    assert f'"{name}"' in inspect.getsource(importlib.import_module(READ_BY[name]))


def test_no_other_module_reaches_into_ray_or_uses_mocks():
    for path in Path(raydent.__file__).parent.rglob("*.py"):
        text = path.read_text()
        assert "unittest" not in text, path
        if path.name != "ray_internals.py":
            assert not any(name in text for name in (" ray._", '"ray._', "._internal")), path


def test_on_loopback_decides_the_nodes_address(monkeypatch):
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda *_, **__: "192.0.2.1")
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True)
    assert services.get_node_ip_address() == "192.0.2.1"
    with ray_internals.on_loopback():
        assert services.get_node_ip_address() == "127.0.0.1"


def test_the_token_is_cached_until_it_is_forgotten(monkeypatch):
    def current(token):
        monkeypatch.setenv("RAY_AUTH_TOKEN", token)
        return AuthenticationTokenLoader.instance().get_raw_token()

    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    ray_internals.forget_token()
    assert (current("first"), current("second")) == ("first", "first")
    ray_internals.forget_token()
    assert current("second") == "second"
    ray_internals.forget_token()


def test_the_loggers_include_all_that_ray_gives_a_handler():
    program = (
        "import logging, ray.data, ray.train, ray.tune\n"
        "print(*(name for name in logging.root.manager.loggerDict if logging.getLogger(name).handlers))"
    )
    names = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"ray"} <= {name for name in names if name.startswith("ray")} <= set(ray_internals.LOGGERS)


def test_ray_train_takes_ctrl_c_only_through_the_method_that_is_replaced():
    from ray.train.torch import TorchTrainer

    source = inspect.getsource(inspect.getmodule(TorchTrainer.fit))
    assert source.count("signal.signal(") == 1
    assert "signal.signal(" in inspect.getsource(TorchTrainer._register_sigint_handler)
    before = signal.getsignal(signal.SIGINT)
    with ray_internals.keeping_ctrl_c():
        TorchTrainer._register_sigint_handler(None, None)
    assert signal.getsignal(signal.SIGINT) is before


def test_a_worker_group_runs_a_function_on_one_rank():
    from ray.train.v2._internal.execution.worker_group import WorkerGroup

    assert list(inspect.signature(WorkerGroup.execute_single_async).parameters)[1:4] == [
        "rank",
        "fn",
        "fn_args",
    ]
    assert hasattr(WorkerGroup, "__len__")


def test_the_pausing_policy_overrides_methods_that_ray_calls():
    ours = ray_internals._PausingBackpressure
    for name in ("can_add_input", "max_task_output_bytes_to_read"):
        assert list(inspect.signature(getattr(ours.__base__, name)).parameters) == ["self", "op"]
    context = ray.data.DataContext.get_current().copy()
    ray_internals.pause_when_ahead(SimpleNamespace(context=context))
    assert ours in map(type, backpressure_policy.get_backpressure_policies(context, {}, None))


def test_a_private_ray_has_no_dashboard_keeps_to_its_folder_and_leaves_the_callers_state(tmp_path):
    def handler(*_):
        pass

    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)
    usual_handler = signal.signal(signal.SIGTERM, handler)
    log_handlers = logging.getLogger("ray").handlers
    others = set(psutil.Process().children(recursive=True))
    try:
        with connection.connect(None, log=str(tmp_path / "ray.log"), cpus=1):
            assert signal.getsignal(signal.SIGTERM) is handler
            processes = set(psutil.Process().children(recursive=True)) - others
            arguments = [argument for process in processes for argument in process.cmdline()]
            assert not [argument for argument in arguments if argument.endswith("dashboard.py")]
            [session] = {Path(each.partition("=")[2]) for each in arguments if each.startswith("--temp_dir=")}
            assert session.parent.name.startswith("raydent-") and session.parent.stat().st_mode & 0o077 == 0
            bystander = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
        bystander.communicate(b"\n")
    finally:
        signal.signal(signal.SIGTERM, usual_handler)
    assert bystander.returncode == 0 and not session.exists()
    assert logging.getLogger("ray").handlers is log_handlers
