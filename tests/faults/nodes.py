"""The suite's three pools of nodes."""

from tests.builders import ZONE, node
from tests.claims.builders import gpus, resource_slice
from tests.faults.checker.gangs import RACK

POOL = "example.com/pool"
GPU = "example.com/gpu"

APPS_NODES = [f"apps-{number}" for number in range(30)]
"""Tainted, and kept nearly full by the churn."""
APPS_MILLICORES = 4000

SHARED_NODES = [f"shared-{number}" for number in range(20)]
"""For tenants and plain pods. No tenant fills them, so a plain pod always fits."""
SHARED_CPUS = 48
SHARED_GPUS = 10

GANG_NODES = [f"gangs-{number}" for number in range(6)]
"""Tainted, in two racks, and as large as the churn's."""


def nodes():
    taints = [{"key": POOL, "value": "apps", "effect": "NoSchedule"}]
    apps = [
        node(name, f"{APPS_MILLICORES}m", "16Gi", labels=_labels("apps", index), taints=taints)
        for index, name in enumerate(APPS_NODES)
    ]
    gpus = {GPU: str(SHARED_GPUS)}
    shared = [
        node(name, str(SHARED_CPUS), "192Gi", labels=_labels("shared", index), extra=gpus)
        for index, name in enumerate(SHARED_NODES)
    ]
    for_gangs = [
        node(
            name,
            f"{APPS_MILLICORES}m",
            "16Gi",
            labels=_labels("gangs", index) | {RACK: f"rack-{index % 2}"},
            taints=[taints[0] | {"value": "gangs"}],
        )
        for index, name in enumerate(GANG_NODES)
    ]
    return apps + shared + for_gangs


def slices():
    """One device on every other node of the churn, so that there are always too few."""
    return [resource_slice(name, gpus(1)) for name in APPS_NODES[::2]]


def _labels(pool, index):
    return {POOL: pool, ZONE: f"zone-{index % 3}", "kubernetes.io/os": "linux"}
