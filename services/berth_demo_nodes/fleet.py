"""The demo's nodes."""

from dataclasses import dataclass

from berth_demo_nodes.objects import Object

SIMULATED = "berth.dev/simulated"
"""Only a node whose label of this name is "true" gets a simulated kubelet."""
GPU = "nvidia.com/gpu"
ZONE = "topology.kubernetes.io/zone"


@dataclass(frozen=True)
class Pool:
    name: str
    places: tuple[str, ...]
    """For each node, its zone's letter and a number."""
    resources: dict[str, str]
    tainted: bool = False


POOLS = (
    Pool("general", ("a1", "a2", "b1", "b2", "c1", "c2"), {"cpu": "8", "memory": "32Gi"}),
    Pool("highmem", ("c1",), {"cpu": "16", "memory": "256Gi"}),
    Pool("gpu", ("a1", "b1"), {"cpu": "32", "memory": "128Gi", GPU: "4"}),
    Pool("batch", ("a1", "b1", "c1"), {"cpu": "16", "memory": "32Gi"}, tainted=True),
)


def nodes() -> list[Object]:
    return [_node(pool, place) for pool in POOLS for place in pool.places]


def _node(pool: Pool, place: str) -> Object:
    name = f"{pool.name}-{place}"
    labels = {
        SIMULATED: "true",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        ZONE: f"zone-{place[0]}",
        "pool": pool.name,
    }
    taint = {"key": "dedicated", "value": pool.name, "effect": "NoSchedule"}
    resources = {"pods": "110", "ephemeral-storage": "100Gi", **pool.resources}
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [taint] if pool.tainted else []},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "nodeInfo": {"kubeletVersion": "simulated", "operatingSystem": "linux"},
        },
    }
