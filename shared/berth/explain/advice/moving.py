"""Advice to make room on a node: wait for pods that are leaving, or move some."""

import numpy as np
from msgspec.structs import replace

from berth.engine.claim_controller import release_claims
from berth.engine.state.cluster import Cluster
from berth.engine.state.resources import ResourceIndex, taken_by
from berth.events.ledger import Ledger
from berth.events.types import Changed
from berth.explain.advice.commands import kubectl, patch_workload
from berth.explain.answer import Advice, PodMove
from berth.explain.case import Case
from berth.explain.context import PodContext, profile_for
from berth.model.eviction import annotation_against_eviction, local_storage
from berth.model.kinds import PodDisruptionBudget
from berth.model.limits import filter_weight
from berth.model.pod import Pod, full_name
from berth.model.quantity import PODS
from berth.model.reasons import Cause
from berth.model.workload import workload_of
from berth.words import listed, pod_name, titles

# A Job's pod would lose its work, and a pod with no controller would not come back.
_MOVABLE_KINDS = ("ReplicaSet", "ReplicationController", "StatefulSet")
_MOVES_MAX = 5
_NODES_SEARCHED_MAX = 100
_WEIGHT_OF_ALL_TRIALS = 200


def _fits_without(case: Case, others: list[Pod]) -> str | None:
    with case.context.engine.cluster.transaction() as transaction:
        for other in others:
            transaction.unplace(other.uid)
            release_claims(case.context.engine.cluster, other)
        return case.context.decide(case.pod).node


def wait_for_terminating(case: Case) -> Advice | None:
    table = case.context.table
    leaving = [(pod, row) for pod, row in table.placed.values() if pod.terminating]
    node = _fits_without(case, [pod for pod, _ in leaving]) if leaving else None
    if node is None:
        return None
    there = [pod for pod, row in leaving if table.names[row] == node]
    if not (there and _fits_without(case, there) == node):
        there = [pod for pod, _ in leaving]
    return Advice(
        "wait", f"Wait for {titles(there)} to terminate, and it would fit on {node}.", node
    )


def unblock_rollout(case: Case) -> Advice | None:
    """For a Deployment whose first new pod is kept out by the old ones, which wait for it."""
    pod, workload = case.pod, workload_of(case.pod)
    if workload is None or workload.kind != "Deployment" or pod.created is None:
        return None
    neighbours = (p for p, _ in case.context.table.placed.values() if p.namespace == pod.namespace)
    old = sorted((p for p in neighbours if workload_of(p) == workload), key=full_name)
    if not old or any(
        p.controller == pod.controller or p.terminating or not p.created or p.created > pod.created
        for p in old
    ):
        return None
    if _fits_without(case, old[:1]) is None:
        return None
    text = (
        "The pods in its way are its own Deployment's old ones, which stay until it is ready. "
        "Set maxUnavailable to 1, and it would take the place of the first that stops."
    )
    commands = patch_workload(pod, {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}})
    return Advice("unblock-rollout", text, None, commands)


def move_pods(case: Case) -> Advice | None:
    search, best = _MoveSearch(case), None
    for row in case.rows[:_NODES_SEARCHED_MAX]:
        best = search.moves_off(row, len(best) - 1 if best else _MOVES_MAX) or best
        if (best and len(best) == 1) or search.trials_left <= 0:
            break
    if not best:
        return None
    pods, moves = [pod for pod, _ in best], [move for _, move in best]
    ledger, node = case.context.engine.ledger, moves[0].source
    return move_advice(ledger, pods, moves, [node], f" off {node}, and it would fit there", node)


def move_advice(
    ledger: Ledger, pods: list[Pod], moves: list[PodMove], cordoned: list[str], then: str, node: str
) -> Advice:
    """`then` ends the first sentence, and `node` is where the waiting pod would go."""
    places = listed([f"{move.pod} (to {move.target})" for move in moves], _MOVES_MAX)
    # The cordon keeps the replacements from landing where the old pods were.
    deletes = [kubectl("-n", pod.namespace, "delete", "pod", pod.name) for pod in pods]
    commands = (kubectl("cordon", *cordoned), *deletes, kubectl("uncordon", *cordoned))
    visible = all(pod_name(pod) == full_name(pod) for pod in pods)
    text = f"Move {places}{then}."
    if unread := ledger.unread.get("PodDisruptionBudget"):
        text += f" A disruption budget may forbid it, as {unread}."
    return Advice("move-pods", text, node, commands if visible and not unread else (), tuple(moves))


