"""An untidy cluster, and the commands as a user runs them on a dump."""

from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from berth.capacity.answer import AddPlan, NodeGroup, RemovePlan
from tests.builders import ZONE, node
from tests.whatif.asking import as_list, manifest, run, running, template

GPU = "nvidia.com/gpu"
POOL, TYPE = "eks.amazonaws.com/nodegroup", "node.kubernetes.io/instance-type"
HELM = {"app.kubernetes.io/managed-by": "Helm", "helm.sh/chart": "app-1.4.2"}
ANYWHERE = [{"operator": "Exists"}]


def pooled(name, pool, zone="a", cpu="4", memory="16Gi", labels=None, **fields):
    """A pool other than `general` is tainted."""
    labels = {POOL: pool, TYPE: f"c{cpu}", ZONE: zone, **(labels or {})}
    taints = [{"key": "dedicated", "value": pool, "effect": "NoSchedule"}] * (pool != "general")
    return node(name, cpu, memory, labels=labels, **{"taints": taints} | fields)


def for_pool(pool):
    tolerations = [{"key": "dedicated", "value": pool}]
    return {"nodeSelector": {POOL: pool}, "tolerations": tolerations}


def on(name, node_name, cpu="1", namespace="shop", annotations=None, **fields):
    """A Deployment's pod, as Helm would install it."""
    made = running(name, node_name, cpu, namespace=namespace, **{"of": name} | fields)
    made["metadata"]["labels"] |= HELM
    made["metadata"]["annotations"] = annotations or {}
    return made


def agents(nodes, cpu="500m"):
    """A DaemonSet that runs everywhere, with its pods."""
    spec = {"selector": {"matchLabels": {"app": "agent"}}}
    spec["template"] = template(cpu, "agent", tolerations=ANYWHERE)
    daemon_set = manifest("apps/v1", "DaemonSet", "agent", spec) | {"status": {"numberReady": 1}}
    daemon_set["metadata"]["namespace"] = "kube-system"
    names = [each["metadata"]["name"] for each in nodes]
    own = {"of": "agent", "kind": "DaemonSet", "tolerations": ANYWHERE}
    return [daemon_set, *(on(f"agent-{name}", name, cpu, "kube-system", **own) for name in names)]


def groups(cluster, *flags):
    result = run(cluster, "capacity", "-o", "json", *flags)
    assert result.exit_code == 0, result.stderr
    found = [msgspec.json.decode(line, type=NodeGroup) for line in result.stdout.splitlines()]
    return {each.group: each for each in found}


def machine(name, cpu="4", memory="16Gi", *, price=None, limit=None, pool="general", **fields):
    """A node type in no zone."""
    made = pooled(name, pool, None, cpu, memory, **fields)
    del made["metadata"]["labels"][ZONE]
    given = {"berth.dev/price": price, "berth.dev/limit": limit}
    made["metadata"]["annotations"] = {k: str(v) for k, v in given.items() if v is not None}
    return made


def run_add(cluster, *flags, types=(), files=()):
    with TemporaryDirectory() as folder:
        path = Path(folder, "types.json")
        path.write_text(as_list(types))
        flags = [*flags, *["--node-types", path] * bool(types), *["-"] * bool(files)]
        return run(cluster, "plan", "add", *flags, given=files)


def plan_add(cluster, *flags, **given):
    result = run_add(cluster, "-o", "json", *flags, **given)
    assert result.exit_code < 2, result.stderr
    plan = msgspec.json.decode(result.stdout, type=AddPlan)
    assert result.exit_code == bool(plan.unplaceable or plan.unknown)
    return plan


def plan_remove(cluster, *flags):
    result = run(cluster, "plan", "remove", "-o", "json", *flags)
    assert result.exit_code == 0, result.stdout + result.stderr
    return msgspec.json.decode(result.stdout, type=RemovePlan)
