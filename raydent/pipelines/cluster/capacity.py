"""Check, before any work starts, that a cluster can do the work. Ray itself would wait for ever."""

from collections.abc import Mapping

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raydent.archive import storage
from raydent.errors import UsageError


def node_resources() -> list[Mapping[str, float]]:
    """Return the resources of each live node. Open-source Ray does not say which nodes its autoscaler could add."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def room_for(each: Mapping[str, float]) -> int:
    """Return how many workers the live nodes can hold, if each needs these resources."""
    return sum(workers_in(node, each) for node in node_resources())


def workers_in(resources: Mapping[str, float], each: Mapping[str, float]) -> int:
    """Return how many workers fit in `resources`.

    >>> workers_in({"CPU": 16, "GPU": 2}, {"CPU": 3, "GPU": 0})
    5
    """
    return min(int(resources.get(name, 0) // need) for name, need in each.items() if need)


def require(count: int, each: Mapping[str, float]) -> None:
    """Raise `UsageError` unless the cluster can hold `count` workers that each need these resources."""
    room = room_for(each)
    if room < count:
        size = " and ".join(f"{need:g} {name}" for name, need in each.items() if need)
        raise UsageError(
            f"This needs {count} worker(s) with {size} each, but the cluster can never hold more than {room}"
        )


def uses_gpus(device: str) -> bool:
    """Return whether work on `device` gets GPUs. `auto` takes them if the cluster has any.

    >>> uses_gpus("cuda"), uses_gpus("cpu")
    (True, False)
    """
    return device == "cuda" or (device == "auto" and ray.cluster_resources().get("GPU", 0) > 0)


def require_shared(urls: list[str]) -> None:
    """Raise `UsageError` unless every node that can take work finds these URLs.

    To check a folder that the run writes to, pass a file that this run has written there.
    """
    live_nodes = [node for node in ray.nodes() if node["Alive"]]
    nodes = [node for node in live_nodes if "CPU" in node["Resources"] or "GPU" in node["Resources"]]
    checks = [
        _first_unreachable.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        ).remote(urls)
        for node in nodes
    ]
    for node, unreachable in zip(nodes, ray.get(checks), strict=True):
        if unreachable:
            raise UsageError(
                f"The node {node['NodeManagerAddress']} cannot see {unreachable}. On a cluster every path must be "
                "on S3, with credentials on each node, or on a disk that all nodes mount at the same place"
            )


@ray.remote(num_cpus=0)
def _first_unreachable(urls: list[str]) -> str | None:
    for url in urls:
        try:
            if not storage.exists(url):
                return url
        except OSError as error:  # denied, or no credentials at all
            return f"{url} ({error.strerror})"
    return None
