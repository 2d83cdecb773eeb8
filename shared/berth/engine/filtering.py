"""Runs the filters.

A filter that *steers*, as load does by default, is only a preference: a node that it rejects is
used if no other can take the pod. It is not among `pipeline.filters`, so preemption, wake-ups and
the reasons for a Pending pod never see it.
"""

import numpy as np

from berth.engine.nominees import Nominees
from berth.engine.pipeline import Pipeline
from berth.engine.plugin import AttemptError, Refusal, Rejection
from berth.engine.plugins.load.columns import KIND
from berth.engine.state.arrays import Mask, any_of, only_rows
from berth.engine.state.changes import Change
from berth.engine.state.cluster import Cluster
from berth.engine.state.table import Index, NodeTable, PodsByRow
from berth.engine.verdicts import Verdicts
from berth.model.config import BOUNDED_DECISIONS
from berth.model.gang import PodGroup
from berth.model.limits import filter_weight
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.reasons import Reason

# Stored decisions rest on this figure, so it can change only behind a feature.
_RUNS_BESIDE_NOMINEES_MAX = 1000
LAST_RESORT = (
    "Every node that fit was over a usage threshold or had an expired usage report, "
    "so Berth used one as a last resort."
)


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


def run_filters(
    pod: Pod, pipeline: Pipeline, cluster: Cluster, among: Mask | None = None
) -> Verdicts:
    """A node must also have room for the pods nominated to it that rank no lower than this one."""
    table = cluster.table
    among = table.present if among is None else among
    if pod.unsupported or not cluster.ledger.nominations:
        return _judge(pod, pipeline, cluster, among)
    nominees = Nominees.ahead_of(pod, pipeline, cluster, among)
    with cluster.transaction() as transaction:
        transaction.hold_requests(nominees.taking_room)
        return _judge_beside(nominees.affecting, pod, pipeline, cluster, among)


def looks_beyond_node(pod: Pod, pipeline: Pipeline, cluster: Cluster) -> bool:
    return any(plugin.looks_beyond_node(pod, cluster) for plugin in pipeline.filters)


def _judge_beside(
    nominees: PodsByRow, pod: Pod, pipeline: Pipeline, cluster: Cluster, among: Mask
) -> Verdicts:
    table = cluster.table
    with cluster.transaction() as transaction:
        transaction.place_all(nominees)
        if not (nominees and looks_beyond_node(pod, pipeline, cluster)):
            return _judge(pod, pipeline, cluster, among)
    # A nominee may never come, so it can count against its own node but never for any.
    verdicts = _judge(pod, pipeline, cluster, among)
    rows = [] if verdicts.coded_refusal else list(nominees)
    weight = filter_weight(pod, with_numa=bool(cluster.ledger.topologies))
    most = max(1, _RUNS_BESIDE_NOMINEES_MAX // weight)
    if len(rows) > most and cluster.ledger.has_feature(BOUNDED_DECISIONS):
        rows = sorted(filter(verdicts.feasible.item, rows), key=table.names.__getitem__)
        left = Rejection(Reason.LEFT_TO_NOMINEES, only_rows(table.size, rows[most:]))
        verdicts.reject([left], Change.POD_PLACED | Change.POD_REMOVED)
        del rows[most:]
    for row in rows:
        with cluster.transaction() as transaction:
            transaction.place_all({row: nominees[row]})
            verdicts.adopt(_judge(pod, pipeline, cluster, only_rows(table.size, [row])))
    return verdicts


def _judge(pod: Pod, pipeline: Pipeline, cluster: Cluster, among: Mask) -> Verdicts:
    verdicts = Verdicts(cluster.table, among)
    if refusal := _cannot_judge(pod, pipeline):
        verdicts.refuse(refusal)
        return verdicts
    prefilters, filters = pipeline.judging(pod)
    for plugin in prefilters:
        try:
            answer = plugin.prefilter(pod, cluster)
        except Exception as error:
            raise AttemptError.of(plugin, "PreFilter", error) from error
        if isinstance(answer, Refusal):
            verdicts.refuse(answer, plugin.wakes_on)
            return verdicts
        if answer is not None:
            verdicts.reject([answer], plugin.wakes_on)
    unreadable = cluster.table.index(_Unreadable)
    if unreadable.total:
        closed = Rejection(Reason.NODE_UNREADABLE, unreadable.by_row > 0)
        verdicts.reject([closed], Change.POD_REMOVED)
    for plugin in filters:
        try:
            if rejections := tuple(plugin.filter_among(pod, cluster, verdicts.feasible)):
                verdicts.reject(rejections, plugin.wakes_on)
        except AttemptError:
            raise
        except Exception as error:
            raise AttemptError.of(plugin, "Filter", error) from error
    return verdicts


def held_back(pod: Pod, pipeline: Pipeline) -> Refusal | None:
    for plugin in pipeline.gates:
        try:
            if refusal := plugin.gate(pod):
                return refusal
        except Exception as error:
            raise AttemptError.of(plugin, "PreEnqueue", error) from error
    return None


def _cannot_judge(pod: Pod, pipeline: Pipeline) -> Refusal | None:
    if pod.unreadable:
        return Refusal(Reason.POD_UNREADABLE, (pod.unreadable,))
    if pod.unsupported:
        return Refusal(Reason.POD_UNSUPPORTED, (", ".join(pod.unsupported),))
    if pod.resource_claims and pipeline.devices is None:
        return Refusal(Reason.POD_UNSUPPORTED, ("spec.resourceClaims",))
    if pod.gang and pod.gang.kind == PodGroup.__name__ and pipeline.gangs is None:
        return Refusal(Reason.POD_UNSUPPORTED, ("spec.schedulingGroup",))
    return held_back(pod, pipeline)


def filter_with_preference(
    pod: Pod, pipeline: Pipeline, cluster: Cluster
) -> tuple[Verdicts, Verdicts | None]:
    """The filters' verdicts, and those of steering if it would avoid some node.

    Pass the second to `Verdicts.prefer` on the first, once the extenders have filtered too.
    """
    verdicts = run_filters(pod, pipeline, cluster)
    if not (pipeline.steering and cluster.table.reports[KIND] and any_of(verdicts.feasible)):
        return verdicts, None
    preferred = run_filters(pod, pipeline.steering, cluster)
    if not preferred.rejections:
        return verdicts, None
    if any_of(preferred.feasible) and not any_of(preferred.feasible & verdicts.feasible):
        # The NUMA filter tries harder when no node passes easily, and here only avoided ones did.
        verdicts.admit(run_filters(pod, pipeline, cluster, preferred.feasible).feasible)
    return verdicts, preferred
