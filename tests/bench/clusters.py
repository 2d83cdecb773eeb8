"""Each cluster is filled once. Every run gets a new API server on a copy of its etcd's data."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

from tests.bench import asking, devices, gangs, observing, realistic, workloads
from tests.builders import NODES, PODS
from tests.claims.builders import CLASSES, SLICES, claims_in
from tests.rig import ApiServer

_REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"
_PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


class Clusters:
    def __init__(self, scratch, size):
        self.size = size
        self._scratch = scratch
        self._prepared = {}

    @contextmanager
    def copy_of(self, name):
        """An API server, a folder for the run, and how many waiting pods can be placed."""
        if name not in self._prepared:
            self._prepared[name] = self._prepare(name)
        data, backlog = self._prepared[name]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            shutil.copytree(data, folder / "etcd")
            os.sync()  # Or etcd's own writes would wait behind the copy's.
            with ApiServer(folder) as api_server:
                yield api_server, folder, backlog

    def _prepare(self, name):
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        with ApiServer(folder) as api_server:
            backlog = _fill(api_server.client, name, self.size)
            for namespace, pods in groupby(backlog, lambda each: each["metadata"]["namespace"]):
                api_server.client.create_many(f"/api/v1/namespaces/{namespace}/pods", pods)
        return folder / "etcd", len(backlog)


def _fill(kube, name, size):
    """Creates all but the backlog, and returns that."""
    if name == "preemption":
        nodes, victims = workloads.full_cluster(size.nodes)
        kube.create_many(NODES, nodes)
        kube.create_many(PODS, victims)
        kube.create(_PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 1000})
        return workloads.preemptors(size.preemptors, "urgent")
    if name == "observing":
        return observing.fill(kube, size)
    if name == "realistic":
        return realistic.fill(kube, size)
    if name in ("gangs", "waiting gangs"):
        return gangs.fill(kube, name, size)
    if name == "claims":
        kube.create_many(NODES, workloads.nodes(size.gpu_nodes))
        kube.create(CLASSES, devices.gpu_class())
        kube.create_many(SLICES, list(devices.slices(size.gpu_nodes)))
        kube.create_many(claims_in(), devices.claims(size.with_rules))
        return devices.pods(size.with_rules)
    if name in asking.CLUSTERS:
        return asking.fill(kube, name, size)
    kube.create_many(NODES, workloads.nodes(size.nodes))
    match name:
        case "empty":
            return []
        case "replicas":
            owner = kube.create(_REPLICA_SETS, workloads.replica_set(size.pods))
            return workloads.replicas(size.pods, owner["metadata"]["uid"])
        case "churn":
            kube.create_many(PODS, workloads.oversized_pods(size.few))
            return workloads.pods("plain", range(size.pods))
        case _:
            return workloads.pods(name, range(size.pods if name == "plain" else size.with_rules))
