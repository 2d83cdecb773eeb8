"""Kubernetes Events, in kube-scheduler's words. They give way to binds, but are not dropped."""

import asyncio
import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, NoReturn

import structlog

from berth.model.decision import Decision, PodRef
from berth.runtime.retry import together
from berth_binder.sender import Sender

CONCURRENCY = 16
_GIVE_WAY_SECONDS_MAX = 30
_GIVE_WAY_BACKLOG_MAX = 20_000
_GIVE_WAY_POLL_SECONDS = 0.1
# By default the API server deletes an Event after this long, so retrying further is pointless.
_EVENT_LIFETIME = timedelta(hours=1)
_NOTE_BYTES_MAX = 1024
_ALREADY_WRITTEN = 409

_log = structlog.get_logger()


class Notice(NamedTuple):
    key: str
    """Part of the Event's name, so that writing it again after a restart makes no second one."""
    pod: PodRef
    profile: str
    time: datetime
    type: str
    reason: str
    action: str
    note: str


def notice_of(decision: Decision, failure: str | None) -> Notice:
    about = (decision.id.replace("-", ""), decision.pod, decision.profile, decision.time)
    if failure is not None:
        return Notice(*about, "Warning", "FailedScheduling", "Scheduling", failure)
    note = f"Successfully assigned {decision.pod} to {decision.node}"
    return Notice(*about, "Normal", "Scheduled", "Binding", note)


def notice_to_victim(decision: Decision, victim: PodRef) -> Notice:
    note = f"Preempted by pod {decision.pod.uid} on node {decision.nominated}"
    return notice_of(decision, note)._replace(
        pod=victim, type="Normal", reason="Preempted", action="Preempting"
    )


class Announcer:
    def __init__(self, sender: Sender, binds_are_waiting: Callable[[], bool]) -> None:
        self._sender = sender
        self._binds_are_waiting = binds_are_waiting
        self._host = socket.gethostname()
        self._backlog: asyncio.Queue[tuple[float, list[Notice], Callable[[], None]]]
        self._backlog = asyncio.Queue()

    def announce(self, notices: list[Notice], when_written: Callable[[], None]) -> None:
        self._backlog.put_nowait((time.monotonic(), notices, when_written))

    async def run(self) -> NoReturn:
        await together(*(self._work() for _ in range(CONCURRENCY)))

    async def _work(self) -> NoReturn:
        while True:
            queued_at, notices, when_written = await self._backlog.get()
            while (
                self._binds_are_waiting()
                and time.monotonic() - queued_at < _GIVE_WAY_SECONDS_MAX
                and self._backlog.qsize() < _GIVE_WAY_BACKLOG_MAX
            ):
                await asyncio.sleep(_GIVE_WAY_POLL_SECONDS)
            for notice in notices:
                await self._write(notice)
            when_written()

    async def _write(self, notice: Notice) -> None:
        pod = notice.pod
        event = {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{notice.key}"},
            "eventTime": f"{notice.time:%Y-%m-%dT%H:%M:%S.%f}Z",
            "reportingController": notice.profile,
            "reportingInstance": f"{notice.profile}-{self._host}"[:128],
            "type": notice.type,
            "reason": notice.reason,
            "action": notice.action,
            "note": _shortened(notice.note),
            "regarding": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            },
        }
        reply = await self._sender.send(
            "POST",
            f"/apis/events.k8s.io/v1/namespaces/{pod.namespace}/events",
            event,
            wanted=lambda tried: not tried or datetime.now(UTC) - notice.time < _EVENT_LIFETIME,
        )
        if reply and not reply.ok and reply.status != _ALREADY_WRITTEN:
            _log.warning("Event refused", pod=str(pod), reason=reply.message)


def _shortened(note: str) -> str:
    encoded, ending = note.encode(), " ..."
    if len(encoded) <= _NOTE_BYTES_MAX:
        return note
    return encoded[: _NOTE_BYTES_MAX - len(ending)].decode(errors="ignore") + ending
