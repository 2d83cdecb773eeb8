"""The first reading: the recorded figures, and what became of each pod."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct

from berth.events.types import BindFinished, Changed, Decided, Event, EvictionFinished, Removed
from berth.explain.disruptions import PREEMPTIONS, disruption_of
from berth.history.backtest.tally import Tally, ticks
from berth.model.decision import Decision
from berth.model.kinds import AnyObject
from berth.model.pod import Pod

Step = Literal["terminating", "Succeeded", "Failed", "removed"]


class Life(Struct, gc=False):
    """One pod in the record. It is kept small, as a range may have millions."""

    ready: int
    """When it was first seen. For one that was refused or gated: when it was then given a node."""
    node: str | None = None
    placed: int = 0
    latency: int = 0
    """How long the scheduler and the Binding took, apart from any wait for room."""
    ending: tuple[tuple[int, Step], ...] = ()
    was_refused: bool = False
    bind_failed: bool = False
    preempted: int = 0
    """When it was chosen as a victim."""
    disrupted: bool = False

    @property
    def left(self) -> int | None:
        """When it stopped taking room."""
        return next((time for time, step in self.ending if step != "terminating"), None)


class Recorded:
    def __init__(self, objects: Iterable[AnyObject], since: int, until: int) -> None:
        self.tally, self.lives = Tally(since, until), dict[str, Life]()
        self._since, self._now = since, since
        for item in objects:
            self.follow(Changed(item))
        for life in self.lives.values():
            life.was_refused = True  # If it waits now, its refusal came before the range.

    def advance(self, time: datetime) -> None:
        self._now = max(self._now, ticks(time))
        self.tally.advance(self._now)

    def follow(self, event: Event) -> None:
        self.tally.follow(event)
        match event:
            case Changed(Pod() as pod):
                self._pod_changed(pod)
            case Decided():
                self._decided(event.decision)
            case Removed("Pod", uid) if life := self.lives.get(uid):
                self._end(life, "removed")
            case BindFinished(result="failed") if life := self.lives.get(event.pod_uid):
                life.bind_failed = True
            case EvictionFinished(result="refused") if life := self.lives.get(event.victim.uid):
                life.preempted = 0

    def finish(self) -> None:
        self.tally.advance(self.tally.edges[-1])
        victims = (life for life in self.lives.values() if life.preempted > self._since)
        self.tally.preemptions = sum(bool(life.ending) for life in victims)

    def _pod_changed(self, pod: Pod) -> None:
        life = self.lives.get(pod.uid)
        if life is None:
            life = self.lives[pod.uid] = Life(self._now)
        if life.node is None:
            if pod.node:
                life.node, life.placed = pod.node, self._now
                life.latency = 0 if life.was_refused else self._now - life.ready
            elif pod.gates or (pod.status and pod.status.unscheduled):
                life.was_refused = True
        if pod.status and (mark := disruption_of(pod)):
            life.disrupted = True
            if mark.reason in PREEMPTIONS and not life.preempted:
                life.preempted = self._now
        if pod.terminating:
            self._end(life, "terminating")
        if pod.finished:
            self._end(life, "Succeeded" if pod.phase == "Succeeded" else "Failed")

    def _decided(self, decision: Decision) -> None:
        life = self.lives.get(decision.pod.uid)
        if life and life.node is None and decision.outcome != "observed":
            if not decision.node:
                life.was_refused = True
            elif life.was_refused or decision.gang:  # A member first waits for the others.
                life.ready, life.was_refused = self._now, False
        for victim in decision.victims:
            if (life := self.lives.get(victim.uid)) and not life.ending:
                life.preempted = life.preempted or self._now

    def _end(self, life: Life, step: Step) -> None:
        if all(step != earlier for _, earlier in life.ending):
            life.ending += ((self._now, step),)
