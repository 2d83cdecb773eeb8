"""Finds victims by sums alone, on nodes where other pods do nothing to a pod but take room."""

from itertools import repeat
from operator import sub

import numpy as np

from berth.engine.pipeline import Pipeline
from berth.engine.plugins.node_resources_fit import NodeResourcesFit
from berth.engine.state.arrays import Mask, Numbers, any_of
from berth.engine.state.cluster import Cluster
from berth.engine.state.resources import ResourceIndex, room_past_preemption, taken_by
from berth.model.pod import Pod
from berth.model.quantity import PODS

_EXACT_IN_DOUBLES = 2**52


class Shortage:
    """What one pod lacks on each node."""

    def __init__(self, pod: Pod, pipeline: Pipeline, cluster: Cluster) -> None:
        table, resources = cluster.table, cluster.table.index(ResourceIndex)
        self._spare: list[tuple[str, Numbers]] = []
        """By scarce resource: what is left once the pod has replaced all of lower priority."""
        lacking, curable = np.zeros_like(table.present), ~_objected_to(pod, pipeline, cluster)
        for name, amount in demands_of(pod, pipeline):
            short = resources.short_of(name, amount)
            if short is not None and any_of(short := short & table.present):
                spare = room_past_preemption(table, pod.priority, name) - amount
                columns = resources.columns(name)
                lacking |= short
                curable &= (spare >= 0) & (columns.allocatable + columns.used < _EXACT_IN_DOUBLES)
                self._spare.append((name, spare))
        self.curable: Mask = lacking & curable
        """Where room is all that it lacks, and evicting those pods would give enough."""

    def victims(self, row: int, evictable: list[Pod]) -> list[Pod]:
        """On a curable row: the pods that do not fit back, if they return in this order."""
        names = [name for name, _ in self._spare]
        spare, victims = [column.item(row) for _, column in self._spare], []
        for pod in evictable:
            left = list(map(sub, spare, map(taken_by, repeat(pod), names)))
            if min(left) < 0:
                victims.append(pod)
            else:
                spare = left
        return victims


def demands_of(pod: Pod, pipeline: Pipeline) -> list[tuple[str, int]]:
    for plugin in pipeline.filters:
        if isinstance(plugin, NodeResourcesFit):
            return [(PODS, 1), *plugin.demands(pod)]
    return []


def _objected_to(pod: Pod, pipeline: Pipeline, cluster: Cluster) -> Mask:
    """For any reason but room."""
    objected = np.zeros_like(cluster.table.present)
    for plugin in pipeline.filters:
        if not isinstance(plugin, NodeResourcesFit):
            for rejection in plugin.filter(pod, cluster):
                objected |= rejection.nodes
    return objected
