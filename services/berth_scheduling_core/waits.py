"""Follows every pod's wait for a node, and says what of it to log. No I/O and no clock.

A wait is on record once a scheduler has refused the pod, a gate holds it, or ten seconds have
passed with no word from its scheduler. A pod that is simply placed costs no event.

Diagnosing is the costly part, so it is done in steps, which the caller paces. A step runs the
filters once for a group of like pods. Namespaces take turns, and in each the pods that have just
changed go first.
"""

from collections import OrderedDict
from collections.abc import Callable
from datetime import datetime
from itertools import islice
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.events.types import Changed, Decided, Event, Removed
from berth.explain.answer import Diagnosis
from berth.explain.diagnosis import diagnose, shape_of
from berth.explain.outside import OutsideCauses, bind_refused
from berth.model.decision import PodRef
from berth.model.pod import Pod
from berth.model.status import MESSAGE_MAX, words_of
from berth.model.visibility import limited_to
from berth.model.wait import FITS, WaitChange, WaitDiagnosis
from berth.model.workload import workload_of
from berth.runtime.change_limit import ChangeLimit

_UNTOUCHED_SECONDS = 10
_RECHECK_SECONDS = 5
# A usage report expires with no event.
_QUIET_RECHECK_SECONDS = 300
_PODS_PER_STEP = 500
# A diagnosis has changed if its code or the first of these figures has. Amounts always change.
_SUBJECTS = ("gang", "resource", "claim", "gate", "taints", "port", "key", "node")
_FITS = Diagnosis(FITS, "a node can take it, and its scheduler has not placed it")

_log = structlog.get_logger()


class _Waiter(NamedTuple):
    pod: Pod
    shape: bytes


