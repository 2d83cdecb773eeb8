"""Makes room for a pod that fits nowhere, by choosing a node and the pods to evict from it."""

from datetime import datetime
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Mask
from berth.engine.cluster import Cluster
from berth.engine.extending import Consultation, Extenders
from berth.engine.filtering import looks_beyond_node, rule_out_past_preemption
from berth.engine.pipeline import Pipeline
from berth.engine.plugin import Rejection
from berth.engine.plugins.default_preemption import DefaultPreemptionArgs
from berth.engine.ranking import luck
from berth.engine.resources import UseByPriority
from berth.engine.verdicts import Verdicts
from berth.engine.victims import find_victims, importance
from berth.model.extender import Victims
from berth.model.pod import Pod
from berth.model.quantity import PODS

_NO_VICTIMS = "No preemption victims found for incoming pod"
_ROWS_AT_ONCE = 100
# Added to each victim's priority, so that one victim more always costs more.
_PRIORITY_OFFSET = 2**31


class Preemption(NamedTuple):
    nominated: str | None = None
    victims: tuple[Pod, ...] = ()
    why_not: str | None = None


def preempt(
    pod: Pod,
    pipeline: Pipeline,
    cluster: Cluster,
    verdicts: Verdicts,
    extenders: Extenders,
    now: datetime,
) -> Consultation[Preemption]:
    table, resolvable = cluster.table, verdicts.resolvable()
    if not pod.may_preempt:
        return Preemption(why_not="not eligible due to preemptionPolicy=Never.")
    if nominated := _still_being_cleared(pod, cluster, resolvable):
        why_not = "not eligible due to a terminating pod on the nominated node."
        return Preemption(nominated, why_not=why_not)
    hopes = _shortlist(pod, pipeline, cluster, verdicts)
    candidates = _candidates(pod, pipeline, cluster, hopes, int(resolvable.sum()), now)
    if not candidates:
        hopes.reject([Rejection(_NO_VICTIMS, table.present)])
        return Preemption(why_not=hopes.summary())
    candidates = yield from extenders.preempt(candidates)
    if not candidates:
        return Preemption(why_not="no candidate node for preemption")
    victims_on = {
        name: sorted((table.placed[uid][0] for uid in found.uids), key=lambda p: importance(p, now))
        for name, found in candidates.items()
    }
    lucks = luck(pod, table)
    node = min(
        candidates,
        key=lambda name: (
            candidates[name].budget_violations,
            *_harm(victims_on[name], now),
            -lucks[table.row_of[name]],
        ),
    )
    return Preemption(node, tuple(victims_on[node]))


def _still_being_cleared(pod: Pod, cluster: Cluster, resolvable: Mask) -> str | None:
    """The pod's nominated node, while earlier victims are still leaving it."""
    node = cluster.ledger.nominations.get(pod.uid)
    row = cluster.table.row_of.get(node or "")
    if row is None or not resolvable[row]:
        return None
    leaving = any(
        uid in cluster.ledger.victims and other.priority < pod.priority
        for uid, other in cluster.table.pods_on[row].items()
    )
    return node if leaving else None


def _shortlist(pod: Pod, pipeline: Pipeline, cluster: Cluster, verdicts: Verdicts) -> Verdicts:
    """Rules out what can be ruled out without visiting a pod."""
    hopes = Verdicts(cluster.table)
    hopes.reject([Rejection("Preemption is not helpful for scheduling", ~verdicts.resolvable())])
    if hopes.feasible.any():
        lower_pods = cluster.table.index(UseByPriority).below(pod.priority, PODS)
        hopes.reject([Rejection(_NO_VICTIMS, lower_pods == 0)])
    if hopes.feasible.any():
        rule_out_past_preemption(pod, pipeline, cluster, hopes)
    return hopes


def _candidates(
    pod: Pod,
    pipeline: Pipeline,
    cluster: Cluster,
    hopes: Verdicts,
    resolvable_count: int,
    now: datetime,
) -> dict[str, Victims]:
    """Searches until there are enough to choose from, one of them within all budgets."""
    assert pipeline.preemption is not None
    args: DefaultPreemptionArgs = pipeline.preemption.args
    enough = max(
        args.min_candidate_nodes_absolute,
        resolvable_count * args.min_candidate_nodes_percentage // 100,
    )
    shortlist = np.flatnonzero(hopes.feasible)
    rows = shortlist[np.argsort(-luck(pod, cluster.table)[shortlist])].tolist()
    step = 1 if rows and looks_beyond_node(pod, pipeline, cluster) else _ROWS_AT_ONCE
    candidates: dict[str, Victims] = {}
    within_budgets = False
    for start in range(0, len(rows), step):
        found, emptied = find_victims(pod, pipeline, cluster, rows[start : start + step], now)
        if not candidates:
            hopes.reject(emptied.rejections)
        for row, victims in found.items():
            candidates[cluster.table.names[row]] = victims
            within_budgets |= not victims.budget_violations
            if within_budgets and len(candidates) >= enough:
                return candidates
    return candidates


def _harm(victims: list[Pod], now: datetime) -> tuple[int, int, int, float]:
    """Less is better. The victims come most important first."""
    return (
        victims[0].priority,
        sum(victim.priority + _PRIORITY_OFFSET for victim in victims),
        len(victims),
        -(victims[0].started or now).timestamp(),
    )
