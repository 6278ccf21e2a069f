"""Ask a cluster, before any work starts, whether it can do the work at all. Ray itself would wait for ever."""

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
    if (room := room_for(each)) < count:
        size = " and ".join(f"{need:g} {name}" for name, need in each.items() if need)
        raise UsageError(
            f"This needs {count} worker(s) with {size} each, but the cluster can never hold more than {room}"
        )


def uses_gpus(device: str) -> bool:
    """`auto` takes the GPUs that are there; only `cuda` has an autoscaler start some."""
    return device == "cuda" or (device == "auto" and ray.cluster_resources().get("GPU", 0) > 0)


def require_shared(urls: list[str]) -> None:
    """Every node that can take work must find these. Pass files that this run wrote, for the places it writes to."""
    nodes = [node for node in ray.nodes() if node["Alive"] and {"CPU", "GPU"} & set(node["Resources"])]
    checks = [
        _first_unseen.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        ).remote(urls)
        for node in nodes
    ]
    for node, unseen in zip(nodes, ray.get(checks), strict=True):
        if unseen:
            raise UsageError(
                f"The node {node['NodeManagerAddress']} cannot see {unseen}. On a cluster every path must be "
                "on S3, with credentials on each node, or on a disk that all nodes mount at the same place"
            )


@ray.remote(num_cpus=0)
def _first_unseen(urls: list[str]) -> str | None:
    for url in urls:
        try:
            if not storage.exists(url):
                return url
        except OSError as error:  # denied, or no credentials at all
            return f"{url} ({error.strerror})"
    return None