class Waits:
    """The caller must log each change that it is given, and fold it before the next call."""

    def __init__(self, engine: Engine, next_id: Callable[[], tuple[str, datetime]]) -> None:
        self._engine, self._ledger = engine, engine.ledger
        self._next_id = next_id
        self._waiters: dict[str, _Waiter] = {}
        self._untouched: OrderedDict[str, float] = OrderedDict()
        """When each other pod that has no node was first seen."""
        self._due: OrderedDict[str, OrderedDict[bytes, dict[str, None]]] = OrderedDict()
        """The UIDs to diagnose, by namespace and shape."""
        self._fitting_since: dict[str, float] = {}
        self._causes: dict[str, WaitDiagnosis] = {}
        """Each pod's last diagnosis other than "fits"."""
        self._limit = ChangeLimit()
        self._checked_at = 0.0
        self._is_stale = False

    def resume(self, now: float) -> list[WaitChange]:
        """Takes up the waits in the log. Returns the ends of those that ended with no leader."""
        self._checked_at, pods, ends = now, self._ledger.pods, []
        for pod in pods.values():
            if pod.awaits_node:
                self._see(pod, now)
        for uid in self._ledger.waits:
            if uid not in self._waiters and (end := self._end(uid, pods.get(uid), is_late=True)):
                ends.append(end)
        return ends

    def follow(self, event: Event, now: float) -> WaitChange | None:
        """Call after folding an event. Returns the end of a wait, if that is what it was."""
        self._is_stale = True
        match event:
            case Changed(Pod() as pod) if pod.awaits_node:
                self._see(pod, now)
            case Changed(Pod() as pod):
                return self._end(pod.uid, pod, is_late=not self._ledger.synced)
            case Removed("Pod", uid):
                return self._end(uid, None, is_late=False)
            case Decided(decision=decision) if decision.node is None:
                self._see(self._ledger.pods[decision.pod.uid], now)
        return None

    def step(self, now: float) -> list[WaitChange] | None:
        """Diagnoses one group of pods. None if there is nothing to do."""
        if not self._ledger.synced:
            return None
        self._admit_untouched(now)
        interval = _RECHECK_SECONDS if self._is_stale else _QUIET_RECHECK_SECONDS
        if now >= self._checked_at + interval:
            self._checked_at, self._is_stale = now, False
            for uid, waiter in self._waiters.items():
                if waiter.pod.gang:  # Its gang may have started, or fallen short.
                    self._waiters[uid] = _Waiter(waiter.pod, shape_of(waiter.pod, self._engine))
                self._make_due(self._waiters[uid])
        if not self._due:
            return None
        pods = self._take_group()
        found = zip(pods, self._diagnose(pods), strict=True) if pods else ()
        return [change for pod, each in found if (change := self._change(pod, each, now))]

    def _see(self, pod: Pod, now: float) -> None:
        is_known = pod.uid in self._waiters or pod.uid in self._ledger.waits
        if is_known or pod.gates or self._message(pod) is not None:
            self._add(pod)
        else:
            self._untouched.setdefault(pod.uid, now)

    def _add(self, pod: Pod) -> None:
        self._untouched.pop(pod.uid, None)
        waiter = self._waiters[pod.uid] = _Waiter(pod, shape_of(pod, self._engine))
        self._make_due(waiter)
        self._due[pod.namespace].move_to_end(waiter.shape, last=False)

    def _admit_untouched(self, now: float) -> None:
        for uid, seen in list(islice(self._untouched.items(), _PODS_PER_STEP)):
            if now < seen + _UNTOUCHED_SECONDS:
                return
            del self._untouched[uid]
            pod = self._ledger.pods[uid]
            # Berth's own backlog shows in the queue's metrics, and must not be slowed further.
            if not (self._engine.should_try(pod) or self._ledger.reserved_node(uid)):
                self._add(pod)

    def _make_due(self, waiter: _Waiter) -> None:
        pod = waiter.pod
        if pod.namespace not in self._due:
            self._due[pod.namespace] = OrderedDict()
        self._due[pod.namespace].setdefault(waiter.shape, {})[pod.uid] = None

    def _take_group(self) -> list[Pod]:
        namespace, groups = self._due.popitem(last=False)
        shape, uids = groups.popitem(last=False)
        taken = list(islice(uids, _PODS_PER_STEP))
        for uid in taken:
            del uids[uid]
        if uids:
            groups[shape] = uids
        if groups:
            self._due[namespace] = groups
        waiters = map(self._waiters.get, taken)
        return [waiter.pod for waiter in waiters if waiter and waiter.shape == shape]

    def _diagnose(self, pods: list[Pod]) -> list[Diagnosis]:
        """Worded for the pods' own namespace, whose readers will be shown it."""
        ledger, first = self._ledger, pods[0]
        outside = OutsideCauses(ledger)

        def of(pod: Pod, inside: Diagnosis | None) -> Diagnosis:
            if ledger.reserved_node(pod.uid):
                return refusal.diagnosis if (refusal := bind_refused(pod)) else _FITS
            return cause.diagnosis if (cause := outside.of(pod, inside)) else inside or _FITS

        try:
            with limited_to(first.namespace):
                judged = next((pod for pod in pods if not ledger.reserved_node(pod.uid)), None)
                inside = None
                if judged:
                    latest = ledger.standing.get(judged.uid)
                    inside = diagnose(self._engine, judged, self._next_id()[1], latest)
                return [of(pod, inside) for pod in pods]
        except Exception as error:  # One pod that cannot be explained must not stop scheduling.
            logged = ledger.waits.get(first.uid)
            if not (logged and logged.diagnosis and logged.diagnosis.code == "error"):
                _log.exception("cannot diagnose", pod=f"{first.namespace}/{first.name}")
            text = f"Berth could not diagnose it ({type(error).__name__}); see the core's log"
            return [Diagnosis("error", text)] * len(pods)

    def _change(self, pod: Pod, found: Diagnosis, now: float) -> WaitChange | None:
        about = next((found.figures[name] for name in _SUBJECTS if name in found.figures), "")
        diagnosis = WaitDiagnosis(found.code, about[:MESSAGE_MAX], found.text[:MESSAGE_MAX])
        last, message = self._ledger.waits.get(pod.uid), self._message(pod) or ""
        if last is None or last.diagnosis is None:
            return self._record(pod, diagnosis)
        if found.code != FITS:
            self._fitting_since.pop(pod.uid, None)
        elif now < self._fitting_since.setdefault(pod.uid, now) + _RECHECK_SECONDS:
            # One freed slot fits every like pod, until the scheduler gives it to one of them.
            diagnosis, self._is_stale = last.diagnosis, True
        if message and message != last.message and words_of(message) != words_of(last.message):
            return self._record(pod, diagnosis)
        if (diagnosis.code, diagnosis.about) == (last.diagnosis.code, last.diagnosis.about):
            return None
        # Each return from "fits" was paid for on the way there, and must not lag: alerts read it.
        if last.diagnosis.code == FITS or self._limit.take(pod.uid, now):
            return self._record(pod, diagnosis)
        self._is_stale = True
        return None

    def _end(self, uid: str, pod: Pod | None, *, is_late: bool) -> WaitChange | None:
        self._untouched.pop(uid, None)
        waiter, last = self._waiters.pop(uid, None), self._ledger.waits.get(uid)
        if waiter:
            cause = self._causes.get(uid) or (last.diagnosis if last else None)
            end = self._record(waiter.pod, cause)
        elif last:
            change_id, time = self._next_id()
            end = replace(last, id=change_id, time=time)
        else:
            return None
        self._fitting_since.pop(uid, None)
        self._causes.pop(uid, None)
        self._limit.forget(uid)
        if pod and pod.node:
            until = max(pod.scheduled, end.since) if is_late and pod.scheduled else end.time
            return replace(end, ended="placed", until=until, node=pod.node)
        return replace(end, ended="finished" if pod and pod.finished else "deleted", until=end.time)

    def _record(self, pod: Pod, diagnosis: WaitDiagnosis | None) -> WaitChange:
        (change_id, time), last = self._next_id(), self._ledger.waits.get(pod.uid)
        if diagnosis and diagnosis.code != FITS:
            self._causes[pod.uid] = diagnosis
        workload = workload_of(pod)
        return WaitChange(
            id=change_id,
            time=time,
            pod=PodRef(pod.namespace, pod.name, pod.uid),
            workload=str(workload)[:MESSAGE_MAX] if workload else None,
            scheduler=pod.scheduler,
            since=last.since if last else min(pod.created or time, time),
            message=self._message(pod) or (last.message if last else ""),
            diagnosis=diagnosis,
            ended=None,
            until=None,
            node=None,
        )

    def _message(self, pod: Pod) -> str | None:
        """None if no scheduler has refused the pod."""
        if pod.status and pod.status.unscheduled:
            return pod.status.unscheduled.message
        decision = self._ledger.standing.get(pod.uid)
        return decision.message[:MESSAGE_MAX] if decision and not decision.node else None
