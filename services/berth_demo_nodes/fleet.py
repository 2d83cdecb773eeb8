"""The demo's nodes."""

from dataclasses import dataclass, field

from berth.kube.client import KubeClient
from berth_demo_nodes.admission import Machine
from berth_demo_nodes.allocation import Zone
from berth_demo_nodes.objects import Manifest, read_all

SIMULATED = "berth.dev/simulated"
"""Only a node whose label of this name is "true" gets a simulated kubelet."""
GPU = "nvidia.com/gpu"
NIC = "example.com/nic"
ZONE = "topology.kubernetes.io/zone"
RACK = "topology.example.com/rack"
KUBEVIRT_SCHEDULABLE = "kubevirt.io/schedulable"
HOT = frozenset({"general-b2", "general-c2", "batch-c1"})
"""Nodes that report high usage which no pod's requests account for."""

_GI = 2**30
# The general nodes take VMs. By zone: the TSC's frequency, and whether it can be scaled down.
_TSC_BY_ZONE = {
    "a": (2_000_000_000, False),
    "b": (2_400_000_000, True),
    "c": (2_600_000_000, False),
}


@dataclass(frozen=True)
class Pool:
    name: str
    suffixes: tuple[str, ...]
    """The end of each node's name: its zone's letter and a number."""
    resources: dict[str, str] = field(default_factory=dict)
    socket: Zone | None = None
    """Replaces `resources`: each node has two such NUMA zones, under the topology `policy`."""
    policy: str = "single-numa-node"
    tainted: bool = False

    def machine(self) -> Machine | None:
        return Machine([self.socket] * 2, self.policy) if self.socket else None


POOLS = (
    Pool("general", ("a1", "a2", "b1", "b2", "c1", "c2"), {"cpu": "8", "memory": "32Gi"}),
    Pool("highmem", ("c1",), {"cpu": "16", "memory": "256Gi"}),
    Pool(
        "gpu", ("a1", "b1"), socket=Zone(18, 2, {"memory": 64 * _GI}, {GPU: 2}), policy="restricted"
    ),
    Pool(
        "batch",
        ("a1", "b1", "c1"),
        socket=Zone(16, 1, {"memory": 32 * _GI}, {NIC: 1}),
        tainted=True,
    ),
)


async def simulated_nodes(kube: KubeClient) -> list[Manifest]:
    """Every node with the simulated label, including those that a user created."""
    return await read_all(kube, "/api/v1/nodes", labelSelector=f"{SIMULATED}=true")


def nodes() -> list[Manifest]:
    return [_node(pool, suffix) for pool in POOLS for suffix in pool.suffixes]


def machines() -> dict[str, Machine]:
    """A model with no pods for each node that has NUMA zones, by node name."""
    every = {f"{pool.name}-{suffix}": pool.machine() for pool in POOLS for suffix in pool.suffixes}
    return {name: machine for name, machine in every.items() if machine}


def _tsc_labels(zone: str) -> dict[str, str]:
    hertz, scalable = _TSC_BY_ZONE[zone]
    return {
        KUBEVIRT_SCHEDULABLE: "true",
        "cpu-timer.node.kubevirt.io/tsc-frequency": str(hertz),
        "cpu-timer.node.kubevirt.io/tsc-scalable": str(scalable).lower(),
    }


def _node(pool: Pool, suffix: str) -> Manifest:
    name = f"{pool.name}-{suffix}"
    labels = {
        SIMULATED: "true",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        ZONE: f"zone-{suffix[0]}",
        # In each zone, the general nodes share one rack and all others another.
        RACK: f"{suffix[0]}{1 if pool.name == 'general' else 2}",
        "pool": pool.name,
        **(_tsc_labels(suffix[0]) if pool.name == "general" else {}),
    }
    taint = {"key": "dedicated", "value": pool.name, "effect": "NoSchedule"}
    machine = pool.machine()
    own = machine.allocatable() if machine else pool.resources
    resources = {"pods": "110", "ephemeral-storage": "100Gi", **own}
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [taint] if pool.tainted else []},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "nodeInfo": {"kubeletVersion": "simulated", "operatingSystem": "linux"},
        },
    }
