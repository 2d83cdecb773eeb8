from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from berth.engine.plugin import Objection, Plugin, Rejection, node_at
from berth.engine.state.arrays import MAX_SCORE, Mask, Numbers, any_of, only_rows, scale_to_highest
from berth.engine.state.changes import Change
from berth.engine.state.cluster import Cluster
from berth.engine.state.node_matching import repelled_by_taints, untolerated_taints
from berth.model.node import CORDON, Node, Taint
from berth.model.pod import Pod, tolerated
from berth.model.reasons import Cause, Reason
from berth.words import listed, taint_text

_CAUSES_MAX = 12
_Naming = tuple[Cause, tuple[str, ...]]
# Ever broader ways to name a taint, for clusters in which nearly every node has one of its own.
_NAMINGS: tuple[Callable[[Taint], _Naming], ...] = (
    lambda taint: (Cause.TAINT, (taint_text(taint),)),
    lambda taint: (Cause.TAINT, (taint.key,)),
    lambda taint: (Cause.ASSORTED_TAINTS, ()),
)


class TaintToleration(Plugin):
    """Refuses untolerated NoSchedule and NoExecute taints, and avoids PreferNoSchedule ones."""

    default_weight = 3
    wakes_on = Change.NODE_TAINTS

    def filter(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection]:
        yield Rejection(Reason.UNTOLERATED_TAINT, repelled_by_taints(cluster.table, pod))

    def score(self, pod: Pod, cluster: Cluster, feasible: Mask) -> Numbers | int:
        def count() -> Numbers | None:
            counts = untolerated_taints(cluster.table, pod.tolerations, ("PreferNoSchedule",))
            return counts if any_of(counts) else None

        counts = cluster.table.cached(("avoided", pod.tolerations), count)
        return MAX_SCORE if counts is None else MAX_SCORE - scale_to_highest(counts, feasible)

    def explain(self, pod: Pod, cluster: Cluster, given: list[Rejection]) -> Iterable[Objection]:
        [rejection] = given
        rows = np.flatnonzero(rejection.nodes).tolist()
        on_row = {row: blocking_taints(pod, node_at(cluster, row)) for row in rows}
        for naming in _NAMINGS:
            by_cause: defaultdict[_Naming, dict[int, list[Taint]]] = defaultdict(dict)
            for row, taints in on_row.items():
                for taint in taints:
                    is_cordon = taint == CORDON and node_at(cluster, row).unschedulable
                    cause = (Cause.CORDONED, ()) if is_cordon else naming(taint)
                    by_cause[cause].setdefault(row, []).append(taint)
            if len(by_cause) <= _CAUSES_MAX:
                break
        found = (_tainted(rejection, cause, taints) for cause, taints in by_cause.items())
        return sorted(found, key=lambda objection: objection.cause)


def blocking_taints(pod: Pod, node: Node) -> list[Taint]:
    hard = (taint for taint in node.taints if taint.effect != "PreferNoSchedule")
    return [taint for taint in hard if not tolerated(taint, pod.tolerations)]


def _tainted(rejection: Rejection, cause: _Naming, on_row: dict[int, list[Taint]]) -> Objection:
    def detail(row: int) -> str:
        return f"has the untolerated taint {listed([taint_text(t) for t in on_row[row]])}"

    code, figures = cause
    nodes = only_rows(len(rejection.nodes), list(on_row))
    distance = float(code is not Cause.CORDONED)  # NodeUnschedulable has counted the cordon.
    return Objection(code, figures, rejection.reason, nodes, detail, distance=distance)
