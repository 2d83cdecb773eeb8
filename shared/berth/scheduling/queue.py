"""The scheduling queue, with kube-scheduler's states. Time comes in as an argument, in seconds.

    active          ready to be tried, in the order that `FairQueue` chooses
    unschedulable   rejected; stays until a change that could help it, or the longest wait
    backoff         woken, or its attempt or bind failed; active again when its backoff ends
    in flight       being tried, or placed

A woken pod is also tried before its backoff ends, ahead of lower priorities, so that they do not
take the room that woke it. That has a small share of the core, because wake-ups are coarse: one
deleted pod wakes every pod that lacks room.

A gang that lacks members is one entry, named by its `gang_key` in place of a UID.

A search for victims can be deferred. The pod then waits as unschedulable, so freed room still
reaches it at once, and is also queued for its search.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from berth.engine.state.changes import ANY_CHANGE, Change
from berth.model.config import Config
from berth.scheduling.fair_queue import FairQueue, Work

State = Literal["active", "backoff", "unschedulable", "in flight"]
_Timer = tuple[float, int, str]
"""Time, entry version and UID. A timer is stale once its entry's version has changed."""


@dataclass(slots=True)
class _Entry:
    priority: int
    namespace: str
    state: State = "in flight"
    version: int = 0
    failures: int = 0
    failed_at: float = 0
    wakes_on: Change = Change.NONE
    queued_for: tuple[Work, ...] = ()
    """The work for which it is in the `FairQueue`, not counting a deferred search."""
    work: Work = "new"
    """The work for which it was last popped."""
    has_searched: bool = False
    has_errored: bool = False

    @property
    def search(self) -> Work:
        return "repeated search" if self.has_searched else "search"


