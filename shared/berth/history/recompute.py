"""Makes a recorded decision again, and compares the result with the record.

No extender is called. Each one's recorded reply is used instead.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.extending import answers_from
from berth.engine.gangs.gang import Gang
from berth.errors import InputError
from berth.events.types import Decided, Event
from berth.history.findings import Difference, Mismatch
from berth.model.decision import Candidate, Decision
from berth.model.extender import ExtenderCall, ExtenderReply

_COMPARED = (
    *("outcome", "node", "nominated", "victims", "volumes"),
    *("evaluated", "feasible", "reasons", "observation", "gang"),
)


class CannotRecompute(InputError):
    """The state lacks the decision's pod or its profile."""


def attempts_in(events: Iterable[Event]) -> Iterator[list[Event]]:
    """Each event alone, except that the decisions of one attempt of a gang are together."""

    def attempt_of(event: Event) -> str | None:
        gang = event.decision.gang if isinstance(event, Decided) else None
        return gang.id if gang else None

    for gang_id, run in groupby(events, attempt_of):
        together = list(run)
        yield from [together] if gang_id else ([event] for event in together)


def recompute(engine: Engine, attempt: Sequence[Decision]) -> list[Decision]:
    """For one decision, or a gang's. `engine` holds the state before, and is left as it is."""
    recorded = attempt[0]
    ledger = engine.ledger
    pod = ledger.pods.get(recorded.pod.uid)
    if pod is None:
        raise CannotRecompute(f"the stored facts hold no pod {recorded.pod}")
    if not ledger.config or all(each.name != recorded.profile for each in ledger.config.profiles):
        raise CannotRecompute(f"the configuration has no profile {recorded.profile!r}")
    if recorded.outcome == "observed" and recorded.node:
        return [engine.observe(pod, recorded.node, recorded.id, recorded.time, recorded.profile)]
    if gang := engine.unmet_gang(pod, recorded.profile):
        return _recompute_gang(engine, gang, attempt)
    again = []
    for each in attempt:  # Several only under a configuration that has no gangs.
        pod, ask = ledger.pods[each.pod.uid], answers_from(each.extender_replies)
        again.append(engine.decide(pod, each.id, each.time, each.profile, ask=ask).decision)
    return again


def _recompute_gang(engine: Engine, gang: Gang, attempt: Sequence[Decision]) -> list[Decision]:
    """A member that failed as it did before has no decision in `attempt`, and gets none here."""
    first, asks = attempt[0], {d.pod.uid: answers_from(d.extender_replies) for d in attempt}

    def ask(call: ExtenderCall) -> ExtenderReply:
        return asks.get(call.pod_uid, answers_from(()))(call)

    gang_id = first.gang.id if first.gang else first.id
    made, result = engine.decide_gang(gang, lambda: gang_id, first.time, first.profile, ask=ask)
    by_uid = {each.pod.uid: each for each in made}
    # A member that is missing here, or one too many, changes the gang's count of those that fit.
    return [
        replace(by_uid[each.pod.uid], id=each.id)
        if each.pod.uid in by_uid
        else replace(each, outcome="unschedulable", node=None, candidates=(), message=result.text)
        for each in attempt
    ]


def differences(engine: Engine, attempt: Sequence[Decided]) -> Iterator[Difference]:
    recorded = [each.decision for each in attempt]
    try:
        pairs = zip(recorded, recompute(engine, recorded), strict=True)
        found = [[] if old == new else list(_mismatches(old, new)) for old, new in pairs]
    except CannotRecompute as error:
        found = [[Mismatch("outcome", each.outcome, f"none: {error}")] for each in recorded]
    for each, mismatches in zip(recorded, found, strict=True):
        if mismatches:
            yield Difference(each.id, each.time, each.pod, attempt[0].engine_version, mismatches)


def _mismatches(recorded: Decision, again: Decision) -> Iterator[Mismatch]:
    for field in _COMPARED:
        if getattr(recorded, field) != getattr(again, field):
            yield Mismatch(field, getattr(recorded, field), getattr(again, field))
    yield from _score_mismatches(recorded.candidates, again.candidates)


def _score_mismatches(
    recorded: tuple[Candidate, ...], again: tuple[Candidate, ...]
) -> Iterator[Mismatch]:
    before, after = ({each.node: each for each in side} for side in (recorded, again))
    if list(before) != list(after):
        yield Mismatch("candidates", list(before), list(after))
    for node in (node for node in before if node in after):
        old, new = before[node].scores, after[node].scores
        for plugin in sorted(old | new):
            if old.get(plugin) != new.get(plugin):
                yield Mismatch(f"{plugin} score on {node}", old.get(plugin), new.get(plugin))
        if old == new and before[node].total != after[node].total:
            yield Mismatch(f"total score on {node}", before[node].total, after[node].total)
