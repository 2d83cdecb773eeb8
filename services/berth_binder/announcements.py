"""Kubernetes Events, in kube-scheduler's words."""

import socket
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import structlog

from berth.model.decision import Decision, PodRef
from berth_binder.sender import Sender

_HOST = socket.gethostname()
# By default the API server deletes an Event after this long, so retrying further is pointless.
_EVENT_LIFETIME = timedelta(hours=1)
_NOTE_BYTES_MAX = 1024
_ALREADY_WRITTEN = 409

_log = structlog.get_logger()


class Announcement(NamedTuple):
    key: str
    """Part of the Event's name, so that writing it again after a restart makes no second one."""
    pod: PodRef
    profile: str
    time: datetime
    type: str
    reason: str
    action: str
    note: str


def of(decision: Decision, failure: str | None) -> Announcement:
    about = (decision.id.replace("-", ""), decision.pod, decision.profile, decision.time)
    if failure is not None:
        return Announcement(*about, "Warning", "FailedScheduling", "Scheduling", failure)
    note = f"Successfully assigned {decision.pod} to {decision.node}"
    return Announcement(*about, "Normal", "Scheduled", "Binding", note)


def to_victim(decision: Decision, victim: PodRef) -> Announcement:
    note = f"Preempted by pod {decision.pod.uid} on node {decision.nominated}"
    return of(decision, note)._replace(
        pod=victim, type="Normal", reason="Preempted", action="Preempting"
    )


async def write(sender: Sender, announcement: Announcement) -> None:
    pod = announcement.pod
    event = {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{announcement.key}"},
        "eventTime": f"{announcement.time:%Y-%m-%dT%H:%M:%S.%f}Z",
        "reportingController": announcement.profile,
        "reportingInstance": f"{announcement.profile}-{_HOST}"[:128],
        "type": announcement.type,
        "reason": announcement.reason,
        "action": announcement.action,
        "note": _shortened(announcement.note),
        "regarding": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
        },
    }
    reply = await sender.send(
        "POST",
        f"/apis/events.k8s.io/v1/namespaces/{pod.namespace}/events",
        event,
        wanted=lambda tried: not tried or datetime.now(UTC) - announcement.time < _EVENT_LIFETIME,
    )
    if reply and not reply.ok and reply.status != _ALREADY_WRITTEN:
        _log.warning("Event refused", pod=str(pod), reason=reply.message)


def _shortened(note: str) -> str:
    encoded, ending = note.encode(), " ..."
    if len(encoded) <= _NOTE_BYTES_MAX:
        return note
    return encoded[: _NOTE_BYTES_MAX - len(ending)].decode(errors="ignore") + ending
