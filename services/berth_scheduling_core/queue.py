"""Which pod to try next. Time comes in as an argument, in seconds.

    active     tried in order of priority, then arrival
    waiting    rejected; stays until a change that could help it, or the longest wait
    backoff    woken, or its attempt broke; active again when its backoff ends

A woken pod is also tried before its backoff ends, if nothing is active. That is rationed, because
wake-ups are coarse: one deleted pod wakes every pod that lacks room.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from berth.engine.changes import ANY_CHANGE, Change
from berth.model.config import Config

_EARLY_TRIES_PER_SECOND = 100
_EARLY_BURST_SECONDS = 1

State = Literal["active", "backoff", "waiting", "trying"]
_Heap = list[tuple[float, int, str]]
"""Sort key, ticket and UID. An item whose ticket is no longer its pod's is stale."""


@dataclass(slots=True)
class _Entry:
    priority: int
    state: State = "active"
    ticket: int = 0
    failures: int = 0
    failed_at: float = 0
    wakes_on: Change = Change.NONE


class Queue:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._entries: dict[str, _Entry] = {}
        self._tickets = itertools.count(1)
        self._active: _Heap = []
        self._woken: _Heap = []
        self._timers: _Heap = []
        self._waiting: dict[Change, dict[str, None]] = {}
        """UIDs by what wakes them, oldest failure first."""
        self._early_at = 0.0

    def counts(self) -> Counter[State]:
        return Counter(entry.state for entry in list(self._entries.values()))

    def activate(self, uid: str, priority: int) -> None:
        """The pod is new, or has itself changed."""
        entry = self._entries.get(uid)
        if entry is None:
            entry = self._entries[uid] = _Entry(priority)
        elif entry.state == "active":
            return
        self._move(uid, entry, "active")

    def discard(self, uid: str) -> None:
        if entry := self._entries.pop(uid, None):
            self._leave_waiting(uid, entry)

    def pop(self, now: float) -> str | None:
        """The pod stays known, with its failures, until it is rejected or discarded."""
        while uid := self._top(self._timers):
            if self._timers[0][0] > now:
                break
            self._move(uid, self._entries[uid], "active")
        uid = self._top(self._active)
        if uid is None and self._early_at <= now and (uid := self._top(self._woken)):
            self._early_at = max(self._early_at, now - _EARLY_BURST_SECONDS)
            self._early_at += 1 / _EARLY_TRIES_PER_SECOND
        if uid:
            self._move(uid, self._entries[uid], "trying")
        return uid

    def next_due(self) -> float | None:
        """When `pop` will next have a pod, if it has none now and nothing else happens."""
        times = [self._timers[0][0]] if self._top(self._timers) else []
        return min([*times, self._early_at] if self._top(self._woken) else times, default=None)

    def rejected(self, uid: str, wakes_on: Change, now: float) -> None:
        entry = self._fail(uid, now)
        entry.wakes_on = wakes_on
        self._move(uid, entry, "waiting")

    def broke(self, uid: str, priority: int, now: float) -> None:
        """The attempt or its bind failed. The pod waits its backoff out."""
        self._entries.setdefault(uid, _Entry(priority))
        self._move(uid, self._fail(uid, now), "backoff")

    def wake(self, change: Change, may_help: Callable[[str], bool] | None = None) -> None:
        for wakes_on in [wakes_on for wakes_on in self._waiting if wakes_on & change]:
            # Nothing is known of a filter that any change may turn, such as another package's.
            is_opaque = wakes_on == ANY_CHANGE
            for uid in list(filter(None if is_opaque else may_help, self._waiting[wakes_on])):
                self._wake(uid)

    def wake_overdue(self, now: float) -> None:
        failed_by = now - self.config.max_unschedulable_seconds
        for uids in list(self._waiting.values()):
            overdue = itertools.takewhile(lambda u: self._entries[u].failed_at <= failed_by, uids)
            for uid in list(overdue):
                self._wake(uid)

    def _wake(self, uid: str) -> None:
        entry = self._entries[uid]
        self._move(uid, entry, "backoff")
        self._push(self._woken, -entry.priority, uid, entry)

    def _fail(self, uid: str, now: float) -> _Entry:
        entry = self._entries[uid]
        entry.failures += 1
        entry.failed_at = now
        return entry

    def _move(self, uid: str, entry: _Entry, state: State) -> None:
        self._leave_waiting(uid, entry)
        entry.state, entry.ticket = state, next(self._tickets)
        if state == "active":
            self._push(self._active, -entry.priority, uid, entry)
        elif state == "waiting":
            self._waiting.setdefault(entry.wakes_on, {})[uid] = None
        elif state == "backoff":
            doubled = self.config.initial_backoff_seconds * 2 ** min(entry.failures - 1, 32)
            backoff = min(doubled, self.config.max_backoff_seconds)
            self._push(self._timers, entry.failed_at + backoff, uid, entry)

    def _leave_waiting(self, uid: str, entry: _Entry) -> None:
        if entry.state == "waiting":
            del self._waiting[entry.wakes_on][uid]
            if not self._waiting[entry.wakes_on]:
                del self._waiting[entry.wakes_on]

    def _push(self, heap: _Heap, key: float, uid: str, entry: _Entry) -> None:
        heapq.heappush(heap, (key, entry.ticket, uid))
        if len(heap) > 2 * len(self._entries) + 64:
            heap[:] = sorted(filter(self._is_current, heap))

    def _top(self, heap: _Heap) -> str | None:
        while heap and not self._is_current(heap[0]):
            heapq.heappop(heap)
        return heap[0][2] if heap else None

    def _is_current(self, item: tuple[float, int, str]) -> bool:
        entry = self._entries.get(item[2])
        return entry is not None and entry.ticket == item[1]
