"""The state that a decision rests on: the ledger, and the node table kept in step with it."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar, TypeVar, cast

from msgspec.structs import replace

from berth.engine.state.cache import LruCache
from berth.engine.state.changes import (
    CHANGE_OF_KIND,
    CHANGE_OF_RESERVATION,
    Change,
    node_change,
    placed_pod_change,
)
from berth.engine.state.table import NodeTable
from berth.engine.state.transaction import Transaction
from berth.events.gang_members import GangMembers
from berth.events.journal import Undo
from berth.events.ledger import Ledger
from berth.events.types import (
    Announced,
    BindFinished,
    Changed,
    Configured,
    Decided,
    Event,
    EvictionFinished,
    Removed,
    Synced,
)
from berth.model.base import ClusterObject
from berth.model.decision import Decision
from berth.model.kinds import Namespace
from berth.model.pod import Pod
from berth.model.topology import TOPOLOGY

_CACHED_LOOKUPS_MAX = 4096
_NODE_REPORTS = ("NodeMetric", TOPOLOGY)

Result = TypeVar("Result")
SomeObject = TypeVar("SomeObject", bound=ClusterObject)
SomeIndex = TypeVar("SomeIndex", bound="ObjectIndex")


class ObjectIndex:
    """A plugin's state over objects other than nodes and pods, and over what decisions reserve.

    `Cluster.index` builds it on first use, and then keeps it up to date.
    """

    kinds: ClassVar[frozenset[str]]

    def __init__(self, cluster: "Cluster") -> None:
        self.table = cluster.table
        self._counted: dict[tuple[str, str], ClusterObject] = {}

    def count_object(self, item: ClusterObject, sign: int) -> None:
        """An object of one of `kinds` came (+1) or went (-1). A changed one goes, then comes."""

    def count_reservations(self, decision: Decision, sign: int) -> None:
        """A decision that has reservations began (+1) or ceased (-1) to stand."""

    def count_unwritten(self, decision: Decision, sign: int) -> None:
        """A decision that has devices was made (+1), or the binder gave its result (-1)."""

    def note_node_change(self, row: int, change: Change) -> None:
        """The row's node came, changed or went."""

    def sync(self, kind: str, key: str, new: ClusterObject | None) -> None:
        if old := self._counted.pop((kind, key), None):
            self.count_object(old, -1)
        if new:
            self._counted[kind, key] = new
            self.count_object(new, 1)


