"""The leading core: takes over from a standby's state, then follows the log and decides."""

import asyncio
import itertools
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import NoReturn, Self

import structlog

from berth.bus.appender import Appender
from berth.bus.log import Log
from berth.bus.outbox import Outbox
from berth.engine.state.changes import Change
from berth.events.types import Advanced, Configured, Decided, Waited
from berth.model.config import Config
from berth.model.wait import WaitChange
from berth.runtime.health import Health
from berth.runtime.retry import together
from berth.runtime.tracing import traces
from berth.scheduling.scheduler import AwaitingExtenders, Scheduler
from berth_scheduling_core.extender_calls import ExtenderClient
from berth_scheduling_core.metrics import Metrics
from berth_scheduling_core.standby import Standby
from berth_scheduling_core.waits import Waits

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# If the clock steps back by less than this, decisions keep the last time until it catches up. A
# larger step is a correction that they must follow, or every usage report would look expired.
_STEP_BACK_MS_MAX = 2000


# Deciding yields this often, so that reading the log, the lease and the probes can run.
_SLICE_SECONDS = 0.01
# One read or append takes many passes of the event loop. So after a slow decision we pause long
# enough for all of them, or each pass would wait for another slow decision.
_SLOW_SECONDS = 0.05
_PAUSE_SECONDS_MAX = 0.25
# With this many Bindings outstanding the binder is busy, so decisions can wait for larger batches.
_BINDER_BUSY_UNBOUND = 500
_TICK_SECONDS = 1
_TICKS_BETWEEN_USAGE_WAKES = 10
_HELD_BYTES_MAX = 64 * 2**20
# Diagnosing waiting pods gets this share of the core's time, and may save up this much of it.
_DIAGNOSIS_SHARE = 0.04
_DIAGNOSIS_SAVED_SECONDS = 0.25
_DIAGNOSIS_IDLE_SECONDS = 0.5

_log = structlog.get_logger()


