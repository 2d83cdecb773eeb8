"""Nominated pods: those for which preemption is making room, which other pods must leave."""

from typing import NamedTuple

from berth.engine.pipeline import Pipeline
from berth.engine.state.arrays import Mask
from berth.engine.state.cluster import Cluster
from berth.engine.state.table import PodsByRow
from berth.model.pod import Pod


class Nominees(NamedTuple):
    """Those whose priority is no lower than the pod's. Each row is in one of the two fields."""

    affecting: PodsByRow
    """Where one of them could change a filter's verdict, so they must be placed."""
    taking_room: PodsByRow
    """Where it is enough to hold their requests."""

    @classmethod
    def ahead_of(cls, pod: Pod, pipeline: Pipeline, cluster: Cluster, among: Mask) -> "Nominees":
        by_row = nominated_ahead_of(pod, cluster, among)
        affecting = {row: by_row.pop(row) for row in affecting_rows(pod, pipeline, cluster, by_row)}
        return cls(affecting, by_row)


def nominated_ahead_of(pod: Pod, cluster: Cluster, among: Mask) -> PodsByRow:
    ledger, row_of = cluster.ledger, cluster.table.row_of
    by_row: PodsByRow = {}
    for uid, node in ledger.nominations.items():
        row = row_of.get(node)
        if row is None or not among.item(row) or uid == pod.uid:
            continue
        if ledger.nominee_priority(uid) >= pod.priority:
            by_row.setdefault(row, []).append(ledger.pods[uid])
    return by_row


def affecting_rows(pod: Pod, pipeline: Pipeline, cluster: Cluster, by_row: PodsByRow) -> list[int]:
    """The rows on which one of these pods does more to `pod` than take room."""
    others = [other for pods in by_row.values() for other in pods]
    if not others:
        return []
    uids = {other.uid for other in others if other.unreadable}
    for plugin in pipeline.filters:
        uids.update(other.uid for other in plugin.affected_by(pod, cluster, others))
    if not uids:
        return []
    return [row for row, pods in by_row.items() if any(other.uid in uids for other in pods)]
