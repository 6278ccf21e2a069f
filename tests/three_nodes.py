"""A Ray of three nodes on loopback, as a process of its own: `python -m tests.three_nodes FOLDER`.

It describes itself in FOLDER/cluster.json, and ends when its standard input does.
The head has no CPU. Each of the other two has one CPU, and the last a logical GPU.
"""

import json
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

from tests.s3_server import free_ports


def main(folder):
    # Without this file in its home the dashboard asks the cloud metadata addresses where it is.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
    [port], memory = free_ports(1), {"object_store_memory": 1 << 30}
    quick = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 1000,
        "health_check_failure_threshold": 8,
    }
    head = {"num_cpus": 0, "include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": port}
    cluster = Cluster(initialize_head=True, head_node_args={**head, **memory, "_system_config": quick})
    try:
        nodes = [cluster.add_node(num_cpus=1, num_gpus=gpus, **memory) for gpus in (0, 1)]
        about = {
            "address": cluster.address,
            "jobs": f"http://127.0.0.1:{port}",
            "nodes": [
                {"id": node.node_id, "raylet": node.all_processes["raylet"][0].process.pid} for node in nodes
            ],
        }
        (folder / "cluster.partial").write_text(json.dumps(about))
        (folder / "cluster.partial").rename(folder / "cluster.json")
        sys.stdin.read()
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
