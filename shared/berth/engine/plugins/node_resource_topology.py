from collections.abc import Iterable

import numpy as np

from berth.engine.arrays import MAX_SCORE, Mask, Numbers, only_rows, stable_hash
from berth.engine.changes import Change
from berth.engine.cluster import Cluster
from berth.engine.numa.admission import admit
from berth.engine.numa.columns import Group, ZoneIndex
from berth.engine.numa.layout import steps_of
from berth.engine.numa.scores import Strategy, score_group
from berth.engine.plugin import Args, Plugin, Rejection
from berth.engine.resource_weights import ResourceWeight
from berth.model.pod import Pod
from berth.model.topology import Shape, full_name, shape_of

REJECTED_BEFORE = "node(s) rejected a pod of this shape since their last NUMA report"
CANNOT_ALIGN = "node(s) cannot align the pod to their NUMA zones"
AWAITS_REPORT = "node(s) need a newer NUMA report to be sure of aligning the pod"

# Trying the orders of admission is a loop over nodes, so it is for few of them.
_FEW_NODES = 16
_PROOFS_MAX = 4


class ScoringStrategy(Args, frozen=True):
    type: Strategy = "LeastAllocated"
    resources: tuple[ResourceWeight, ...] = ()


class NodeResourceTopologyMatchArgs(Args, frozen=True):
    scoring_strategy: ScoringStrategy = ScoringStrategy()


class NodeResourceTopologyMatch(Plugin):
    """Admits a pod where the kubelet's topology manager will, and scores nodes by their zones."""

    args_type = NodeResourceTopologyMatchArgs
    wakes_on = Change.TOPOLOGY | Change.POD_REMOVED

    def __init__(self, args: NodeResourceTopologyMatchArgs) -> None:
        self._strategy = args.scoring_strategy.type
        self._weights = {item.name: item.weight or 1 for item in args.scoring_strategy.resources}

    def filter(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection]:
        return self.filter_among(pod, cluster, cluster.table.present)

    def filter_among(self, pod: Pod, cluster: Cluster, remaining: Mask) -> Iterable[Rejection]:
        if not cluster.ledger.topologies or not (shape := shape_of(pod)):
            return
        index, size = ZoneIndex.of(cluster), cluster.table.size
        refused, unsure = np.zeros(size, np.bool_), np.zeros(size, np.bool_)
        for group in index.groups.values():
            _judge(shape, group, refused, unsure)
        if rows := index.refusing.get(shape):
            barred = only_rows(size, list(rows))
            yield Rejection(REJECTED_BEFORE, barred)
            refused, unsure, remaining = refused & ~barred, unsure & ~barred, remaining & ~barred
        for row in _worth_a_proof(pod, cluster, remaining & ~refused, unsure):
            view = index.outlooks[row]
            unsure[row] = not (view.unreported and view.admits_in_any_order(shape))
        yield Rejection(CANNOT_ALIGN, refused, preemption_helps=True)
        yield Rejection(AWAITS_REPORT, unsure)

    def score(self, pod: Pod, cluster: Cluster, feasible: Mask) -> Numbers | int | None:
        if not cluster.ledger.topologies:
            return None
        if pod.qos != "Guaranteed":
            return MAX_SCORE
        scores = np.zeros(cluster.table.size)
        for group in ZoneIndex.of(cluster).groups.values():
            scores[group.rows] = score_group(pod, group, self._strategy, self._weights)
        return scores


def _judge(shape: Shape, group: Group, refused: Mask, unsure: Mask) -> None:
    """Marks the group's rows: `unsure` are those that the next report may well open."""
    if not group.layout.can_reject or not (steps := steps_of(shape, group.layout)):
        return
    failing, paths = admit(steps, group.room(), np.ones(len(group), np.bool_))
    for path in paths:
        # Within `low`, the pod takes nothing that an unreported pod might have wanted.
        failing |= (path.nodes ^ path.sure) & group.has_unreported
    doubtful = failing & ~group.settled
    if np.count_nonzero(doubtful):
        doubtful ^= admit(steps, group.hoped_room(), doubtful)[0]
        unsure[group.rows[doubtful]] = True
    refused[group.rows[failing ^ doubtful]] = True


def _worth_a_proof(pod: Pod, cluster: Cluster, hopeful: Mask, unsure: Mask) -> list[int]:
    """Every unsure node among few; among many, some, and only if no node is sure."""
    rows, hopeful_count = np.flatnonzero(hopeful & unsure), np.count_nonzero(hopeful)
    if hopeful_count <= _FEW_NODES or not len(rows):
        return list(rows.tolist())
    nominated = cluster.table.row_of.get(cluster.ledger.nominations.get(pod.uid, ""))
    chosen = [nominated] if nominated is not None and unsure[nominated] else []
    if len(rows) == hopeful_count:
        luck = ZoneIndex.of(cluster).name_hashes[rows] ^ stable_hash(full_name(pod))
        chosen += rows[np.argpartition(luck, _PROOFS_MAX)[:_PROOFS_MAX]].tolist()
    return chosen
