"""The commands from S3 to S3 on a Ray of three nodes, while parts of it fail. The last test loses a node."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import raydent
from raydent.archive import storage
from raydent.pipelines.cluster.connection import PRIVATE
from raydent.stages.stage import STARTERS
from tests import processes
from tests.processes import tables
from tests.s3_server import Relay, seaweed
from tests.training.tiny import TINY

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not installed"),
]
ARCHIVE = "s3://scans/archive"


@pytest.fixture(scope="module")
def s3(tmp_path_factory, many_arches):
    with seaweed(tmp_path_factory.mktemp("s3")) as port, pytest.MonkeyPatch.context() as patch:
        relay = Relay(port)
        patch.setenv("AWS_ENDPOINT_URL", relay.url)
        storage.filesystem(ARCHIVE).mkdir("scans")
        storage.copy_into(many_arches, ARCHIVE)
        yield relay
        relay.close()


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    env = {**PRIVATE, "HOME": str(home), "RAY_AUTH_TOKEN": "0" * 64}
    # The nodes are not told the endpoint: the driver must pass it on.
    theirs = {name: value for name, value in (os.environ | env).items() if name != "AWS_ENDPOINT_URL"}
    with (home / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.three_nodes", home],
            env=theirs,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
        )
    try:
        processes.wait_until(
            lambda: (home / "cluster.json").exists() or process.poll() is not None, every=0.2
        )
        assert process.poll() is None, (home / "log").read_text()
        about = json.loads((home / "cluster.json").read_text())
        yield about | {"env": env | {"RAY_ADDRESS": about["address"]}}
    finally:
        processes.kill(process)


def last_run(results):
    return storage.read_json(
        f"{results}/runs/{[name for name in storage.names_in(f'{results}/runs') if name.endswith('json')][-1]}"
    )


def started_annotating(cluster, results):
    run = processes.start("annotate", ARCHIVE, results, "--device", "cpu", env=cluster["env"])
    processes.wait_until(lambda: storage.names_in(f"{results}/journal"), run, every=0.1)
    return run


def workers(node, title):
    found = []
    for process in psutil.Process(node["raylet"]).children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * (title in " ".join(process.cmdline()))
    return found


def assert_no_secret_in(*folders):
    for folder in folders:
        for key in storage.filesystem(ARCHIVE).find(f"scans/{folder}"):
            assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in storage.read_bytes(f"s3://{key}")


def test_prepare_and_train_on_the_gpu_node_with_a_lost_worker(cluster):
    env, (_, gpu_node) = cluster["env"], cluster["nodes"]
    raydent.phantoms("s3://scans/labelled", arches=8, volumes=0, seed=7)
    processes.run(
        "prepare", "s3://scans/labelled", "s3://scans/labelled/teeth.csv", "s3://scans/dataset", env=env
    )

    settings = [
        "dataset=s3://scans/dataset",
        "output=s3://scans/model",
        "epochs=40",
        *TINY,
        "validate_every=20",
    ]
    run = processes.start("train", "jobs/tpnet-starter.yaml", *settings, env=env)
    processes.wait_until(
        lambda: storage.exists("s3://scans/model/unfinished/checkpoint.safetensors"), run, every=0.2
    )
    [worker] = workers(gpu_node, "RayTrainWorker")
    worker.kill()
    assert not storage.exists("s3://scans/model/model.json")
    processes.finish(run)
    assert [record["epoch"] for record in storage.read_json("s3://scans/model/history.json")] == list(
        range(1, 41)
    )
    assert_no_secret_in("dataset", "model")


def test_annotate_as_a_ray_job_with_its_model_actors_on_the_gpu_node(cluster, arches):
    env, (_, gpu_node) = cluster["env"], cluster["nodes"]
    storage.copy_into(arches, "s3://scans/few")
    storage.copy_into(STARTERS / "poses", "s3://scans/poses")
    annotate = [
        *processes.COMMAND,
        "annotate",
        "s3://scans/few",
        "s3://scans/own",
        "--pose-model",
        "s3://scans/poses",
    ]
    runtime = json.dumps({"env_vars": {"AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"]}})
    submit = [
        Path(sys.executable).with_name("ray"),
        "job",
        "submit",
        "--address",
        cluster["jobs"],
        "--runtime-env-json",
        runtime,
    ]
    job = subprocess.run(
        [*submit, "--", *annotate],
        env=os.environ | env | {"RAY_ADDRESS": cluster["jobs"]},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert job.returncode == 0 and "Done: 8" in job.stdout, shlex.quote(job.stdout + job.stderr)
    assert last_run("s3://scans/own")["nodes"] == {gpu_node["id"]: 8}
    assert raydent.evaluate("s3://scans/own", "s3://scans/few")["teeth"]["patients"] == 4
    assert len(raydent.estimate_poses("s3://scans/few/mouth-7-0000/upper.ply", model="s3://scans/poses")) > 10
    assert_no_secret_in("own")


def test_a_path_that_only_the_driver_sees_is_refused(cluster, arches, tmp_path):
    private = tmp_path / "private"
    private.mkdir()
    script = f'mount --bind {shlex.quote(str(arches))} {shlex.quote(str(private))} && exec "$@"'
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace")
    output = processes.run(
        "annotate",
        private,
        tmp_path / "results",
        prefix=["unshare", "--mount", "sh", "-c", script, "sh"],
        env=cluster["env"],
        status=2,
    )
    assert f"cannot see {private}" in output and not (tmp_path / "results/journal").exists()


@pytest.mark.parametrize("settings", [["workers=7", "device=cpu"], ["workers=2", "device=cuda"]])
def test_more_than_the_cluster_can_ever_have_is_refused(cluster, arches, tmp_path, settings):
    from raydent.training.dataset import Shard, write_index

    write_index(
        str(tmp_path / "d"),
        "s",
        [Shard("a", "teeth", split, 99, 1, split, split) for split in ("train", "validation")],
    )
    job = ["jobs/tpnet-starter.yaml", f"dataset={tmp_path}/d", f"output={tmp_path}/m", *TINY, *settings]
    assert "can never hold more than" in processes.run("train", *job, env=cluster["env"], status=2)


def test_a_wrong_secret_is_an_error_that_does_not_show_it(s3, tmp_path):
    output = processes.run(
        "annotate", ARCHIVE, tmp_path, env={"AWS_SECRET_ACCESS_KEY": "wrong-secret-77"}, status=1
    )
    assert ARCHIVE in output and "wrong-secret-77" not in output


def test_listings_are_paged(s3):
    from raydent.scans.discovery import discover

    storage.filesystem(ARCHIVE).pipe({f"scans/wide/{index}.stl": b"x" for index in range(1100)})
    assert len(discover("s3://scans/wide").sources) == 1100


def test_s3_goes_away_for_ten_seconds(cluster, s3, undisturbed):
    run = started_annotating(cluster, "s3://scans/outage")
    s3.down.set()
    time.sleep(10)
    s3.down.clear()
    processes.finish(run)
    assert s3.dropped > 0
    assert tables("s3://scans/outage") == undisturbed


def test_one_of_three_nodes_is_lost(cluster, undisturbed):
    run, lost = started_annotating(cluster, "s3://scans/loss"), cluster["nodes"][0]
    assert workers(lost, "MapWorker")
    raylet = psutil.Process(lost["raylet"])
    for process in [raylet, *raylet.children(recursive=True)]:
        with suppress(psutil.Error):
            process.kill()
    assert not storage.exists("s3://scans/loss/scans.parquet")
    processes.finish(run)
    assert tables("s3://scans/loss") == undisturbed