def is_movable(other: Pod, waiting: Pod, cluster: Cluster) -> bool:
    """Whether it may be deleted to make room for the waiting pod, and another node has its room."""
    if other.controller is None or other.controller.kind not in _MOVABLE_KINDS or other.gang:
        return False
    if local_storage(other) or annotation_against_eviction(other):
        return False
    if other.controller.kind == "StatefulSet" and not other.claims:
        return False  # Whatever state it has is on its node.
    if other.terminating or other.node is None or other.priority > waiting.priority:
        return False
    if (other.namespace, workload_of(other)) == (waiting.namespace, workload_of(waiting)):
        return False
    if sum(budget.covers(other) for budget in cluster.objects(PodDisruptionBudget).values()) > 1:
        return False  # The Eviction API refuses such a pod.
    index, roomy = cluster.table.index(ResourceIndex), cluster.table.present.copy()
    roomy[cluster.table.row_of[other.node]] = False
    for name in (*other.requests, PODS):
        roomy &= index.columns(name).exact_free >= taken_by(other, name)
    return bool(np.any(roomy))


class _MoveSearch:
    def __init__(self, case: Case) -> None:
        self._context, self._pod, self._table = case.context, case.pod, case.context.table
        shortages = case.results.with_code(Cause.INSUFFICIENT_RESOURCE, Cause.POD_LIMIT)
        self._resources = [each.figures[0] for each in shortages]
        self._budgets = case.context.engine.cluster.objects(PodDisruptionBudget).values()
        self.trials_left = _WEIGHT_OF_ALL_TRIALS

    def moves_off(self, row: int, most: int) -> list[tuple[Pod, PodMove]] | None:
        """Does as the commands would: cordons the node, places each pod anew, and uncordons."""
        engine, node = self._context.engine, self._context.node(row)
        candidates = [
            p for p in self._table.pods_on[row].values() if is_movable(p, self._pod, engine.cluster)
        ]
        for name, missing in self._shortage(row).items():
            if sum(sorted(taken_by(pod, name) for pod in candidates)[-most:]) < missing:
                return None
        moves: list[tuple[Pod, PodMove]] = []
        with engine.cluster.transaction() as transaction:
            engine.apply(Changed(replace(node, unschedulable=True)))
            while short := self._shortage(row):
                useful = [p for p in candidates if any(taken_by(p, name) for name in short)]
                if not useful or len(moves) == most or self.trials_left <= 0:
                    return None
                other = min(useful, key=lambda pod: self._preference(pod, short))
                candidates.remove(other)
                if not self._within_budgets([other, *(pod for pod, _ in moves)]):
                    continue
                transaction.unplace(other.uid)
                target = self._decide(other) or node.name
                transaction.place(other, self._table.row_of[target])
                if target != node.name:
                    moves.append((other, PodMove(pod_name(other), node.name, target)))
            engine.apply(Changed(node))
            self.trials_left -= filter_weight(self._pod)
            return moves if self._context.decide(self._pod).node == node.name else None

    def _shortage(self, row: int) -> dict[str, int]:
        index = self._table.index(ResourceIndex)
        free = {name: index.columns(name).exact_free.item(row) for name in self._resources}
        missing = {name: taken_by(self._pod, name) - free[name] for name in free}
        return {name: value for name, value in missing.items() if value > 0}

    def _preference(self, other: Pod, short: dict[str, int]) -> tuple[object, ...]:
        """The pod that frees most of what is missing, and then the one that is least missed."""
        freed = sum(min(taken_by(other, name) / value, 1) for name, value in short.items())
        foreign = other.namespace != self._pod.namespace
        size = [taken_by(other, name) for name in short]
        return -freed, other.priority, bool(other.claims), foreign, size, full_name(other)

    def _within_budgets(self, pods: list[Pod]) -> bool:
        return all(
            sum(map(b.covers, pods)) <= b.disruptions_allowed or not b.covers(pods[0])
            for b in self._budgets
        )

    def _decide(self, other: Pod) -> str | None:
        self.trials_left -= filter_weight(other)
        engine, waiting = self._context.engine, replace(other, node=None)
        context = PodContext(
            engine, waiting, profile_for(engine, other.scheduler), self._context.now
        )
        return context.decide(context.pod).node
