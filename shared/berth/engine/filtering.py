"""Runs the filters. Each node reports only the first plugin that rejects it."""

from collections.abc import Iterable

import numpy as np

from berth.engine.changes import Change
from berth.engine.cluster import Cluster
from berth.engine.pipeline import Pipeline
from berth.engine.plugin import Rejection
from berth.engine.table import Index, NodeTable
from berth.model.node import Node
from berth.model.pod import Pod

_CLOSED = "node(s) were closed because Berth could not read them or a pod on them"


class _Unreadable(Index):
    """Nodes whose free room is unknown. No configuration can open them."""

    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self.total = 0
        self.by_row = np.zeros(table.size, np.int64)

    def count_node(self, node: Node, row: int, sign: int) -> None:
        self._count(node, row, sign)

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        self._count(pod, row, sign)

    def _count(self, item: Node | Pod, row: int, sign: int) -> None:
        if item.unreadable:
            self.total += sign
            self.by_row[row] += sign


class Verdicts:
    """Which nodes can take a pod, and why the others cannot."""

    def __init__(self, table: NodeTable) -> None:
        self.node_count = table.node_count
        self.feasible = table.present.copy()
        self.reasons: dict[str, int] = {}
        self.rejections: list[Rejection] = []
        """Each narrowed to the nodes that report it."""
        self.refusal: str | None = None
        """Why no node was even judged."""
        self.wakes_on = Change.NODE_ADDED | Change.CONFIG

    def reject(self, rejections: Iterable[Rejection], wakes_on: Change) -> None:
        """Take in one plugin's rejections."""
        earlier = len(self.rejections)
        for rejection in rejections:
            nodes = rejection.nodes & self.feasible
            if count := int(np.count_nonzero(nodes)):
                self.reasons[rejection.reason] = self.reasons.get(rejection.reason, 0) + count
                self.rejections.append(Rejection(rejection.reason, nodes, rejection[2]))
        for rejection in self.rejections[earlier:]:
            self.feasible &= ~rejection.nodes
            self.wakes_on |= wakes_on

    def refuse(self, reason: str, wakes_on: Change) -> None:
        self.feasible[:] = False
        self.refusal, self.rejections = reason, []
        self.reasons = {reason: self.node_count}
        self.wakes_on |= wakes_on

    def summary(self) -> str:
        """kube-scheduler's sentence for a pod that fits nowhere. It sorts the counts as text."""
        counted = sorted(f"{count} {reason}" for reason, count in self.reasons.items())
        listed = self.refusal or ", ".join(counted)
        return f"0/{self.node_count} nodes are available:" + (f" {listed}." if listed else "")


def run_filters(pod: Pod, pipeline: Pipeline, cluster: Cluster) -> Verdicts:
    verdicts = Verdicts(cluster.table)
    if refusal := _cannot_judge(pod, pipeline):
        verdicts.refuse(refusal, Change.NONE)
        return verdicts
    for plugin in pipeline.prefilters:
        answer = plugin.prefilter(pod, cluster)
        if isinstance(answer, str):
            verdicts.refuse(answer, plugin.wakes_on)
            return verdicts
        if answer is not None:
            verdicts.reject([answer], plugin.wakes_on)
    unreadable = cluster.table.index(_Unreadable)
    if unreadable.total:
        verdicts.reject([Rejection(_CLOSED, unreadable.by_row > 0)], Change.POD_REMOVED)
    for plugin in pipeline.filters:
        verdicts.reject(plugin.filter(pod, cluster), plugin.wakes_on)
    return verdicts


def held_back(pod: Pod, pipeline: Pipeline) -> str | None:
    return next(filter(None, (plugin.gate(pod) for plugin in pipeline.gates)), None)


def _cannot_judge(pod: Pod, pipeline: Pipeline) -> str | None:
    if pod.unreadable:
        return f"Berth cannot read this pod: {pod.unreadable}"
    if pod.unsupported:
        return f"Berth cannot evaluate {', '.join(pod.unsupported)}"
    return held_back(pod, pipeline)
