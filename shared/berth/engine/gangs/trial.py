"""Tries one member at a time, through every filter. The caller's transaction undoes it."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.attempt import AttemptResult, attempt
from berth.engine.extending import Extenders, answered, answers_from
from berth.engine.filtering import run_filters
from berth.engine.gangs.domains import Domain
from berth.engine.pipeline import Pipeline
from berth.engine.state.arrays import Mask
from berth.engine.state.cluster import Cluster
from berth.engine.state.transaction import Transaction
from berth.engine.verdicts import Verdicts
from berth.events.types import LOG_START, Decided
from berth.model.decision import Decision, PodRef, Reservation
from berth.model.extender import Extender, ExtenderReply
from berth.model.pod import Pod


class Placed(NamedTuple):
    pod: Pod
    row: int
    within: Domain
    """The nodes that were judged for it."""
    result: AttemptResult | None = None
    """Only if they were scored too."""


class Trial:
    def __init__(
        self,
        pipeline: Pipeline,
        cluster: Cluster,
        replies: Mapping[str, list[ExtenderReply]],
        top: int | None,
    ) -> None:
        """`replies` has what the extenders said of each member, by UID, before any was placed."""
        self.pipeline, self.cluster = pipeline, cluster
        self._replies, self._top = replies, top
        config = cluster.ledger.config
        self._extenders: tuple[Extender, ...] = config.extenders if config and replies else ()

    def confined(self, pod: Pod, within: Domain) -> Pod:
        """The member as the filters are to see it."""
        assert pod.gang is not None
        return replace(pod, gang=replace(pod.gang, within=within), may_preempt=False)

    def verdicts(self, pod: Pod, within: Domain, among: Mask | None = None) -> Verdicts:
        verdicts = run_filters(self.confined(pod, within), self.pipeline, self.cluster, among)
        if replies := self._replies.get(pod.uid):
            extenders = Extenders(self._extenders, pod, self.cluster.table)
            answered(extenders.filter(verdicts), answers_from(replies))
        return verdicts

    def decide(self, pod: Pod, within: Domain, chosen: int | None = None) -> Placed | None:
        cluster = self.cluster
        extenders = Extenders(self._extenders, pod, cluster.table)
        member = self.confined(pod, within)
        steps = attempt(member, self.pipeline, cluster, extenders, cluster.now, self._top, chosen)
        result = answered(steps, answers_from(self._replies.get(pod.uid, ())))
        if not result.candidates:
            return None
        return Placed(pod, cluster.table.row_of[result.candidates[0].node], within, result)

    def take(self, transaction: Transaction, placed: Placed) -> None:
        """Holds the member's room, volumes and devices, as its decision would."""
        pod, cluster = placed.pod, self.cluster
        reserved: tuple[Reservation, ...] = placed.result.reservations if placed.result else ()
        for plugin in () if placed.result else self.pipeline.reservers:
            reserved += plugin.reserve(pod, cluster, placed.row)
        if reserved:
            decision = _stand_in(pod, cluster.now, cluster.table.names[placed.row])
            cluster.apply(Decided(LOG_START, "", "", decision.with_reservations(reserved)))
        else:
            transaction.place(replace(pod, scheduled=cluster.now), placed.row)

    def drop_nomination(self, pod: Pod) -> None:
        self.cluster.apply(Decided(LOG_START, "", "", _stand_in(pod, self.cluster.now, None)))


def _stand_in(pod: Pod, now: datetime, node: str | None) -> Decision:
    ref = PodRef(pod.namespace, pod.name, pod.uid)
    name = f"trial-{pod.uid}-{node or ''}"
    return Decision(
        name, now, "scheduled" if node else "unschedulable", ref, "", node, 0, 0, {}, "", ()
    )