class Cluster:
    def __init__(self, ledger: Ledger, on_configured: Callable[[], None]) -> None:
        self.ledger = ledger
        self.table = NodeTable()
        self.now = datetime.min.replace(tzinfo=UTC)
        """The time of the decision in hand. Whoever runs plugins sets it first."""
        self.revisions: Counter[str] = Counter()
        """How often an object of each kind has changed; for the keys of caches."""
        self.gangs = GangMembers()
        self.open_transaction: Transaction | None = None
        self._on_configured = on_configured
        self._cache: LruCache[Any] = LruCache(_CACHED_LOOKUPS_MAX)
        self._indexes: dict[type[ObjectIndex], ObjectIndex] = {}
        self._reserving: dict[str, Decision] = {}
        """By pod UID: the standing decisions that have reservations."""
        self._unwritten: dict[str, Decision] = {}
        """By id: the decisions that have devices and no result yet, whether or not they stand."""
        for decision_id in ledger.open:
            self._sync_unwritten(decision_id)
        for kind in _NODE_REPORTS:
            self.table.reports[kind].update(ledger.objects[kind])
        for name in ledger.nodes:
            self._sync_node(name)
        for uid in ledger.pods:
            self._sync_pod(uid)

    def transaction(self) -> Transaction:
        return Transaction(self)

    def index(self, index_type: type[SomeIndex]) -> SomeIndex:
        index = self._indexes.get(index_type)
        if index is None:
            index = self._indexes[index_type] = index_type(self)
            for kind in index_type.kinds:
                for key, item in self.ledger.objects[kind].items():
                    index.sync(kind, key, item)
            for decision in self._reserving.values():
                index.count_reservations(decision, 1)
            for decision in self._unwritten.values():
                index.count_unwritten(decision, 1)
        return index  # type: ignore[return-value]  # A cast would cost a call.

    def objects(self, kind: type[SomeObject]) -> Mapping[str, SomeObject]:
        """By key: the name, or namespace/name. The order means nothing."""
        return cast("Mapping[str, SomeObject]", self.ledger.objects[kind.__name__])

    def cached(
        self, kind: type[ClusterObject], key: Hashable, build: Callable[[], Result]
    ) -> Result:
        """For what depends only on `key` and the objects of one kind."""
        revision, result = self._cache.get((kind, key), lambda: (None, None))
        if revision != self.revisions[kind.__name__]:
            result = build()
            self._cache.items[kind, key] = (self.revisions[kind.__name__], result)
        return cast(Result, result)

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        namespace = self.objects(Namespace).get(name)
        return namespace.labels if namespace else {"kubernetes.io/metadata.name": name}

    def apply(self, event: Event) -> Change:
        ledger, dropped_before = self.ledger, self.ledger.nominations_dropped
        pod = self._pod_of(event)
        if self.open_transaction is None:
            ledger.apply(event)
        else:
            self.open_transaction.note_event(event, ledger.apply_undoably(event))
        if pod and pod.node and pod.finished:
            # It is on no row, yet a report may name it, and its kubelet may have rejected it.
            self.table.note_report(TOPOLOGY, pod.node)
        change = self._follow(event)
        if ledger.nominations_dropped != dropped_before:
            change |= Change.POD_REMOVED  # The room that a nomination held is free again.
        return change

    def revert(self, event: Event, undo: Undo) -> None:
        """For `Transaction`: undo the latest event in the ledger, and bring the rest in step."""
        applied = self._pod_of(event)
        undo()
        for pod in (applied, self._pod_of(event)):
            if pod and pod.node:
                self.table.note_report(TOPOLOGY, pod.node)
        self._follow(event)

    def _pod_of(self, event: Event) -> Pod | None:
        if isinstance(event, Changed) and isinstance(event.object, Pod):
            return event.object
        if isinstance(event, Removed) and event.kind == "Pod":
            return self.ledger.pods.get(event.key)
        return None

    def _follow(self, event: Event) -> Change:
        """Reads again from the ledger whatever the event names."""
        match event:
            case Changed():
                return self._sync(event.object.kind, event.object.key)
            case Decided():
                change = self._sync_pod(event.decision.pod.uid)
                if event.decision.devices:
                    self._sync_unwritten(event.decision.id)
                for victim in event.decision.victims:
                    change |= self._sync_pod(victim.uid)
                return change
            case EvictionFinished(result="refused"):
                return self._sync_pod(event.victim.uid)
            case BindFinished(result="failed"):
                return self._sync_pod(event.pod_uid) | self._sync_unwritten(event.decision_id)
            case BindFinished() | Announced():
                return self._sync_unwritten(event.decision_id)
            case Removed():
                return self._sync(event.kind, event.key)
            case Configured():
                self._on_configured()
                return Change.CONFIG
            case Synced() if CHANGE_OF_KIND.get(event.kind, Change.NONE) & Change.DEVICES:
                return Change.DEVICES | Change.DEVICE_CLASS  # The kind may have been unreadable.
        return Change.NONE

    def _sync(self, kind: str, key: str) -> Change:
        self.revisions[kind] += 1
        if kind == "Pod":
            return self._sync_pod(key)
        if kind == "Node":
            return self._sync_node(key)
        new = self.ledger.objects[kind].get(key)
        if kind in _NODE_REPORTS:
            self.table.set_report(kind, key, new)
        for index in self._indexes.values():
            if kind in index.kinds:
                index.sync(kind, key, new)
        return CHANGE_OF_KIND.get(kind, Change.OTHER_OBJECT)

    def _sync_node(self, name: str) -> Change:
        row = self.table.row_of.get(name)
        old = None if row is None else self.table.nodes[row]
        new = self.ledger.nodes.get(name)
        self.table.set_node(name, new)
        change = node_change(old, new)
        if (row := self.table.row_of.get(name, row)) is not None:
            for index in self._indexes.values():
                index.note_node_change(row, change)
        return change

    def _sync_pod(self, uid: str) -> Change:
        """A pod takes room on the node it is on or has reserved, until it finishes."""
        pod = self.ledger.pods.get(uid)
        if (pod and pod.gang) or uid in self.gangs.key_of:
            self.gangs.sync(uid, pod)
        node = (pod.node or self.ledger.reserved_node(uid)) if pod and not pod.finished else None
        if pod and node and not pod.node:
            pod = replace(pod, scheduled=self.ledger.standing[uid].time)
        if pod and uid in self.ledger.victims:
            pod = replace(pod, terminating=True)
        change = self._move(uid, pod, node)
        decision = self.ledger.standing.get(uid)
        reserving = decision if decision and decision.reservations else None
        if reserving is not self._reserving.get(uid):
            change |= self._reserve(uid, reserving)
        return change

    def _reserve(self, uid: str, new: Decision | None) -> Change:
        old, change = self._reserving.pop(uid, None), Change.NONE
        if new:
            self._reserving[uid] = new
        for decision, sign in ((old, -1), (new, 1)):
            if decision:
                for index in self._indexes.values():
                    index.count_reservations(decision, sign)
                for reservation in decision.reservations:
                    change |= CHANGE_OF_RESERVATION[type(reservation)]
        return change

    def _sync_unwritten(self, decision_id: str) -> Change:
        entry = self.ledger.open.get(decision_id)
        new = entry.decision if entry and entry.result is None and entry.decision.devices else None
        old = self._unwritten.pop(decision_id, None)
        if new:
            self._unwritten[decision_id] = new
        if new is old:
            return Change.NONE
        for decision, sign in ((old, -1), (new, 1)):
            if decision:
                for index in self._indexes.values():
                    index.count_unwritten(decision, sign)
        return Change.DEVICES

    def _move(self, uid: str, pod: Pod | None, node: str | None) -> Change:
        if self.open_transaction is not None:
            self.open_transaction.note_placement(uid)
        table = self.table
        old, row = table.placed.get(uid, (None, 0))
        stays = old is not None and table.names[row] == node
        if old:
            table.unplace(uid)
        if not (pod and node):
            return Change.POD_REMOVED if old else Change.NONE
        table.place(pod, node)
        if old is None:
            return Change.POD_PLACED
        return placed_pod_change(old, pod) if stays else Change.POD_REMOVED | Change.POD_PLACED
