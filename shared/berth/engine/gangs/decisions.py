"""Turns the result of a gang's attempt into one decision for each member."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from berth.engine.attempt import AttemptResult
from berth.engine.gangs.deciding import HOLDING, SEARCH_LIMITED, GangPlacer, GangResult
from berth.engine.gangs.domains import domain_text
from berth.engine.gangs.eviction import Clearance
from berth.engine.gangs.gang import PREEMPTING, Goal, task_of
from berth.engine.gangs.trial import Placed
from berth.engine.preemption.preempt import Preemption
from berth.engine.state.table import NodeTable
from berth.model.decision import GangAttempt
from berth.model.gang import gang_key
from berth.model.pod import Pod
from berth.words import counted

Part = tuple[Pod, AttemptResult, GangAttempt]


def parts_of(placer: GangPlacer, result: GangResult) -> Iterator[Part]:
    """A gang that starts has no part for a spare member that did not fit. The id is left empty."""
    gang, counted_before = placer.gang, placer.gang.counted
    domain = result.room.domain if result.room else () if result.code else result.domain
    whole = GangAttempt(
        "",
        gang.name,
        gang.minimum,
        members=counted_before + len(placer.waiting),
        counted=counted_before,
        fit=len(result.placed),
        code=result.code,
        domain=dict(domain),
        starvation=result.starvation,
        priority=gang.priority,
    )
    if not result.code:
        spare = _spare(result.placed, gang.goal)
        for pod, _, within, own in result.placed:
            assert own is not None
            yield pod, own, replace(whole, within=dict(within), spare=pod.uid in spare)
        return
    table, message = gang.cluster.table, message_of(gang.name, result)
    reasons = result.reasons or {result.text: table.node_count}
    preemptions = _preemptions(result.room, table) if result.room else {}
    for pod in placer.waiting:
        own = AttemptResult("unschedulable", message, reasons=reasons)
        own.preemption = preemptions.get(pod.uid, own.preemption)
        own.deallocation = result.deallocation if pod is result.left_out else None
        yield pod, own, whole


def message_of(name: str, result: GangResult) -> str:
    message = f"Gang {name} cannot start: {result.text}"
    message += f"; {SEARCH_LIMITED}." if result.is_limited else "."
    if result.left_out:
        message += f" Member {result.left_out.name}: {result.summary}"
    if room := result.room:
        where = counted(len({each.row for each in room.placed}), "node")
        where += f" in {domain_text(room.domain)}" * bool(room.domain)
        if result.code == PREEMPTING:
            return f"{message} preemption: room is being made on {where}."
        if result.starvation == HOLDING:
            message += f" It has waited too long, so it keeps the room that is freed on {where}."
    return message + f" preemption: {result.no_preemption}." * bool(result.no_preemption)


def _spare(placed: list[Placed], goal: Goal) -> set[str]:
    tasks, spare = Counter(task_of(each.pod) for each in placed), set[str]()
    for each in reversed(placed):
        task = task_of(each.pod)
        if len(placed) - len(spare) > goal.total and tasks[task] > goal.tasks.get(task, 0):
            tasks[task] -= 1
            spare.add(each.pod.uid)
    return spare


def _preemptions(room: Clearance, table: NodeTable) -> dict[str, Preemption]:
    """Each victim is charged to a member on its node, or else to one that displaces its gang."""
    first_on = {each.row: each.pod.uid for each in reversed(room.placed)}
    own_node = {v.uid: first_on.get(table.placed[v.uid][1]) for v in room.victims}
    by_gang = {gang_key(v): own_node[v.uid] for v in reversed(room.victims) if own_node[v.uid]}
    victims: dict[str, list[Pod]] = {each.pod.uid: [] for each in room.placed}
    for each in room.victims:
        member = own_node[each.uid] or by_gang.get(gang_key(each)) or room.placed[0].pod.uid
        victims[member].append(each)
    return {
        each.pod.uid: Preemption(table.names[each.row], tuple(victims[each.pod.uid]))
        for each in room.placed
    }
