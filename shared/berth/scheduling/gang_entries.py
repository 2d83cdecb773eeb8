"""Keeps a gang that lacks members in the queue as one entry, in place of its pods' own."""

from collections import Counter

from berth.engine.engine import Engine
from berth.engine.gangs.gang import Gang
from berth.model.decision import Decision
from berth.model.gang import gang_key
from berth.model.pod import Pod
from berth.scheduling.queue import Queue

# A controller creates members one by one. Until it pauses, saying that some are missing is noise.
_ARRIVING_SECONDS = 1


class GangEntries:
    """An entry's name is the `gang_key`."""

    def __init__(self, engine: Engine, queue: Queue) -> None:
        self._engine, self._queue, self._cluster = engine, queue, engine.cluster
        self._held: set[str] = set()
        """The gangs whose waiting members have no entries of their own."""
        self._failed: dict[str, str] = {}
        """The last attempt of each that the binder could not carry out."""
        self._binding: dict[str, str] = {}
        """The attempts of which no Binding has a result yet. The binder may still withdraw all of
        one, so until then no other member may count on it."""
        unfinished = [e.decision for e in engine.ledger.open.values() if e.result is None]
        placed = Counter(each.gang.id for each in unfinished if each.gang and each.node)
        for each in unfinished:
            if each.gang and each.node and placed[each.gang.id] == each.gang.fit:
                self.started(each)

    def holds(self, pod: Pod) -> bool:
        return pod.gang is not None and gang_key(pod) in self._held

    def gang(self, key: str) -> tuple[Gang, str] | None:
        """With its profile, if Berth places its members as a gang and some still need a node."""
        members = self._cluster.gangs.by_key.get(key)
        if members is None or not members.unbound:
            return None
        profile = self._engine.gang_profile(each.scheduler for each in members.declared)
        return (
            (Gang(self._cluster, next(iter(members.pods.values()))), profile) if profile else None
        )

    def update(self, key: str, now: float) -> list[Pod]:
        """The gang or a member has changed. Returns the members that now need their own entries."""
        found = self.gang(key)
        if found and key in self._binding:
            return []
        if found and not found[0].is_met:
            gang = found[0]
            self._held.add(key)
            if gang.is_incomplete:
                self._queue.delay(key, _priority(gang), gang.namespace, now + _ARRIVING_SECONDS)
            else:
                self._queue.activate(key, _priority(gang), gang.namespace)
            return []
        if found:
            self._queue.rest(key)
        else:
            self._queue.discard(key)
            self._failed.pop(key, None)
            self._binding.pop(key, None)
        if key not in self._held:
            return []
        self._held.remove(key)
        members = self._cluster.gangs.by_key.get(key)
        pods = [pod for pod in members.pods.values() if pod.awaits_node] if members else []
        return sorted(pods, key=lambda pod: pod.name)

    def started(self, decision: Decision) -> None:
        if decision.gang and (key := self._cluster.gangs.key_of.get(decision.pod.uid)):
            self._binding[key] = decision.gang.id
            self._held.add(key)

    def settle(self, decision: Decision, now: float, *, failed: bool) -> list[Pod]:
        """The binder has given a result for a decision that is part of a gang's attempt."""
        assert decision.gang is not None
        attempt = decision.gang.id
        key = self._cluster.gangs.key_of.get(decision.pod.uid)
        key = key or next((k for k, each in self._binding.items() if each == attempt), None)
        if key is None:
            return []
        if self._binding.get(key) == attempt:
            del self._binding[key]
        elif not failed or (key in self._held and self._failed.get(key) == attempt):
            return []
        released = self.update(key, now)
        if failed and key in self._held and key not in self._binding and (found := self.gang(key)):
            gang = found[0]
            # A gang that is left short gets one try at once, before others can take the room.
            if key in self._failed or not (decision.node and gang.counted):
                self._queue.back_off(key, _priority(gang), now, gang.namespace)
            self._failed[key] = attempt
        return released


def _priority(gang: Gang) -> int:
    """A gang that is short holds room to no purpose, so it goes before others of its priority."""
    return gang.priority + bool(gang.rows)
