from collections.abc import Iterable

from berth.engine.changes import Change
from berth.engine.cluster import Cluster
from berth.engine.groupings import grouped
from berth.engine.plugin import Plugin, Rejection
from berth.model.node import CORDON
from berth.model.pod import Pod, tolerated


class NodeUnschedulable(Plugin):
    """Keeps pods off cordoned nodes, unless they tolerate the cordon's taint."""

    wakes_on = Change.NODE_TAINTS

    def filter(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection]:
        cordoned = grouped(cluster.table, "cordoned", lambda node: node.unschedulable or None)
        if not cordoned.valued_count or tolerated(CORDON, pod.tolerations):
            return ()
        return [Rejection("node(s) were unschedulable", cordoned.has_value)]
