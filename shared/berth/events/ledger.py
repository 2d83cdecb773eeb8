"""The fold of the log: which objects exist, and where each decision stands.

A decision is *open* from `Decided` until `Announced`: the binder has work to do for it. An
observed one never is.
A pod's latest decision *stands* until the pod is seen on a node, ends or is removed, or until
that decision's bind fails. A standing decision with a node holds room there, and holds its
`reservations`. No timer ends that.
A standing decision with a nominated node holds room there against pods of no higher priority,
unless one of its evictions is refused.
"""

from collections import Counter, defaultdict
from typing import cast

from msgspec.structs import replace

from berth.events.journal import Journal, Undo
from berth.events.since_reports import SinceReports
from berth.events.types import (
    Announced,
    BindFinished,
    Changed,
    Checkpoint,
    Configured,
    Decided,
    Event,
    EvictionFinished,
    Listing,
    OpenDecision,
    Position,
    Removed,
    Synced,
    Waited,
)
from berth.model.config import REFUSED_EVICTIONS, Config
from berth.model.decision import Decision
from berth.model.kinds import AnyObject
from berth.model.kubernetes_version import minor_of
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.topology import TOPOLOGY, NodeResourceTopology
from berth.model.wait import WaitChange


class Ledger:
    def __init__(self) -> None:
        self._journal = Journal()
        self._put = self._journal.put
        self.config: Config | None = None
        self.objects: defaultdict[str, dict[str, AnyObject]] = defaultdict(dict)
        self.pods = cast(dict[str, Pod], self.objects["Pod"])
        self.nodes = cast(dict[str, Node], self.objects["Node"])
        self.topologies = cast(dict[str, NodeResourceTopology], self.objects[TOPOLOGY])
        self.since_reports = SinceReports(self.topologies, self._journal)
        self.standing: dict[str, Decision] = {}
        """By pod UID."""
        self.open: dict[str, OpenDecision] = {}
        """By decision id, oldest first."""
        self.nominations: dict[str, str] = {}
        """Node by pod UID."""
        self.nominations_dropped = 0
        self.victims: set[str] = set()
        """UIDs of pods that count as terminating because a decision preempted them."""
        self.refused_victims: set[str] = set()
        """UIDs of pods that the API server would not delete."""
        self.unbound_count = 0
        """Placements with no bind result yet, except those that wait for reservations."""
        self.unbound_by_namespace: Counter[str] = Counter()
        self.unread: dict[str, str] = {}
        """The kinds whose objects are not known, each with the reason, such as "you may not list
        resourcequotas". That `objects` has none of them does not mean that the cluster has none."""
        self.waits: dict[str, WaitChange] = {}
        """By pod UID: the last change in each wait whose end has not been logged."""
        self._unsynced: set[str] | None = None

    @property
    def synced(self) -> bool:
        return self._unsynced is not None and not self._unsynced

    @property
    def object_count(self) -> int:
        return sum(len(of_kind) for of_kind in self.objects.values())

    def has_feature(self, name: str) -> bool:
        """Whether the configuration in force has this change of behaviour."""
        return self.config is not None and name in self.config.features

    def scores_like(self, minor: int) -> bool:
        """Whether the configuration in force is for Kubernetes 1.`minor` or later."""
        return self.config is not None and minor_of(self.config.kubernetes_version) >= minor

    def reserved_node(self, uid: str) -> str | None:
        decision = self.standing.get(uid)
        return decision.node if decision else None

    def apply(self, event: Event) -> None:
        match event:
            case Changed(changed):
                self._change(changed)
            case Decided():
                self._decide(event.decision)
            case BindFinished():
                self._finish_bind(event)
            case Announced():
                self._put(self.open, event.decision_id, None)
            case Removed():
                self._remove(event.kind, event.key)
            case EvictionFinished(result="refused"):
                self._refuse_eviction(event)
            case Listing():
                # Another writer may be first in a new log, before any pod is listed.
                before = ("Pod",) if self._unsynced is None else self._unsynced
                self._unsynced = {*before, *event.kinds}
            case Synced():
                self._put(self.unread, event.kind, event.unread or None)
                if self._unsynced is not None:
                    self._unsynced = self._unsynced - {event.kind}
            case Configured():
                self.config = event.config
            case Waited(change=change):
                self._put(self.waits, change.pod.uid, None if change.ended else change)

    def nominee_priority(self, uid: str) -> int:
        """The priority at which a nominated pod holds room: its gang's, if it has one."""
        gang = self.standing[uid].gang
        return gang.priority if gang else self.pods[uid].priority

    def apply_undoably(self, event: Event) -> Undo:
        """Like `apply`. The result undoes the event, once every later one has been undone."""
        before = self.config, self._unsynced, self.unbound_count, self.nominations_dropped
        undos: list[Undo] = []
        self._journal.undos = undos
        try:
            self.apply(event)
        finally:
            self._journal.undos = None

        def undo() -> None:
            self.config, self._unsynced, self.unbound_count, self.nominations_dropped = before
            for each in reversed(undos):
                each()

        return undo

    def _change(self, new: AnyObject) -> None:
        if isinstance(new, Pod):
            self.since_reports.pod_changed(self.pods.get(new.uid), new, synced=self.synced)
            if new.node or new.finished:
                self._stand(new.uid, None)
        elif isinstance(new, NodeResourceTopology):
            self.since_reports.report_changed(self.topologies.get(new.name), new)
        self._put(self.objects[new.kind], new.key, new)

    def _remove(self, kind: str, key: str) -> None:
        if kind == "Pod":
            self.since_reports.pod_changed(self.pods.get(key), None, synced=self.synced)
            self._stand(key, None)
            self._journal.set_member(self.victims, key, present=False)
            self._journal.set_member(self.refused_victims, key, present=False)
        elif kind == TOPOLOGY or (kind == "Node" and key not in self.topologies):
            self.since_reports.forget(key)
        self._put(self.objects[kind], key, None)

    def _decide(self, decision: Decision) -> None:
        if decision.outcome != "observed":
            self._put(self.open, decision.id, OpenDecision(decision))
            self._count_unbound(decision, 1)
        for victim in decision.victims:
            if victim.uid in self.pods:
                self._journal.set_member(self.victims, victim.uid, present=True)
        # A reader in log order may already have seen the pod go or land.
        pod = self.pods.get(decision.pod.uid)
        if pod is not None and pod.node is None and not pod.finished:
            self._stand(pod.uid, decision)
            if decision.victims:
                self._outrank_nominees(self.nominee_priority(pod.uid), decision.nominated)

    def _count_unbound(self, decision: Decision, sign: int) -> None:
        if decision.node is not None and not decision.reservations:
            self.unbound_count += sign
            counts, namespace = self.unbound_by_namespace, decision.pod.namespace
            self._put(counts, namespace, counts.get(namespace, 0) + sign or None)

    def _outrank_nominees(self, priority: int, node: str | None) -> None:
        for uid, nominated in list(self.nominations.items()):
            if nominated == node and self.nominee_priority(uid) < priority:
                self._stand(uid, None)

    def _stand(self, uid: str, decision: Decision | None) -> None:
        was_nominated = self.nominations.get(uid)
        if was_nominated and (
            not decision or was_nominated not in (decision.nominated, decision.node)
        ):
            self.nominations_dropped += 1
        self._put(self.standing, uid, decision)
        nominated = decision.nominated if decision else None
        if nominated != was_nominated:
            self._put(self.nominations, uid, nominated)

    def _refuse_eviction(self, refusal: EvictionFinished) -> None:
        self._journal.set_member(self.victims, refusal.victim.uid, present=False)
        if refusal.is_withdrawn or not self.has_feature(REFUSED_EVICTIONS):
            return
        if refusal.victim.uid in self.pods:
            self._journal.set_member(self.refused_victims, refusal.victim.uid, present=True)
        entry = self.open.get(refusal.decision_id)
        standing = self.standing.get(entry.decision.pod.uid) if entry else None
        if entry and standing and standing.nominated == entry.decision.nominated:
            self._stand(standing.pod.uid, replace(standing, nominated=None))

    def _finish_bind(self, finished: BindFinished) -> None:
        entry = self.open.get(finished.decision_id)
        if entry is None or entry.result is not None:
            return
        self._put(self.open, finished.decision_id, OpenDecision(entry.decision, finished))
        self._count_unbound(entry.decision, -1)
        standing = self.standing.get(finished.pod_uid)
        if finished.result == "failed" and standing and standing.id == finished.decision_id:
            self._stand(finished.pod_uid, None)

    def checkpoint(self, as_of: Position) -> Checkpoint:
        return Checkpoint(
            as_of,
            config=self.config,
            objects=tuple(item for of_kind in self.objects.values() for item in of_kind.values()),
            unsynced=None if self._unsynced is None else tuple(sorted(self._unsynced)),
            standing=tuple(self.standing.values()),
            open=tuple(self.open.values()),
            victims=tuple(sorted(self.victims)),
            since_reports=dict(self.since_reports.by_node),
            refused_victims=tuple(sorted(self.refused_victims)),
            unread=dict(sorted(self.unread.items())),
            waits=tuple(self.waits.values()),
        )

    @classmethod
    def restore(cls, checkpoint: Checkpoint | None) -> "Ledger":
        ledger = cls()
        if checkpoint is None:
            return ledger
        ledger.config = checkpoint.config
        for item in checkpoint.objects:
            ledger.objects[item.kind][item.key] = item
        for pod in ledger.pods.values():
            ledger.since_reports.index_pod(None, pod)
        ledger.since_reports.by_node = dict(checkpoint.since_reports)
        ledger._unsynced = None if checkpoint.unsynced is None else set(checkpoint.unsynced)
        for decision in checkpoint.standing:
            ledger._stand(decision.pod.uid, decision)
        ledger.victims = set(checkpoint.victims)
        ledger.refused_victims = set(checkpoint.refused_victims)
        ledger.unread = dict(checkpoint.unread)
        ledger.waits = {change.pod.uid: change for change in checkpoint.waits}
        ledger.open = {entry.decision.id: entry for entry in checkpoint.open}
        for entry in checkpoint.open:
            if entry.result is None:
                ledger._count_unbound(entry.decision, 1)
        return ledger
