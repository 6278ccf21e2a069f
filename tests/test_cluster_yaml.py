"""The cluster's files, checked offline and then launched against moto on loopback."""

import copy
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import boto3
import botocore.session
import pytest
import ray
import yaml
from botocore.validate import ParamValidator
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config

ROOT = Path(__file__).parents[1]
CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
STACK = yaml.safe_load((ROOT / "deploy/aws.yaml").read_text())
NODES = {name: node["node_config"] for name, node in CLUSTER["available_node_types"].items()}
SSH_FROM = "203.0.113.7/32"


@pytest.fixture(scope="module")
def prepared():
    """With Ray's defaults filled in, which is what is launched."""
    return prepare_config(copy.deepcopy(CLUSTER))


@pytest.fixture(scope="module")
def run_instances():
    return botocore.session.Session().get_service_model("ec2").operation_model("RunInstances").input_shape


def faults(node_config, shape):
    return ParamValidator().validate({**node_config, "MinCount": 1, "MaxCount": 1}, shape).generate_report()


def properties(kind):
    return [resource["Properties"] for resource in STACK["Resources"].values() if resource["Type"] == kind]


def test_ray_accepts_it(prepared):
    validate_config(prepared)
    with pytest.raises(Exception, match="max_wrokers"):
        validate_config({**prepared, "max_wrokers": 1})


def test_the_provider_has_no_key_that_ray_would_ignore():
    assert CLUSTER["provider"].keys() == {"type", "region", "cache_stopped_nodes"}


@pytest.mark.parametrize("name", NODES)
def test_ec2_accepts_each_node(run_instances, name):
    assert faults(NODES[name], run_instances) == ""
    assert NODES[name]["InstanceType"] in run_instances.members["InstanceType"].enum
    assert "Encripted" in faults({"BlockDeviceMappings": [{"Ebs": {"Encripted": True}}]}, run_instances)


@pytest.mark.parametrize("name", NODES)
def test_each_node_is_encrypted_and_only_workers_are_spot(name):
    node = NODES[name]
    assert [disk["Ebs"]["Encrypted"] for disk in node["BlockDeviceMappings"]] == [True]
    assert node.get("InstanceMarketOptions") == (None if name == "head" else {"MarketType": "spot"})


def test_the_stack_makes_what_the_nodes_name():
    templates = {each["LaunchTemplateName"] for each in properties("AWS::EC2::LaunchTemplate")}
    profiles = {each["InstanceProfileName"] for each in properties("AWS::IAM::InstanceProfile")}
    assert {node["LaunchTemplate"]["LaunchTemplateName"] for node in NODES.values()} == templates
    assert {node["IamInstanceProfile"]["Name"] for node in NODES.values()} == profiles
    assert set(re.findall(r'ray-cluster-name": "(\w+)', json.dumps(STACK))) == {CLUSTER["cluster_name"]}


def test_the_archive_is_read_only_and_no_action_is_a_wildcard():
    policies = properties("AWS::IAM::ManagedPolicy")
    statements = [each for policy in policies for each in policy["PolicyDocument"]["Statement"]]
    on_archive = {action for each in statements if "ArchiveBucket" in str(each) for action in each["Action"]}
    assert on_archive == {"s3:ListBucket", "s3:GetObject"}
    assert not any("*" in action for each in statements for action in each["Action"])


def test_ssh_cannot_be_opened_to_the_world():
    allowed = re.compile(STACK["Parameters"]["SshFrom"]["AllowedPattern"])
    assert allowed.fullmatch(SSH_FROM)
    assert not allowed.fullmatch("0.0.0.0/0")


def test_the_tested_ray_is_installed_and_none_of_the_unsafe_defaults_is_left(prepared):
    commands = json.dumps({key: value for key, value in prepared.items() if key.endswith("_commands")})
    assert f"ray=={ray.__version__}" in commands
    assert not re.search(r"ray-wheels|0\.0\.0\.0|boto3>=", commands)
    assert all((ROOT / path).exists() for path in CLUSTER["file_mounts"].values())


def test_the_kubernetes_job_names_the_tested_ray():
    job = yaml.safe_load((ROOT / "deploy/rayjob.yaml").read_text())
    assert job["spec"]["rayClusterSpec"]["rayVersion"] == ray.__version__


@pytest.mark.slow
def test_cloudformation_accepts_the_stack():
    from cfnlint.api import lint

    assert lint((ROOT / "deploy/aws.yaml").read_text()) == []


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """AWS is a moto server, and the only programs on the path are an ssh and an rsync that just log."""
    from moto.server import ThreadedMotoServer

    (tmp_path / "bin").mkdir()
    for name in ("ssh", "rsync"):
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\necho "{name} $*" >> "$HOME/remote.log"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    variables = {
        "HOME": str(tmp_path),
        "PATH": str(tmp_path / "bin"),
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": CLUSTER["provider"]["region"],
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "*",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    with patch.dict(os.environ, variables, clear=True):
        yield variables
    server.stop()


def deploy_stack():
    ec2 = boto3.client("ec2")
    image = ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
    boto3.client("ssm").put_parameter(Name="/image", Value=image, Type="String")
    parameters = {
        "ArchiveBucket": "archive",
        "ResultsBucket": "results",
        "VpcId": ec2.describe_vpcs()["Vpcs"][0]["VpcId"],
        "SshFrom": SSH_FROM,
    }
    # moto has neither of the public images, and looks up a default even when it is overridden.
    template = re.sub(r"/aws/service/[^\"]+", "/image", json.dumps(STACK))
    boto3.client("cloudformation").create_stack(
        StackName="raydent",
        TemplateBody=template,
        Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )


def run_ray(environment, *arguments):
    command = [Path(sys.executable).with_name("ray"), *arguments, "cluster.yaml", "--yes"]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)


def launch_workers(prepared):
    """What the head's autoscaler would do."""
    config = AWSNodeProvider.bootstrap_config(prepared)
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    for name in ("cpu", "gpu"):
        provider.create_node(
            config["available_node_types"][name]["node_config"], {"ray-node-type": "worker"}, 1
        )


@pytest.mark.slow
def test_ray_up_and_down(environment, prepared):
    ec2 = boto3.resource("ec2")
    without_stack = run_ray(environment, "up", "--no-config-cache")
    assert without_stack.returncode != 0
    assert "LaunchTemplate" in without_stack.stderr
    assert not list(ec2.instances.all())

    deploy_stack()
    up = run_ray(environment, "up", "--no-config-cache")
    assert up.returncode == 0, up.stdout + up.stderr
    remote = Path(environment["HOME"], "remote.log").read_text()
    steps = ["~/checkout/raydent", "pip install", "ray start --head"]
    assert sorted(steps, key=remote.index) == steps

    launch_workers(prepared)
    instances = list(ec2.instances.all())
    assert {(each.instance_type, each.instance_lifecycle) for each in instances} == {
        (node["InstanceType"], None if name == "head" else "spot") for name, node in NODES.items()
    }
    assert [volume.encrypted for each in instances for volume in each.volumes.all()] == [True] * 3
    (group,) = {group["GroupId"] for each in instances for group in each.security_groups}
    rules = ec2.SecurityGroup(group).ip_permissions
    assert [(rule["FromPort"], each["CidrIp"]) for rule in rules for each in rule["IpRanges"]] == [
        (22, SSH_FROM)
    ]

    down = run_ray(environment, "down")
    assert down.returncode == 0, down.stdout + down.stderr
    assert [each.state["Name"] for each in ec2.instances.all()] == ["terminated"] * 3
