"""Writes the status of Volcano's PodGroups. Some operators create no pod until it says Inqueue."""

import asyncio
from collections import Counter
from typing import NoReturn, cast

import structlog

from berth.events.gang_members import GangMembers
from berth.events.ledger import Ledger
from berth.events.types import Changed, Event, Removed
from berth.kinds.pod_groups import VOLCANO_POD_GROUP
from berth.model.gang import VolcanoPodGroup, group_gang_key
from berth.model.pod import Pod
from berth_binder.prebind.step import MERGE_PATCH
from berth_binder.sender import ApiServer, Sender, WriteKind, one_line
from berth_binder.work_queues import SerialQueues

_KIND = VolcanoPodGroup.__name__
_PREFIX = group_gang_key(_KIND, "")
_WRITE = WriteKind("podgroup", limit=8, reduced_limit=2)
# A group's pods change in bursts, and one write can tell of them all.
_GATHER_SECONDS = 0.2
_RETRY_SECONDS = 10

_log = structlog.get_logger()


class VolcanoStatus:
    def __init__(self, api: ApiServer, ledger: Ledger) -> None:
        self._sender, self._ledger, self._queues = Sender(api, _WRITE), ledger, SerialQueues()
        self._groups = cast(dict[str, VolcanoPodGroup], ledger.objects[_KIND])
        self._members = GangMembers()
        self._written: dict[str, dict[str, object]] = {}
        self._due: set[str] = set()
        for pod in ledger.pods.values():
            self._sync_pod(pod.uid, pod)
        for key in self._groups:
            self._queue(key)

    async def run(self) -> NoReturn:
        await self._queues.run()

    def notify(self, event: Event) -> None:
        """Call after the ledger folds the event."""
        match event:
            case Changed(object=Pod() as pod):
                self._sync_pod(pod.uid, pod)
            case Removed(kind="Pod"):
                self._sync_pod(event.key, None)
            case Changed(object=VolcanoPodGroup() as group):
                self._queue(group.key)
            case Removed(kind=kind) if kind == _KIND:
                self._written.pop(event.key, None)

    def _sync_pod(self, uid: str, pod: Pod | None) -> None:
        before = self._members.key_of.get(uid)
        self._members.sync(uid, pod if pod and pod.gang and pod.gang.kind == _KIND else None)
        for key in filter(None, {before, self._members.key_of.get(uid)}):
            self._queue(key.removeprefix(_PREFIX))

    def _queue(self, key: str) -> None:
        if key not in self._due:
            self._due.add(key)
            self._queues.add(key, lambda: self._write(key))

    async def _write(self, key: str) -> None:
        await asyncio.sleep(_GATHER_SECONDS)
        self._due.discard(key)
        group = self._groups.get(key)
        if group is None or (status := self._status(group)) is None:
            return
        if status == self._written.get(key) and status["phase"] == group.phase:
            return
        collection = VOLCANO_POD_GROUP.path.rpartition("/")[0]
        path = f"{collection}/namespaces/{group.namespace}/podgroups/{group.name}"
        body = {"status": status}
        reply = await self._sender.send(
            group.namespace, "PATCH", path, body, content_type=MERGE_PATCH
        )
        if reply and not reply.ok:
            _log.warning("PodGroup status refused", group=key, reason=one_line(reply.message))
            await asyncio.sleep(_RETRY_SECONDS)
            self._queue(key)
        elif key in self._groups:
            self._written[key] = status

    def _status(self, group: VolcanoPodGroup) -> dict[str, object] | None:
        """None for a group whose pods are another scheduler's."""
        members = self._members.by_key.get(_PREFIX + group.key)
        pods = [*members.pods.values()] if members else []
        profiles = {p.name for p in self._ledger.config.profiles} if self._ledger.config else set()
        if pods and not any(pod.scheduler in profiles for pod in pods):
            return None
        phases = Counter(pod.phase for pod in pods)
        bound = sum(bool(pod.node) and not (pod.finished or pod.terminating) for pod in pods)
        if bound + phases["Succeeded"] >= max(group.minimum, 1):
            is_done = all(pod.finished for pod in pods)
            phase = "Completed" if is_done else "Running"
        elif not pods and group.phase == "Completed":
            phase = group.phase
        else:
            phase = "Unknown" if bound and group.phase in ("Running", "Unknown") else "Inqueue"
        counts = {name.lower(): phases[name] for name in ("Running", "Succeeded", "Failed")}
        return {"phase": phase, **counts}