class Leader:
    def __init__(
        self,
        log: Log,
        standby: Standby,
        outbox: Outbox,
        extenders: ExtenderClient,
        metrics: Metrics,
    ) -> None:
        self._log = log
        next_id = DecisionIds()
        self._scheduler = Scheduler(standby.engine, next_id)
        self._waits = Waits(standby.engine, next_id)
        self._ledger = standby.engine.ledger
        self._extenders = extenders
        self._metrics = metrics
        self._order = standby.order
        self._reader = standby.reader
        self._outbox = outbox
        self._trigger = standby.trigger
        self._logged_as_of = standby.order.as_of
        self._has_work = asyncio.Event()
        self._may_fold = asyncio.Event()
        """Clear while a decision waits for an extender. What arrives meanwhile is held."""
        self._may_fold.set()
        self._held_bytes = 0
        self._held_config: Config | None = None

    @classmethod
    async def take_over(
        cls, log: Log, standby: Standby, config: Config, extenders: ExtenderClient, metrics: Metrics
    ) -> Self:
        appender = await Appender.open(log, "decisions")
        await standby.fold(standby.reader.catch_up())
        # This append fails if an earlier leader has decided anything that we did not read.
        configured = Configured(standby.order.as_of, config)
        await appender.append([configured])
        standby.engine.apply(configured)
        return cls(log, standby, Outbox(appender), extenders, metrics)

    async def run(self, health: Health) -> NoReturn:
        self._metrics.queue = self._scheduler.queue
        self._metrics.waits.open = self._ledger.waits
        for end in self._waits.resume(time.monotonic()):
            self._record_wait(end)
        self._fold_held()
        try:
            await together(
                self._outbox.run(),
                self._follow(health),
                self._decide(),
                self._diagnose(),
                self._tick(),
            )
        finally:
            self._metrics.queue = None
            self._metrics.waits.open = {}

    def configure(self, config: Config) -> None:
        self._held_config = None if self._may_fold.is_set() else config
        if self._may_fold.is_set() and config != self._ledger.config:
            self._extenders.configure(config)
            configured = Configured(self._order.as_of, config)
            self._scheduler.fold(configured, time.monotonic())
            self._waits.follow(configured, time.monotonic())
            self._write(configured)
            self._has_work.set()

    async def _follow(self, health: Health) -> NoReturn:
        while True:
            if self._ledger.synced:
                health.clear("sync")
            else:
                health.wait_for("sync", "node-watcher has not finished listing the cluster")
            health.started()
            for batch in await self._reader.read():
                self._trigger.count_bytes(batch)
                if batch.subject != "decisions":  # Those are ours, and already folded.
                    self._order.hold(batch)
                    self._held_bytes += len(batch.body)
            if self._may_fold.is_set():
                self._fold_held()
            elif self._held_bytes > _HELD_BYTES_MAX:
                await self._may_fold.wait()

    def _fold_held(self) -> None:
        as_of = self._order.as_of
        for event in self._order.flush():
            now = time.monotonic()
            if observed := self._scheduler.judge_placement(event, as_of, now):
                self._record([observed], now)
            self._scheduler.fold(event, now)
            if end := self._waits.follow(event, now):
                self._record_wait(end)
            self._trigger.events += 1
            self._has_work.set()
            as_of = self._order.as_of
        self._held_bytes = 0
        if self._trigger.is_due(self._ledger.object_count, is_idle=False):
            self._checkpoint()

    def _checkpoint(self) -> None:
        """Call only when no batch is held, so that the state matches the reader's cursor."""
        self._advance()  # A standby then has no need to decode the checkpoint.
        checkpoint = self._ledger.checkpoint(self._order.as_of)
        self._outbox.put_checkpoint(checkpoint, self._reader.cursor.resume)
        self._trigger.reset()

    async def _decide(self) -> NoReturn:
        while True:
            began = time.monotonic()
            if self._outbox.full:
                await self._outbox.drained()
            elif isinstance(progress := self._decide_for_a_slice(), AwaitingExtenders):
                await self._call_extenders(progress)
            elif progress:
                seconds = time.monotonic() - began
                is_slow = seconds > _SLOW_SECONDS
                await asyncio.sleep(min(seconds / 4, _PAUSE_SECONDS_MAX) if is_slow else 0)
            else:
                if self._trigger.is_due(self._ledger.object_count, is_idle=True):
                    self._checkpoint()
                await self._wait_for_work()

    def _decide_for_a_slice(self) -> bool | AwaitingExtenders:
        """Whether there may be more to do at once, or else a decision that needs extenders."""
        scheduler = self._scheduler
        deadline = time.monotonic() + _SLICE_SECONDS
        while (now := time.monotonic()) < deadline:
            uid = scheduler.next_pod(now)
            if uid is None:
                return False
            decided = scheduler.try_pod(uid, self._order.as_of, now)
            if isinstance(decided, AwaitingExtenders):
                return decided
            self._record(decided, now)
            self._account(uid, now)
        return True

    def _account(self, uid: str, began: float) -> None:
        now = time.monotonic()
        self._scheduler.account(uid, now - began, now)

    async def _call_extenders(self, waiting: AwaitingExtenders) -> None:
        self._may_fold.clear()
        began = time.monotonic()
        attempt = await self._extenders.finish(waiting, self._ledger)
        as_of, now = self._order.as_of, time.monotonic()
        self._record(self._scheduler.conclude(waiting, attempt, as_of, now), began)
        self._account(waiting.entry, began)
        self._may_fold.set()
        self._fold_held()
        if self._held_config:
            self.configure(self._held_config)

    def _record(self, attempt: list[Decided], began: float) -> None:
        """One decision, or a gang's."""
        if not attempt:
            return
        self._write(*attempt)
        seconds = (time.monotonic() - began) / len(attempt)
        for decided in attempt:
            self._waits.follow(decided, began)
            decision = decided.decision
            self._metrics.count(decision, seconds)
            traces.decided(decision, time.time_ns() - int(seconds * 1e9))
            if decision.outcome == "error":
                pod = str(decision.pod)
                _log.error("cannot decide", decision=decision.id, pod=pod, reason=decision.message)

    async def _diagnose(self) -> NoReturn:
        paid_until = 0.0
        while True:
            await self._may_fold.wait()
            began = time.monotonic()
            has_room = not (self._outbox.full or self._log.is_nearly_full)
            changes = self._waits.step(began) if has_room and self._may_fold.is_set() else None
            for change in changes or ():
                self._record_wait(change)
            now = time.monotonic()
            paid_until = max(paid_until, began - _DIAGNOSIS_SAVED_SECONDS / _DIAGNOSIS_SHARE)
            paid_until += (now - began) / _DIAGNOSIS_SHARE
            # Even with time saved up, it pauses for as long as it ran, so that deciding goes on.
            pause = _DIAGNOSIS_IDLE_SECONDS if changes is None else now - began
            await asyncio.sleep(max(pause, paid_until - now))

    def _record_wait(self, change: WaitChange) -> None:
        waited = Waited(self._order.as_of, change)
        self._ledger.apply(waited)
        self._write(waited)
        self._metrics.waits.count(change)

    async def _wait_for_work(self) -> None:
        due = self._scheduler.queue.next_due() if self._scheduler.can_decide else None
        self._has_work.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if due is None else due - time.monotonic()):
                await self._has_work.wait()

    async def _tick(self) -> None:
        for tick in count(1):
            await asyncio.sleep(_TICK_SECONDS)
            if tick % _TICKS_BETWEEN_USAGE_WAKES == 0:
                self._scheduler.queue.wake(Change.USAGE)  # A report expires with no event.
            self._scheduler.queue.wake_overdue(time.monotonic())
            self._has_work.set()
            self._advance()
            # A full log blocks the events that would trigger a checkpoint, yet only a new
            # checkpoint lets the recorder trim it.
            is_idle = self._may_fold.is_set() and not self._ledger.open
            if self._log.is_nearly_full and self._trigger.events and is_idle:
                self._checkpoint()

    def _advance(self) -> None:
        if self._order.as_of > self._logged_as_of:
            self._write(Advanced(self._order.as_of))

    def _is_urgent(self, event: Advanced | Configured | Decided | Waited) -> bool:
        """Whether the binder could act on it at once."""
        has_work = isinstance(event, Decided) and event.decision.outcome != "observed"
        return has_work and self._ledger.unbound_count < _BINDER_BUSY_UNBOUND

    def _write(self, *events: Advanced | Configured | Decided | Waited) -> None:
        self._outbox.put_together(events, urgent=self._is_urgent(events[0]))
        self._logged_as_of = events[0].as_of
        self._trigger.events += len(events)


class DecisionIds:
    """Gives each decision its time and a UUIDv7: unique across logs, and ordered by time."""

    def __init__(self) -> None:
        self._term = f"7{secrets.randbits(12):03x}-{0x8000 | secrets.randbits(14):04x}"
        self._counter = itertools.count(secrets.randbits(47))
        self._last_ms = 0

    def __call__(self) -> tuple[str, datetime]:
        ms = time.time_ns() // 10**6
        if 0 < self._last_ms - ms <= _STEP_BACK_MS_MAX:
            ms = self._last_ms
        self._last_ms = ms
        decision_id = f"{ms >> 16:08x}-{ms & 0xFFFF:04x}-{self._term}-{next(self._counter):012x}"
        return decision_id, _EPOCH + timedelta(milliseconds=ms)
