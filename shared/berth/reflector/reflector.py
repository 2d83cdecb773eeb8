"""Lists and watches every kind of one subject, and appends what differs from the log."""

import asyncio
import time
from contextlib import aclosing
from typing import NoReturn, Self

from berth.bus.appender import Appender
from berth.bus.leadership import Election
from berth.bus.log import Log
from berth.bus.outbox import Outbox
from berth.bus.reader import fold
from berth.events.ledger import Ledger
from berth.events.types import Changed, Event, Listing, Subject, WatcherStarted
from berth.kinds.registry import REQUIRED, AnyKind, kinds_on
from berth.kube.client import KubeClient
from berth.kube.watch import ListWatcher, Notice, OptionalListWatcher, Seen
from berth.model.decision import PodRef
from berth.model.pod import DECISION_ANNOTATION, Pod
from berth.reflector.differ import Differ
from berth.runtime.health import Health
from berth.runtime.retry import together
from berth.runtime.tracing import traces

_DECISION_KEY = f'"{DECISION_ANNOTATION}"'.encode()


class Reflector:
    def __init__(self, kinds: list[AnyKind], ledger: Ledger, outbox: Outbox) -> None:
        self.objects = {kind.name: ledger.objects[kind.name] for kind in kinds}
        """By kind and key, as last seen in Kubernetes."""
        self.changed = asyncio.Event()
        """Set when `objects` or `synced` changes. Whoever waits for it clears it."""
        self._differs = {
            kind: Differ(kind, self.objects[kind.name], ledger.unread.get(kind.name, ""))
            for kind in kinds
        }
        self._outbox = outbox
        self._started = False

    @classmethod
    async def open(cls, log: Log, subject: Subject, election: Election) -> Self:
        """Follows the log as a standby until it wins the election."""
        ledger, reader = await election.keep_ledger()
        appender = await Appender.open(log, subject)
        await fold(ledger, reader.catch_up())
        await reader.close()
        kinds = kinds_on(subject)
        # Even with no kind to name, this append fences the previous writer.
        listing = Listing(tuple(kind.name for kind in kinds if kind.listed_at_start))
        await appender.append([WatcherStarted(), listing] if subject == "cluster" else [listing])
        return cls(kinds, ledger, Outbox(appender))

    @property
    def synced(self) -> bool:
        return all(differ.synced for differ in self._differs.values())

    async def run(self, client: KubeClient, health: Health) -> NoReturn:
        following = (self._follow(kind, client, health) for kind in self._differs)
        await together(self._outbox.run(), *following)

    async def _follow(self, kind: AnyKind, client: KubeClient, health: Health) -> None:
        required = kind.name in REQUIRED
        follower = (
            OptionalListWatcher(client, kind.paths, health, required=required)
            if kind.optional or not required
            else ListWatcher(client, kind.path, health, field_selector=kind.field_selector)
        )
        differ, outbox = self._differs[kind], self._outbox
        async with aclosing(follower.notices()) as source:
            async for notices in source:
                was_synced, began = differ.synced, time.time_ns()
                events = []
                for notice in notices:
                    for event in differ.events(notice):
                        outbox.put(event, urgent=not _confirms_binding(notice, event))
                        events.append(event)
                if differ.unread:
                    health.unread[kind.name] = differ.unread
                else:
                    health.unread.pop(kind.name, None)
                if traces.enabled:
                    _trace_waiting_pods(events, began)
                if events or differ.synced != was_synced:
                    self.changed.set()
                if not self._started and self.synced:
                    self._started = True
                    # A new core takes "ready" to mean that the listing is in the log.
                    await outbox.drained()
                    health.started()
                if outbox.full:
                    await outbox.drained()


def _confirms_binding(notice: Notice, event: Event) -> bool:
    """Whether this only confirms Berth's Binding. The core already counts the pod on its node."""
    match notice, event:
        case Seen(json), Changed(Pod(node=str(), phase="Pending", terminating=False)):
            return _DECISION_KEY in bytes(json)
    return False


def _trace_waiting_pods(events: list[Event], began: int) -> None:
    for event in events:
        if isinstance(event, Changed) and isinstance(pod := event.object, Pod) and pod.awaits_node:
            traces.watched(PodRef(pod.namespace, pod.name, pod.uid), began)
