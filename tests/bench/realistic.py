"""An untidy cluster: many namespaces, Helm's labels, tainted pools, mixed rules, volumes, usage."""

import random
from collections import defaultdict
from datetime import UTC, datetime

from tests.bench import workloads
from tests.builders import HOSTNAME, NODES, ZONE, pod, required
from tests.load.reports import NODE_METRICS, define_node_metric, report

NAMESPACES, ZONES = 200, 10
POOLS = ("general", "memory", "compute", "batch", "ingress")
_POOL = "example.com/pool"
_CHARTS = ("web", "api", "worker", "redis", "postgresql", "kafka", "gateway", "cron")
_REPLICAS = (1, 1, 1, 2, 2, 3, 3, 3, 5, 5, 8, 10, 20, 50)


def fill(kube, size):
    """Creates all but the backlog, and returns that."""
    define_node_metric(kube)
    kube.create_many(NODES, nodes(size.nodes))
    names = [{"metadata": {"name": f"team-{number}"}} for number in range(NAMESPACES)]
    kube.create_many("/api/v1/namespaces", names)
    chance, backlog, others = random.Random(0), [], defaultdict(list)
    while left := size.pods - len(backlog):
        # Each pool has a fifth of the nodes, and some workloads want a node for each replica.
        replicas = min(chance.choice(_REPLICAS), left, size.nodes // ZONES)
        backlog += _Workload(len(backlog), replicas, chance).pods(kube, others)
    for path, manifests in others.items():
        kube.create_many(path, manifests)
    return backlog


def report_usage(kube, node_count):
    """Reports expire, so each run needs its own. A tenth of the nodes are hot."""
    now, chance = datetime.now(UTC), random.Random(0)
    used = ["15" if chance.random() < 0.1 else str(chance.randint(1, 6)) for _ in range(node_count)]
    reports = [report(f"node-{number}", cpu, now=now) for number, cpu in enumerate(used)]
    kube.create_many(NODE_METRICS, reports)


def nodes(count):
    made = workloads.nodes(count)
    for number, each in enumerate(made):
        pool = POOLS[number // ZONES % len(POOLS)]
        each["metadata"]["labels"] |= {_POOL: pool, "kubernetes.io/os": "linux"}
        each["spec"]["taints"] = [{"key": _POOL, "value": pool, "effect": "NoSchedule"}]
    return made


class _Workload:
    def __init__(self, number, replicas, chance):
        self.replicas, self._chance = replicas, chance
        chart, self.namespace = chance.choice(_CHARTS), f"team-{chance.randrange(NAMESPACES)}"
        self.name, self.pool = f"{chart}-{number}", chance.choice(POOLS)
        self.selector = {
            "app.kubernetes.io/component": "server",
            "app.kubernetes.io/instance": self.name,
            "app.kubernetes.io/name": chart,
        }
        self.labels = self.selector | {
            "app.kubernetes.io/managed-by": "Helm",
            "app.kubernetes.io/version": "1.2.3",
            "helm.sh/chart": f"{chart}-4.5.6",
        }

    def pods(self, kube, others):
        """Creates their controller, and adds their volumes and claims to `others`, by path."""
        has_volumes = self._chance.random() < 0.1
        sizes = f"{50 * self._chance.randint(1, 20)}m", f"{64 * self._chance.randint(1, 32)}Mi"
        spec = {
            "nodeSelector": {_POOL: self.pool},
            "tolerations": [{"key": _POOL, "value": self.pool, "effect": "NoSchedule"}],
            **self._rules(has_volumes),
        }
        made = [
            pod(f"{self.name}-{n}", *sizes, labels=self.labels, namespace=self.namespace, **spec)
            for n in range(self.replicas)
        ]
        owner = self._owner(kube, "StatefulSet" if has_volumes else "ReplicaSet", made[0])
        for number, each in enumerate(made):
            each["metadata"]["ownerReferences"] = [owner]
            if has_volumes:
                self._add_volume(each, f"zone-{number % ZONES}", others)
        return made

    def _rules(self, has_volumes):
        selecting = {"labelSelector": {"matchLabels": self.selector}}
        on_hosts = {"topologyKey": HOSTNAME, **selecting}
        zones = {"topologyKey": ZONE, "maxSkew": 1, **selecting}
        soft = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}
        soft["preferredDuringSchedulingIgnoredDuringExecution"][0]["podAffinityTerm"] = on_hosts
        rules = [
            {"affinity": {"podAntiAffinity": soft}},
            {"affinity": required("podAntiAffinity", on_hosts)},
            {},
            {"affinity": {"podAffinity": soft}},
            {"topologySpreadConstraints": [zones | {"whenUnsatisfiable": "ScheduleAnyway"}]},
            {"topologySpreadConstraints": [zones | {"whenUnsatisfiable": "DoNotSchedule"}]},
        ]
        # A volume fixes its pod's zone, which a hard spread could then forbid.
        return self._chance.choice(rules[:2] if has_volumes else rules)

    def _owner(self, kube, kind, replica):
        template = {"metadata": {"labels": self.labels}, "spec": replica["spec"]}
        spec = {"selector": {"matchLabels": self.selector}, "template": template}
        path = f"/apis/apps/v1/namespaces/{self.namespace}/{kind.lower()}s"
        uid = kube.create(path, {"metadata": {"name": self.name}, "spec": spec})["metadata"]["uid"]
        owner = {"apiVersion": "apps/v1", "kind": kind, "name": self.name, "uid": uid}
        return owner | {"controller": True}

    def _add_volume(self, member, zone, others):
        name = f"data-{member['metadata']['name']}"
        in_zone = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": "zonal"}
        volume = common | {
            "capacity": {"storage": "8Gi"},
            "csi": {"driver": "disk.example.com", "volumeHandle": name},
            "claimRef": {"namespace": self.namespace, "name": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
        }
        claim = common | {"resources": {"requests": {"storage": "8Gi"}}, "volumeName": name}
        bound = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        others["/api/v1/persistentvolumes"].append({"metadata": {"name": name}, "spec": volume})
        claims = f"/api/v1/namespaces/{self.namespace}/persistentvolumeclaims"
        others[claims].append({"metadata": bound, "spec": claim})
        member["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
