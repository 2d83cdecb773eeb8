from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from berth.engine.gangs.gang import Gang
from berth.engine.plugin import Args, Objection, Plugin, Rejection, first_that_applies, node_at
from berth.engine.state.changes import Change
from berth.engine.state.cluster import Cluster
from berth.engine.state.groupings import by_label
from berth.model.pod import Pod
from berth.model.quantity import duration_seconds
from berth.model.reasons import Cause, Reason

_FAR = 1000
"""No node outside the domain is a near miss."""


class GangSchedulingArgs(Args, frozen=True):
    topology_levels: Annotated[tuple[str, ...], Meta(max_length=8)] = ()
    """Node labels, the widest first."""
    hold_room_after: str = ""
    """How long a gang waits before it keeps nodes' room from other pods. Empty for never."""

    def __post_init__(self) -> None:
        if len(set(self.topology_levels)) < len(self.topology_levels):
            raise ValueError("topologyLevels names a label twice")
        if self.hold_room_after and duration_seconds(self.hold_room_after) is None:
            raise ValueError("holdRoomAfter must be a duration, such as 30m")


class GangScheduling(Plugin):
    """Switches on `berth.engine.gangs`. Its filter keeps a member within its gang's domain."""

    args_type = GangSchedulingArgs
    wakes_on = Change.NODE_LABELS

    def filter(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection]:
        if pod.gang is None:
            return ()
        rejections = []
        for label, value in self._domain(pod, cluster):
            nodes = by_label(cluster.table, label)
            outside = ~nodes.has_value if value is None else nodes.codes != nodes.code_of.get(value)
            rejections.append(Rejection(Reason.OUTSIDE_GANG_DOMAIN, outside, figures=(label,)))
        return first_that_applies(*rejections)

    def explain(self, pod: Pod, cluster: Cluster, given: list[Rejection]) -> Iterable[Objection]:
        values = dict(self._domain(pod, cluster))

        def objection(rejection: Rejection) -> Objection:
            [label] = rejection.figures
            wanted = label if values[label] is None else f"{label}={values[label]}"

            def detail(row: int) -> str:
                own = node_at(cluster, row).labels.get(label)
                has = f"no {label}" if own is None else f"{label}={own}"
                return f"its gang needs {wanted}, and the node has {has}"

            code = Cause.OUTSIDE_GANG_DOMAIN
            return Objection(
                code, (wanted,), rejection.reason, rejection.nodes, detail, distance=_FAR
            )

        return map(objection, given)

    def _domain(self, pod: Pod, cluster: Cluster) -> Iterable[tuple[str, str | None]]:
        """Labels, each with the value that a node must have, or None if any will do."""
        if pod.gang and pod.gang.within:
            return pod.gang.within
        gang = Gang(cluster, pod)
        return [(gang.required, gang.fixed_domain())] if gang.required else []
