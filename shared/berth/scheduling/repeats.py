"""Decides which failed retries are worth logging as a new decision.

In a busy cluster the counts in a pod's message change all the time, and even its set of reasons
may swing back and forth. Logging each would cost gigabytes a day for pods that merely wait.
"""

from collections.abc import Mapping

from berth.engine.gangs.gang import NO_FIT
from berth.model.decision import Decision
from berth.runtime.change_limit import ChangeLimit

_REFRESH_SECONDS = 3600


class RepeatFilter:
    def __init__(self) -> None:
        self._limit = ChangeLimit()
        self._count_limit = ChangeLimit()
        """For a gang's growing count of members, which must not use up the other."""

    def worth_logging(
        self, attempt: list[Decision], standing: Mapping[str, Decision], now: float
    ) -> list[Decision]:
        """Of one decision, or a gang's. The caller must log those that this returns."""
        new, changed, recounted = [], [], []
        for decision in attempt:
            last = standing.get(decision.pod.uid)
            if decision.node or decision.victims or _hold(decision) != _hold(last):
                return attempt
            if last is None:
                new.append(decision)
            # The binder acts on a deallocation only if it is logged.
            elif _causes(decision) != _causes(last) or decision.deallocation:
                changed.append(decision)
            elif decision.gang and last.gang and decision.gang.members != last.gang.members:
                recounted.append(decision)
            elif decision.message != last.message and _age(decision, last) >= _REFRESH_SECONDS:
                new.append(decision)
        # If they are past the limit, a later retry will log them.
        new += [each for each in changed if self._limit.take(each.pod.uid, now)]
        new += [each for each in recounted if self._count_limit.take(each.pod.uid, now)]
        # Replaying a gang's attempt takes what the extenders said of every member.
        if new and any(each.extender_replies for each in attempt):
            return attempt
        return new

    def forget(self, uid: str) -> None:
        self._limit.forget(uid)
        self._count_limit.forget(uid)


def _age(decision: Decision, last: Decision) -> float:
    return abs((decision.time - last.time).total_seconds())


def _hold(decision: Decision | None) -> tuple[str | None, str]:
    """What other pods' decisions depend on."""
    if decision is None:
        return None, ""
    return decision.nominated, decision.gang.starvation if decision.gang else ""


def _causes(decision: Decision) -> object:
    """An error, or a cluster with no nodes, has only its message."""
    gang, reasons = decision.gang, set(decision.reasons or [decision.message])
    if gang and decision.outcome == "unschedulable":
        return gang.code, gang.minimum, reasons if gang.code == NO_FIT else None
    return decision.outcome, reasons, decision.notes