class Queue:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._entries: dict[str, _Entry] = {}
        self._versions = itertools.count(1)
        self._ready = FairQueue()
        self._timers: list[_Timer] = []
        self._unschedulable: dict[Change, dict[str, None]] = {}
        """UIDs by what wakes them, oldest failure first."""

    def counts(self) -> Counter[State]:
        return Counter(entry.state for entry in list(self._entries.values()))

    def activate(self, uid: str, priority: int, namespace: str) -> None:
        """The pod is new, or has itself changed."""
        entry = self._entries.setdefault(uid, _Entry(priority, namespace))
        if entry.state != "active" or entry.priority != priority:
            entry.priority = priority
            self._move(uid, entry, "active")

    def delay(self, uid: str, priority: int, namespace: str, until: float) -> None:
        """Like `activate`, but not before then. It counts as no failure."""
        entry = self._entries.setdefault(uid, _Entry(priority, namespace))
        self.rest(uid)
        entry.state, entry.priority = "backoff", priority
        self._set_timer(uid, entry, until)

    def rest(self, uid: str) -> None:
        """It has nothing to try for now, but keeps its count of failures."""
        if entry := self._entries.get(uid):
            self._ready.remove(entry.search, uid)
            self._move(uid, entry, "in flight")

    def discard(self, uid: str) -> None:
        if entry := self._entries.pop(uid, None):
            self._leave(uid, entry)
            self._ready.remove(entry.search, uid)

    def pop(self, now: float, is_backlogged: Callable[[str], bool]) -> str | None:
        """The pod stays known, with its failures, until it is rejected or discarded.

        `is_backlogged` says whether a namespace must wait for the binder.
        """
        while (uid := self._next_timer()) and self._timers[0][0] <= now:
            entry = self._entries[uid]
            was_woken = "early" in entry.queued_for
            self._move(uid, entry, "active")
            if was_woken:  # It must still come before lower priorities if retries are throttled.
                self._enqueue(uid, entry, "early")
        item = self._ready.take(now, is_backlogged)
        if item is None:
            return None
        entry = self._entries[item.uid]
        entry.work = item.work
        self._move(item.uid, entry, "in flight")
        return item.uid

    def next_due(self) -> float | None:
        """After `pop` returned None: when to call it again, if nothing else happens."""
        timer = self._timers[0][0] if self._next_timer() else None
        times = [time for time in (timer, self._ready.next_due()) if time is not None]
        return min(times, default=None)

    def may_search(self, uid: str, now: float) -> bool:
        """Whether the pod just popped may search for victims now, or must defer the search."""
        entry = self._entries[uid]
        if entry.work == entry.search:
            return True
        if entry.has_searched or self._ready.has("search", uid):
            return False
        return self._ready.throttled_until("search", entry.namespace, entry.priority) <= now

    def defer_search(self, uid: str, wakes_on: Change, now: float) -> None:
        entry = self._entries[uid]
        self._mark_unschedulable(uid, entry, wakes_on, now)
        self._ready.add(entry.search, uid, entry.namespace, entry.priority)

    def rejected(self, uid: str, wakes_on: Change, now: float, until: float | None = None) -> None:
        """At `until` it is tried again even if nothing has changed."""
        entry = self._entries[uid]
        self._mark_unschedulable(uid, entry, wakes_on, now)
        self._ready.remove(entry.search, uid)
        if until is not None:
            self._set_timer(uid, entry, until)

    def placed(self, uid: str) -> None:
        self._ready.remove(self._entries[uid].search, uid)

    def back_off(self, uid: str, priority: int, now: float, namespace: str) -> None:
        """The attempt or its bind failed. The pod is not tried until its backoff ends."""
        entry = self._entries.setdefault(uid, _Entry(priority, namespace))
        entry.failures, entry.failed_at, entry.has_errored = entry.failures + 1, now, True
        self._ready.remove(entry.search, uid)
        self._move(uid, entry, "backoff")

    def account(self, uid: str, seconds: float, now: float, *, searched: bool) -> None:
        """Charges an attempt's time. One that places its pod is free, unless it errored before."""
        entry, ready = self._entries.get(uid), self._ready
        ready.account(seconds, now)
        if entry is None:
            return
        if searched and entry.work == "repeated search":
            ready.charge(entry.work, entry.namespace, entry.priority, seconds, now)
        elif searched and not entry.has_searched:
            entry.has_searched = True
            if entry.work != "search":
                ready.charge("search", entry.namespace, entry.priority, seconds, now)
        elif entry.state != "in flight" or entry.has_errored:
            ready.charge(entry.work, entry.namespace, entry.priority, seconds, now)

    def wake(self, change: Change, may_help: Callable[[str], bool] | None = None) -> None:
        for wakes_on in [wakes_on for wakes_on in self._unschedulable if wakes_on & change]:
            # `may_help` knows nothing of an extender or a third-party filter, so skip it there.
            is_opaque = wakes_on == ANY_CHANGE
            for uid in list(filter(None if is_opaque else may_help, self._unschedulable[wakes_on])):
                self._wake(uid)

    def wake_overdue(self, now: float) -> None:
        failed_by = now - self.config.max_unschedulable_seconds
        for uids in list(self._unschedulable.values()):
            overdue = itertools.takewhile(lambda u: self._entries[u].failed_at <= failed_by, uids)
            for uid in list(overdue):
                self._wake(uid)
        self._ready.forget_idle_shares(now)

    def _wake(self, uid: str) -> None:
        entry = self._entries[uid]
        self._move(uid, entry, "backoff")
        self._enqueue(uid, entry, "early")

    def _mark_unschedulable(self, uid: str, entry: _Entry, wakes_on: Change, now: float) -> None:
        entry.failures, entry.failed_at, entry.wakes_on = entry.failures + 1, now, wakes_on
        self._move(uid, entry, "unschedulable")

    def _move(self, uid: str, entry: _Entry, state: State) -> None:
        self._leave(uid, entry)
        entry.state, entry.version = state, next(self._versions)
        if state == "active":
            self._enqueue(uid, entry, "retry" if entry.failures else "new")
        elif state == "unschedulable":
            self._unschedulable.setdefault(entry.wakes_on, {})[uid] = None
        elif state == "backoff":
            doubled = self.config.initial_backoff_seconds * 2 ** min(entry.failures - 1, 32)
            backoff = min(doubled, self.config.max_backoff_seconds)
            self._set_timer(uid, entry, entry.failed_at + backoff)

    def _set_timer(self, uid: str, entry: _Entry, time: float) -> None:
        heapq.heappush(self._timers, (time, entry.version, uid))
        if len(self._timers) > 2 * len(self._entries) + 64:
            self._timers = sorted(filter(self._is_current, self._timers))

    def _enqueue(self, uid: str, entry: _Entry, work: Work) -> None:
        entry.queued_for += (work,)
        self._ready.add(work, uid, entry.namespace, entry.priority)

    def _leave(self, uid: str, entry: _Entry) -> None:
        for work in entry.queued_for:
            self._ready.remove(work, uid)
        entry.queued_for = ()
        if entry.state == "unschedulable":
            del self._unschedulable[entry.wakes_on][uid]
            if not self._unschedulable[entry.wakes_on]:
                del self._unschedulable[entry.wakes_on]

    def _next_timer(self) -> str | None:
        while self._timers and not self._is_current(self._timers[0]):
            heapq.heappop(self._timers)
        return self._timers[0][2] if self._timers else None

    def _is_current(self, timer: _Timer) -> bool:
        entry = self._entries.get(timer[2])
        return entry is not None and entry.version == timer[1]
