"""Makes room for a pod that fits nowhere, by choosing a node and the pods to evict from it."""

from datetime import datetime
from typing import NamedTuple

import numpy as np

from berth.engine.extending import Consultation, Extenders
from berth.engine.filtering import run_filters
from berth.engine.nominees import Nominees
from berth.engine.pipeline import Pipeline
from berth.engine.plugin import Rejection
from berth.engine.plugins.default_preemption import DefaultPreemptionArgs
from berth.engine.preemption.victim_cost import importance, victim_cost
from berth.engine.preemption.victims import Eviction, VictimSearch
from berth.engine.ranking import tie_break
from berth.engine.state.arrays import Mask, any_of, only_rows
from berth.engine.state.changes import Change
from berth.engine.state.cluster import Cluster
from berth.engine.state.resources import UseByPriority
from berth.engine.state.table import NodeTable
from berth.engine.verdicts import Verdicts
from berth.model.extender import Victims
from berth.model.pod import Pod
from berth.model.quantity import PODS

_NO_VICTIMS = "No preemption victims found for incoming pod"


class Preemption(NamedTuple):
    nominated: str | None = None
    victims: tuple[Pod, ...] = ()
    why_not: str | None = None
    searched: bool = False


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
    if nominated := _node_being_cleared(pod, cluster, resolvable):
        why_not = "not eligible due to a terminating pod on the nominated node."
        return Preemption(nominated, why_not=why_not)
    candidates, evictions = _candidates(pod, cluster, resolvable), []
    if searched := any_of(candidates.feasible):
        nominees = Nominees.ahead_of(pod, pipeline, cluster, candidates.feasible)
        search = VictimSearch(pod, pipeline, cluster, nominees, now)
        with cluster.transaction() as transaction:
            transaction.hold_requests(nominees.taking_room)
            rule_out_past_preemption(pod, pipeline, cluster, candidates, list(nominees.affecting))
            rows, wanted = (
                _in_tie_break_order(pod, table, candidates.feasible),
                _candidates_wanted(pipeline, resolvable),
            )
            evictions = search.evictions(rows, wanted, only_best=not extenders.interested)
        if not evictions:
            candidates.reject(search.failures)
    if not evictions:
        candidates.reject([Rejection(_NO_VICTIMS, table.present)])
        return Preemption(why_not=candidates.summary(candidates.reasons()), searched=searched)
    if extenders.interested:
        evictions = yield from _ask_extenders(evictions, extenders, table)
    if not evictions:
        return Preemption(why_not="no candidate node for preemption", searched=True)
    whole = [e._replace(victims=search.gangs.with_their_gangs(e.victims)) for e in evictions]
    return _cheapest(pod, whole, cluster, now)


def may_search(pod: Pod, pipeline: Pipeline, cluster: Cluster) -> Change | None:
    """If the pod fits nowhere and `preempt` would search for victims: what else could help it."""
    if not (pipeline.preemption and pod.may_preempt):
        return None
    if not any_of(cluster.table.index(UseByPriority).below(pod.priority, PODS)):
        return None
    verdicts = run_filters(pod, pipeline, cluster)
    resolvable = verdicts.resolvable()
    if any_of(verdicts.feasible) or _node_being_cleared(pod, cluster, resolvable):
        return None
    return verdicts.wakes_on if any_of(_candidates(pod, cluster, resolvable).feasible) else None


def _cheapest(pod: Pod, evictions: list[Eviction], cluster: Cluster, now: datetime) -> Preemption:
    table, ties = cluster.table, tie_break(pod, cluster.table)
    row, victims, _ = min(
        evictions,
        key=lambda each: (
            each.budget_violations,
            victim_cost(each.victims, now),
            -ties.item(each.row),
        ),
    )
    # While one victim cannot be deleted, each retry would evict the others for nothing.
    victims = [each for each in victims if each.uid in cluster.ledger.refused_victims] or victims
    in_order = tuple(sorted(victims, key=lambda victim: importance(victim, now)))
    return Preemption(table.names[row], in_order, searched=True)


def _node_being_cleared(pod: Pod, cluster: Cluster, resolvable: Mask) -> str | None:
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


def _candidates(pod: Pod, cluster: Cluster, resolvable: Mask) -> Verdicts:
    """The nodes on which evictions could help, and that have a pod to evict."""
    candidates = Verdicts(cluster.table, cluster.table.present)
    candidates.reject([Rejection("Preemption is not helpful for scheduling", ~resolvable)])
    if any_of(candidates.feasible):
        lower_pods = cluster.table.index(UseByPriority).below(pod.priority, PODS)
        candidates.reject([Rejection(_NO_VICTIMS, lower_pods == 0)])
    return candidates


def _in_tie_break_order(pod: Pod, table: NodeTable, nodes: Mask) -> list[int]:
    rows = np.flatnonzero(nodes)
    return list(rows[np.argsort(-tie_break(pod, table)[rows])].tolist())


def _candidates_wanted(pipeline: Pipeline, resolvable: Mask) -> int:
    assert pipeline.preemption is not None
    args: DefaultPreemptionArgs = pipeline.preemption.args
    share = int(np.count_nonzero(resolvable)) * args.min_candidate_nodes_percentage // 100
    return max(args.min_candidate_nodes_absolute, share)


def rule_out_past_preemption(
    pod: Pod, pipeline: Pipeline, cluster: Cluster, candidates: Verdicts, unsure_rows: list[int]
) -> None:
    """Takes the plugins' shortcuts where they give the reason that evicting and judging would."""
    sure = ~only_rows(cluster.table.size, unsure_rows)
    for plugin in pipeline.filters:
        rejections = plugin.filter_past_preemption(pod, cluster)
        if rejections is not None:
            candidates.reject(item._replace(nodes=item.nodes & sure) for item in rejections)
        elif plugin.looks_beyond_node(pod, cluster):
            return  # Evictions can make it fail anywhere, and it would speak before the rest.
        else:
            for rejection in plugin.filter(pod, cluster):
                sure &= ~rejection.nodes


def _ask_extenders(
    evictions: list[Eviction], extenders: Extenders, table: NodeTable
) -> Consultation[list[Eviction]]:
    offered = {
        table.names[row]: Victims(tuple(victim.uid for victim in victims), budget_violations)
        for row, victims, budget_violations in evictions
    }
    kept = yield from extenders.preempt(offered)
    return [
        Eviction(
            table.row_of[name],
            [table.placed[uid][0] for uid in found.uids],
            found.budget_violations,
        )
        for name, found in kept.items()
    ]
