"""The extenders' part in a decision. The engine yields its calls, and is sent their replies."""

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from berth.engine.plugin import AttemptError, Rejection, first_that_applies
from berth.engine.ranking import WeightedScores
from berth.engine.state.arrays import Mask, Numbers
from berth.engine.state.changes import ANY_CHANGE
from berth.engine.state.node_matching import named
from berth.engine.state.table import NodeTable
from berth.engine.verdicts import Verdicts
from berth.model.extender import Extender, ExtenderCall, ExtenderReply, Victims
from berth.model.pod import Pod
from berth.model.reasons import Reason

Result = TypeVar("Result")
Consultation = Generator[list[ExtenderCall], list[ExtenderReply], Result]
"""Calls in one list may be made at the same time. Their replies come in the same order."""

Ask = Callable[[ExtenderCall], ExtenderReply]

# Extenders score from 0 to 10, and plugins from 0 to 100.
_SCORE_SCALE = 10


def answered(steps: Consultation[Result], ask: Ask) -> Result:
    """Runs the steps to their end, for a caller that need not wait for replies."""
    try:
        calls = next(steps)
        while True:
            calls = steps.send([ask(call) for call in calls])
    except StopIteration as finished:
        result: Result = finished.value
        return result


def answers_from(replies: Iterable[ExtenderReply]) -> Ask:
    """Gives each of the replies once. An extender that has none passes every node."""
    unused = list(replies)

    def ask(call: ExtenderCall) -> ExtenderReply:
        name = call.extender.url_prefix
        for index, reply in enumerate(unused):
            if (reply.extender, reply.verb) == (name, call.verb):
                return unused.pop(index)
        return ExtenderReply(name, call.verb, passed=call.nodes, victims=call.victims)

    return ask


class Extenders:
    """The configured extenders that manage a resource of one pod, or that manage all pods."""

    def __init__(self, configured: tuple[Extender, ...], pod: Pod, table: NodeTable) -> None:
        self._table, self._member_uid = table, pod.uid if pod.gang else ""
        self.interested = [
            extender
            for extender in configured
            if not extender.managed_resources
            or any(name in pod.requests for name in extender.managed_resources)
        ]
        self.replies: list[ExtenderReply] = []

    @property
    def binder(self) -> str | None:
        return next((e.url_prefix for e in self.interested if e.bind_verb), None)

    def filter(self, verdicts: Verdicts) -> Consultation[None]:
        for extender in self.interested:
            if not (extender.filter_verb and verdicts.feasible.any()):
                continue
            offered = self._names(verdicts.feasible)
            [reply] = yield from self._ask([ExtenderCall(extender, "filter", offered)])
            if _usable(extender, reply):
                dropped = verdicts.feasible & ~named(self._table, reply.passed)
                verdicts.reject(self._rejections(extender, reply, dropped), ANY_CHANGE)

    def prioritize(self, feasible: Mask) -> Consultation[WeightedScores]:
        """As in kube-scheduler, an extender whose call fails adds no scores."""
        scorers = [extender for extender in self.interested if extender.prioritize_verb]
        if not scorers or np.count_nonzero(feasible) < 2:
            return []
        offered = self._names(feasible)
        replies = yield from self._ask([ExtenderCall(e, "prioritize", offered) for e in scorers])
        weighted: dict[str, Numbers] = {}
        for extender, reply in zip(scorers, replies, strict=True):
            if reply.error is None:
                # Two entries may share a URL, and so a name.
                scores = weighted.setdefault(extender.url_prefix, np.zeros(self._table.size))
                scale = extender.weight * _SCORE_SCALE
                for name in reply.scores.keys() & self._table.row_of.keys():
                    scores[self._table.row_of[name]] += reply.scores[name] * scale
        return list(weighted.items())

    def preempt(self, candidates: dict[str, Victims]) -> Consultation[dict[str, Victims]]:
        for extender in self.interested:
            if not (extender.preempt_verb and candidates):
                continue
            offered = dict(sorted(candidates.items()))
            [reply] = yield from self._ask([ExtenderCall(extender, "preempt", victims=offered)])
            kept = {
                name: victims
                for name, victims in reply.victims.items()
                if victims.uids or not extender.ignorable
            }
            if fault := self._fault_in(kept, offered):
                reply = self.replies[-1] = ExtenderReply(reply.extender, reply.verb, fault)
            if _usable(extender, reply):
                candidates = kept
        return candidates

    def _ask(self, calls: list[ExtenderCall]) -> Consultation[list[ExtenderReply]]:
        replies = yield [replace(call, pod_uid=self._member_uid) for call in calls]
        self.replies += replies
        return replies

    def _names(self, nodes: Mask) -> tuple[str, ...]:
        return tuple(sorted(self._table.names[row] for row in np.flatnonzero(nodes).tolist()))

    def _rejections(
        self, extender: Extender, reply: ExtenderReply, dropped: Mask
    ) -> list[Rejection]:
        unexplained = Rejection(Reason.LEFT_OUT_BY_EXTENDER, dropped, True, (extender.url_prefix,))
        explained = []
        for by_reason, preemption_helps in ((reply.unresolvable, False), (reply.failed, True)):
            for reason, names in by_reason.items():
                nodes = dropped & named(self._table, names)
                code, figures = (reason, ()) if reason else (unexplained.code, unexplained.figures)
                explained.append(Rejection(code, nodes, preemption_helps, figures))
        return list(first_that_applies(*explained, unexplained))

    def _fault_in(self, kept: dict[str, Victims], offered: dict[str, Victims]) -> str | None:
        for name, victims in sorted(kept.items()):
            if name not in offered:
                return f"it chose the node {name!r}, which was not offered"
            if not victims.uids:
                return f"it chose the node {name!r} with no victims"
            for uid in victims.uids:
                if uid not in self._table.pods_on[self._table.row_of[name]]:
                    return f"it chose the victim {uid!r}, which is not on the node {name!r}"
        return None


def _usable(extender: Extender, reply: ExtenderReply) -> bool:
    if reply.error and not extender.ignorable:
        raise AttemptError(f"extender {extender.url_prefix} failed to {reply.verb}: {reply.error}")
    return not reply.error
