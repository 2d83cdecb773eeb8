"""Tells Kubernetes how each decision went, by the pod's condition and by Events, and closes it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NoReturn

from berth.bus.outbox import Outbox
from berth.events.ledger import Ledger
from berth.events.types import Announced
from berth.kube.client import KubeClient
from berth.model.decision import Decision, PodRef
from berth.runtime.health import Health
from berth.runtime.retry import together
from berth_binder import announcements
from berth_binder.bindings import Bindings
from berth_binder.conditions import mark_unscheduled
from berth_binder.giving_way import GivingWay
from berth_binder.lanes import Lanes
from berth_binder.sender import Sender

_EVENT_CONCURRENCY = 64
_CONDITION_CONCURRENCY = 32
# The other half is for preemptors, whose conditions do not wait.
_REFUSAL_CONCURRENCY = _CONDITION_CONCURRENCY // 2
# A pod whose writes keep failing must not hold up the conditions of the others.
_REFUSAL_PATIENCE_SECONDS = 2
# A retry with the same result is no new decision, yet its Event must not expire while it waits.
_REMINDER_INTERVAL = timedelta(minutes=25)


class Announcer:
    def __init__(
        self,
        client: KubeClient,
        health: Health,
        bindings: Bindings,
        ledger: Ledger,
        outbox: Outbox,
        lanes: Lanes,
    ) -> None:
        self._ledger, self._outbox, self._lanes = ledger, outbox, lanes
        self._conditions = Sender(client, health, _CONDITION_CONCURRENCY, bindings.gate)
        self._events = Sender(client, health, _EVENT_CONCURRENCY)
        self._late_refusals = GivingWay(_REFUSAL_CONCURRENCY, lambda: bindings.sender.saturated)
        self._late_events = GivingWay(_EVENT_CONCURRENCY, lambda: bindings.sender.saturated)

    async def run(self) -> NoReturn:
        await together(self._late_refusals.run(), self._late_events.run(), self._remind())

    async def mark(self, decision: Decision, failure: str) -> None:
        """The condition, at once. Only from the pod's lane, or it could follow a later Binding."""
        is_latest = partial(self._is_latest, decision)
        if is_latest():
            pod = self._ledger.pods[decision.pod.uid]
            await mark_unscheduled(self._conditions, decision, pod, failure, is_latest)

    def close(
        self, decision: Decision, failure: str | None, victims: Sequence[PodRef] = ()
    ) -> None:
        """The Events, when binds allow."""
        self._late_events.add(partial(self._write_events, decision, failure, victims))

    def refuse(self, decision: Decision, failure: str) -> None:
        """The condition and then the Event, when binds allow."""
        self._late_refusals.add(partial(self._write_refusal, decision, failure))

    async def _write_refusal(self, decision: Decision, failure: str) -> None:
        uid, done = decision.pod.uid, asyncio.Event()

        async def write() -> None:
            # By its latest refusal, or a pod refused anew every few seconds would go unmarked.
            latest = self._ledger.standing.get(uid, decision)
            if latest.id == decision.id:
                await self.mark(decision, failure)
            elif latest.node is None:
                await self.mark(latest, latest.message)
            self.close(decision, failure)
            done.set()

        if self._ledger.reserved_node(uid) and self._ledger.standing[uid].id != decision.id:
            # It has been placed since, and its lane may be long busy with volumes.
            self.close(decision, failure)
            return
        self._lanes.add(uid, write)
        with suppress(TimeoutError):
            async with asyncio.timeout(_REFUSAL_PATIENCE_SECONDS):
                await done.wait()

    async def _write_events(
        self, decision: Decision, failure: str | None, victims: Sequence[PodRef]
    ) -> None:
        await announcements.write(self._events, announcements.of(decision, failure))
        for victim in victims:
            await announcements.write(self._events, announcements.to_victim(decision, victim))
        self._outbox.put(Announced(decision.id), urgent=False)

    def _is_latest(self, decision: Decision) -> bool:
        pod = self._ledger.pods.get(decision.pod.uid)
        standing = self._ledger.standing.get(decision.pod.uid, decision)
        return pod is not None and pod.awaits_node and standing.id == decision.id

    async def _remind(self) -> NoReturn:
        while True:
            now = datetime.now(UTC)
            for decision in self._ledger.standing.values():
                old = now - decision.time > _REMINDER_INTERVAL
                if old and decision.node is None and self._is_latest(decision):
                    first = announcements.of(decision, decision.message)
                    key = f"{first.key}-{int(now.timestamp()) // _REMINDER_INTERVAL.seconds}"
                    reminder = first._replace(key=key, time=now)
                    self._late_events.add(partial(announcements.write, self._events, reminder))
            await asyncio.sleep(_REMINDER_INTERVAL.seconds)
