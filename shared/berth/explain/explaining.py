"""Judges every node for one pod, and gathers what is worth saying about it."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from msgspec.structs import replace

from berth.engine.engine import CANDIDATES_KEPT, Engine
from berth.engine.plugin import AttemptError
from berth.errors import InputError
from berth.explain import sentences
from berth.explain.answer import Advice, Comparison, Diagnosis, Explanation, NodeVerdict, Reported
from berth.explain.causes import find_cause
from berth.explain.context import PodContext, PodTimeline, profile_for
from berth.explain.diagnosis import advice_for, cannot_tell
from berth.explain.filter_results import FilterResults
from berth.explain.gangs import GangCase, placed_summary
from berth.explain.suggestions import SuggestionSearch
from berth.model.decision import Candidate, Decision, PodRef
from berth.words import unknown

_NEAREST_SHOWN = 3
_SUGGESTIONS_MAX = 4


def explain_decision(
    engine: Engine, decision: Decision, timeline: PodTimeline, node: str | None = None
) -> Explanation:
    """`engine` holds the state just before the decision, and is left as it is."""
    pod = engine.ledger.pods.get(decision.pod.uid, timeline.pod)
    if decision.gang and pod.gang:
        pod = replace(pod, gang=replace(pod.gang, within=tuple(decision.gang.within.items())))
    context = PodContext(engine, replace(pod, node=None), decision.profile, decision.time, decision)
    found = replace(outline(timeline, decision.time, decision), reconstruction=_observed(decision))
    # The decision judged a pod that was read before there were limits.
    if not pod.unsupported and context.pod.unsupported:
        return replace(found, answer=sentences.too_large(found, decision, context.pod.unsupported))
    if decision.gang and decision.node:
        found = replace(found, gang=placed_summary(decision.gang))
    return _explain(context, found, timeline, decision.node, node)


def explain_state(
    engine: Engine, timeline: PodTimeline, time: datetime, *, current: bool, node: str | None = None
) -> Explanation:
    """For a pod that still waits, or that Berth never decided on. `engine` is as of `time`."""
    pod = engine.ledger.pods.get(timeline.pod.uid, timeline.pod)
    latest = timeline.attempts[-1] if timeline.attempts else None
    profile = profile_for(engine, pod.scheduler)
    context = PodContext(engine, replace(pod, node=None), profile, time, latest)
    foreign = profile != pod.scheduler or pod.node is not None
    found = replace(outline(timeline, time, latest), current=current, reconstruction=foreign)
    with engine.cluster.transaction() as transaction:
        transaction.unplace(pod.uid)
        return _explain(context, found, timeline, pod.node, node)


def outline(timeline: PodTimeline, time: datetime, decision: Decision | None) -> Explanation:
    """The part of an explanation that needs no engine."""
    pod = timeline.pod
    return Explanation(
        answer="",
        pod=PodRef(pod.namespace, pod.name, pod.uid),
        as_of=time,
        decision=decision,
        milestones=timeline.milestones,
        attempts=timeline.attempts,
        attempt_count=timeline.attempt_count,
        waits=timeline.waits,
        priority=pod.priority,
        preempted_by=timeline.preempted_by,
        victims=timeline.victims,
    )


def _observed(decision: Decision) -> bool:
    return decision.outcome == "observed"


def _explain(
    context: PodContext,
    found: Explanation,
    timeline: PodTimeline,
    placed_on: str | None,
    asked: str | None,
) -> Explanation:
    nodes = context.engine.ledger.nodes
    if asked is not None and asked not in nodes:
        raise InputError(unknown("node", asked, nodes, "" if found.current else " at that time"))
    try:
        is_waiting = placed_on is None and not cannot_tell(context.engine, context.pod)
        if gang := GangCase.of(context) if is_waiting else None:
            return _explain_gang(gang, context, found, asked)
        results = FilterResults(context)
    except AttemptError as error:
        answer, diagnosis = sentences.broken(found, str(error)), Diagnosis("error", str(error))
        return replace(found, answer=answer, diagnosis=diagnosis, refusal=str(error))
    again = context.decide(context.pod, top=None)
    ranks = {each.node: rank for rank, each in enumerate(again.candidates, 1)}

    def verdict(name: str) -> NodeVerdict:
        if name not in ranks:
            return results.verdict(context.table.row_of[name])
        best = again.candidates[ranks[name] - 1]
        return NodeVerdict(name, (), ranks[name], best.total, best.scores)

    passing = {context.table.names[row] for row in results.feasible.nonzero()[0].tolist()}
    unscored = ((name, None) for name in sorted(passing - ranks.keys()))
    shown = {name: verdict(name) for name in (placed_on, asked) if name and name in nodes}
    found = replace(
        found,
        evaluated=context.table.node_count,
        feasible=len(passing),
        refusal=results.refusal,
        groups=results.groups(),
        comparison=_compare(again.candidates, placed_on, asked),
        ranking=(*((each.node, each.total) for each in again.candidates), *unscored),
        node=shown[asked] if asked else None,
        reports=tuple(line for each in shown.values() for line in _reported(context, each)),
        notes=tuple(sentences.notes(results, found, again)),
    )
    own = shown.get(placed_on or "")
    facts = sentences.Facts(results, timeline, again, results.summary(), own, placed_on)
    if placed_on is None and (unread := cannot_tell(context.engine, context.pod)):
        return replace(found, answer=sentences.cannot_tell(found, unread), diagnosis=unread)
    if placed_on is None and not passing:
        found = _with_remedies(found, results)
    return replace(found, answer=sentences.answer(found, facts))


def _explain_gang(
    gang: GangCase, context: PodContext, found: Explanation, asked: str | None
) -> Explanation:
    """There are no trade-offs: each would be for one pod, and so prove nothing of the gang."""
    found = replace(found, gang=gang.summary(), evaluated=context.table.node_count)
    with gang.next_member() as results:
        if gang.result.left_out:
            nearest = tuple(map(results.verdict, results.nearest_rows[:_NEAREST_SHOWN]))
            found = replace(found, groups=results.groups(), nearest=nearest)
    verdict, notes = gang.on_node(context.table.row_of[asked]) if asked else (None, ())
    found, notes = (
        replace(found, node=verdict),
        (*notes, *sentences.notes_on_source(context, found)),
    )
    if cause := gang.finding:
        advice = _timely(advice_for(cause), found)
        found = replace(found, diagnosis=cause.diagnosis, advice=advice)
    else:
        found = replace(found, feasible=len({each.row for each in gang.result.placed}))
    return replace(found, answer=sentences.of_gang(found, context.pod), notes=notes)


def _timely(advice: Advice | None, found: Explanation) -> Advice | None:
    """A command about the past would be run on the present."""
    return advice if found.current or not advice else replace(advice, commands=())


def _with_remedies(found: Explanation, results: FilterResults) -> Explanation:
    """This comes last, since trying a change disturbs the state that details are read from."""
    context, cause = results.context, find_cause(results)
    rows = sorted(results.nearest_rows, key=lambda row: row != cause.row)[:_NEAREST_SHOWN]
    found = replace(found, diagnosis=cause.diagnosis, nearest=tuple(map(results.verdict, rows)))
    search = SuggestionSearch(results)
    changes = tuple(islice(search, _SUGGESTIONS_MAX))
    if search.stopped_early:
        note = f"Berth stopped after the {search.trials_max} smallest changes; another may work."
        found = replace(found, notes=(*found.notes, note))
    found = replace(found, suggestion=next(iter(changes), None), alternatives=changes[1:])
    found = replace(found, nearest=_nearest_with_suggested(context, found))
    if sentences.room_being_made(found, context):
        return found
    return replace(found, advice=_timely(advice_for(cause), found))


def _reported(context: PodContext, verdict: NodeVerdict) -> Iterator[Reported]:
    """What the plugins know of the node, apart from what its failures already say."""
    row, said = context.table.row_of[verdict.node], {each.detail for each in verdict.failures}
    steering = context.pipeline.steering
    for plugin in (*(steering.filters if steering else ()), *context.pipeline.filters):
        for line in plugin.describe_node(context.pod, context.engine.cluster, row):
            if line not in said:
                yield Reported(verdict.node, type(plugin).__name__, line)


def _nearest_with_suggested(context: PodContext, found: Explanation) -> tuple[NodeVerdict, ...]:
    change = found.suggestion
    if change is None or any(each.node == change.node for each in found.nearest):
        return found.nearest
    suggested = FilterResults(context).verdict(context.table.row_of[change.node])
    return (*found.nearest[: _NEAREST_SHOWN - 1], suggested)


def _compare(
    ranked: tuple[Candidate, ...], placed_on: str | None, asked: str | None
) -> Comparison | None:
    winner = next((each for each in ranked if placed_on in (None, each.node)), None)
    if winner is None:
        return None
    others = [each for each in ranked if each is not winner]
    shown = [each for each in others if each.node == asked] or others[: CANDIDATES_KEPT - 1]
    return Comparison(winner, tuple(shown), sum(each.total == winner.total for each in others))
