"""Finds the pods that would have to leave for a gang to start, and no more than it needs.

It clears a shortlist of nodes in one domain, places just enough members, each where that costs
least, and then puts the pods back, the most important first, for as long as the placement holds.
The lowest priorities are tried alone before higher ones. Last, it tries to do without each victim.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from operator import is_not
from typing import NamedTuple

import numpy as np

from berth.engine.filtering import looks_beyond_node
from berth.engine.gangs.domains import Domain, Topology, nodes_in
from berth.engine.gangs.gang import Goal, PlacedMembers
from berth.engine.gangs.search import Search
from berth.engine.gangs.shapes import Shape
from berth.engine.gangs.slots import Slots, open_to
from berth.engine.gangs.trial import Placed, Trial
from berth.engine.preemption.budgets import beyond_budgets
from berth.engine.preemption.gang_victims import GangVictims
from berth.engine.preemption.victim_cost import VictimCost, importance, victim_cost
from berth.engine.ranking import tie_break
from berth.engine.state.arrays import Mask, Numbers, any_of, only_rows
from berth.engine.state.resources import ResourceIndex, UseByPriority, taken_by
from berth.engine.state.table import PodsByRow
from berth.model.gang import gang_key
from berth.model.pod import Pod
from berth.model.quantity import PODS

# Stored decisions rest on these figures, so they can change only behind a feature.
_PRIORITIES_TRIED, _DOMAINS_COMPARED = 4, 3
_NODES_MIN = 32
"""For each shape, the shortlist has this many nodes, or two for each member."""
_STEPS_MAX, _STEPS_PER_MEMBER = 40_000, 500
"""A step is about 10 µs."""


class Clearance(NamedTuple):
    domain: Domain
    placed: list[Placed]
    victims: list[Pod]
    budget_violations: int = 0


class _OutOfSteps(Exception):
    pass


class EvictionSearch:
    def __init__(
        self,
        trial: Trial,
        shapes: list[Shape],
        slots: Slots,
        topology: Topology,
        goal: Goal,
        below: int,
        may_evict: Callable[[Pod], bool],
    ) -> None:
        """Only pods of a lower priority than `below` may leave. `slots` is with none gone."""
        self._trial, self.shapes, self.slots = trial, shapes, slots
        self._topology, self._goal, self._below, self._may_evict = topology, goal, below, may_evict
        self.cluster, self.table = trial.cluster, trial.cluster.table
        self.gangs = GangVictims(trial.pipeline, trial.cluster)
        self._steps = _STEPS_MAX + _STEPS_PER_MEMBER * goal.total
        self.search = Search(trial, shapes, slots)
        self._ran_out = False
        lower = [p for p in self.table.index(UseByPriority).priorities() if p < below]
        self.thresholds = [p + 1 for p in lower[:-1][: _PRIORITIES_TRIED - 1] + lower[-1:]]

    @property
    def is_limited(self) -> bool:
        return self._ran_out or self.search.is_limited

    def could_help(self) -> bool:
        """Quickly, and by slots alone."""
        return bool(self.thresholds and self._domains(self._slots_below(self._below)))

    def cheapest(self) -> Clearance | None:
        found: list[Clearance] = []
        try:
            for threshold in self.thresholds:
                slots, count = self._slots_below(threshold), len(found)
                for domain in self._domains(slots):
                    found += filter(None, [self._clear(domain, slots, threshold)])
                    if len(found) == count + _DOMAINS_COMPARED:
                        break
                if any(not each.budget_violations for each in found):
                    break
        except _OutOfSteps:
            self._ran_out = True
        return self._sparing(min(found, key=self._cost)) if found else None

    def _sparing(self, found: Clearance) -> Clearance:
        """Places the members anew without each victim in turn, since the others may free enough."""
        with suppress(_OutOfSteps):
            whole = self.gangs.broken_by(found.victims)
            gang_of = {pod.uid: members for members in whole for pod in members}
            for pod in self._in_order(found.victims):
                members = gang_of.get(pod.uid, [pod])
                if pod.terminating or pod.uid != members[0].uid:
                    continue
                self.spend(10 * len(found.victims) + 50 * len(found.placed))
                spared = {each.uid for each in members}
                rest = [each for each in found.victims if each.uid not in spared]
                with self.cluster.transaction() as transaction:
                    for each in rest:
                        transaction.unplace(each.uid)
                    placed = self.search.arrange(found.domain, self._goal) if rest else None
                if placed:
                    found = Clearance(found.domain, placed, rest, len(self.violating(rest)))
        return found

    def _cost(self, found: Clearance) -> tuple[int, VictimCost]:
        staying = [pod for pod in found.victims if not pod.terminating]
        cost = victim_cost(staying, self.cluster.now) if staying else (-(2**63), 0, 0, 0)
        return found.budget_violations, cost

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise _OutOfSteps

    def _slots_below(self, priority: int) -> Slots:
        return Slots(self.shapes, self._trial.pipeline, self.cluster, priority)

    def _domains(self, slots: Slots) -> list[Domain]:
        """Those that could hold the gang. The ones that lack least as they are come first."""
        level = self._topology.widest
        able = self._topology.allowed(level) & (slots.holds(level) >= self._goal.total)
        holds = self.slots.holds(level)
        ranked = sorted((-holds.item(code), level.domains[code]) for code in np.flatnonzero(able))
        return [domain for _, domain in ranked]

    def _clear(self, domain: Domain, slots: Slots, threshold: int) -> Clearance | None:
        self.spend(100)
        evictable = {row: self._evictable(row, threshold) for row in self._shortlist(domain, slots)}
        evictable = {row: self._in_order(pods) for row, pods in evictable.items() if pods}
        if not evictable:
            return None
        self.spend(6 * sum(map(len, evictable.values())))
        with self.cluster.transaction() as transaction:
            for pod in chain.from_iterable(evictable.values()):
                transaction.unplace(pod.uid)
            costs = _Costs(self, evictable)
            placed = self.search.arrange(domain, self._goal, costs.ranks)
            victims = self._victims(placed, evictable) if placed else None
        if not placed or victims is None:
            return None
        victims = self.gangs.with_their_gangs(victims)
        violations = len(self.violating(victims))
        return Clearance(domain, placed, victims, violations)

    def _shortlist(self, domain: Domain, slots: Slots) -> list[int]:
        """For each shape, the nodes that gain most. Those with no gang on them come first."""
        table, within = self.table, nodes_in(self.table, domain)
        has_gangs = table.index(PlacedMembers).by_row > 0
        has_victims = table.index(UseByPriority).below(self._below, PODS) > 0
        wanted: list[tuple[Shape, Mask, int]] = []
        for shape in self.shapes:
            if len(self.shapes) > _NODES_MIN // 2 or not shape.is_uniform:
                self.spend(10 * shape.weight * len(shape.pods))
                about = (shape, self._trial.pipeline, self.cluster)
                wanted += [(shape, open_to(p, *about, evicting=True), 1) for p in shape.pods]
            else:
                wanted.append((shape, slots.by_row(shape) > 0, len(shape.pods)))
        chosen = np.zeros_like(within)
        for shape, nodes, count in wanted:
            gain = np.minimum(slots.by_row(shape) - self.slots.by_row(shape), count)
            ranks = np.array([tie_break(shape.first, table), -gain, has_gangs, gain <= 0])
            rows = np.flatnonzero(
                nodes & within & has_victims & (slots.by_row(shape) > 0) & ~chosen
            )
            most = max(2 * count, _NODES_MIN * count // len(self.search.shape_of))
            chosen[rows[np.lexsort(ranks[:, rows])[:most]]] = True
        return sorted(np.flatnonzero(chosen).tolist(), key=table.names.__getitem__)

    def _evictable(self, row: int, threshold: int) -> list[Pod]:
        own = gang_key(self.shapes[0].first)
        return [
            pod
            for pod in self.table.pods_on[row].values()
            if self.gangs.priority(pod) < threshold
            and (pod.terminating or gang_key(pod) != own)
            and self._may_evict(pod)
        ]

    def _in_order(self, pods: list[Pod]) -> list[Pod]:
        """For putting back: those beyond a budget, the most important, and last any that leave."""
        pods = sorted(pods, key=lambda pod: importance(pod, self.cluster.now))
        pods = self.gangs.in_order_of_reprieve(pods)
        violating = self.violating(pods)
        return sorted(pods, key=lambda pod: (pod.terminating, pod.uid not in violating))

    def violating(self, pods: list[Pod]) -> set[str]:
        staying = [pod for pod in pods if not pod.terminating]
        refused = {pod.uid for pod in staying} & self.cluster.ledger.refused_victims
        return refused.union(beyond_budgets(staying, self.cluster))

    def _victims(self, placed: list[Placed], evictable: PodsByRow) -> list[Pod] | None:
        """A gang that must go whole frees more room, so the rest are then put back anew."""
        row_of = {pod.uid: row for row, pods in evictable.items() for pod in pods}
        returning = self._in_order([*chain.from_iterable(evictable.values())])
        doomed: list[Pod] = []
        while True:
            victims = self._put_back(returning, row_of, placed)
            broken = self.gangs.broken_by(victims or ())
            if victims is None or not broken:
                return None if victims is None else doomed + victims
            going = {pod.uid for pod in broken[-1]}
            doomed += [pod for pod in returning if pod.uid in going]
            returning = [pod for pod in returning if pod.uid not in going]

    def _put_back(
        self, returning: list[Pod], row_of: dict[str, int], placed: list[Placed]
    ) -> list[Pod] | None:
        """Those that do not fit back. Sums decide, but for pods that do more than take room."""
        pipeline, cluster, resources = (
            self._trial.pipeline,
            self.cluster,
            self.table.index(ResourceIndex),
        )
        on_row: defaultdict[int, list[Placed]] = defaultdict(list)
        needs: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for each in placed:
            on_row[each.row].append(each)
            needs[each.row].update(dict(self.search.shape_of[each.pod.uid].demands))
        samples = [shape.first for shape in self.shapes]
        self.spend(len(returning) * (2 + len(samples) // 4))
        affecting = {
            other.uid
            for pod in samples
            for plugin in pipeline.filters
            for other in plugin.affected_by(pod, cluster, returning)
        }
        affecting.update(pod.uid for pod in returning if pod.unreadable)
        nominated = {self.table.row_of.get(name) for name in cluster.ledger.nominations.values()}
        victims = []
        with cluster.transaction() as transaction:
            for pod in returning:
                row = row_of[pod.uid]
                transaction.place(pod, row)
                holds = all(
                    resources.columns(name).exact_free.item(row) >= amount
                    for name, amount in needs.get(row, {}).items()
                    if taken_by(pod, name)
                )
                if holds and (pod.uid in affecting or row in nominated):
                    is_far = any(looks_beyond_node(each, pipeline, cluster) for each in samples)
                    holds = self._holds(placed if is_far else on_row.get(row, []))
                if not holds:
                    transaction.unplace(pod.uid)
                    victims.append(pod)
            # The victims' gangs may have members elsewhere that one of ours must be near.
            for pod in self.gangs.with_their_gangs(victims):
                transaction.unplace(pod.uid)
            return victims if self._holds(placed) else None

    def _holds(self, placed: list[Placed]) -> bool:
        with self.cluster.transaction() as transaction:
            for each in placed:
                weight = self.search.shape_of[each.pod.uid].weight
                self.spend(weight * (5 + self.table.node_count // 1000))
                only = only_rows(self.table.size, [each.row])
                if not any_of(self._trial.verdicts(each.pod, each.within, only).feasible):
                    return False
                self._trial.take(transaction, each)
        return True


class _Costs:
    """By sums: what one more member would cost on each node, beyond those already placed."""

    def __init__(self, owner: EvictionSearch, evictable: PodsByRow) -> None:
        self._owner, self._evictable, self._table = owner, evictable, owner.table
        resources = self._table.index(ResourceIndex)
        names = {name for shape in owner.shapes for name, _ in shape.demands}
        self._room = {name: resources.columns(name).exact_free.copy() for name in names}
        self._rows_of: defaultdict[str | None, set[int]] = defaultdict(set)
        """By `gang_key`."""
        for row, pods in evictable.items():
            for pod in pods:
                self._rows_of[gang_key(pod)].add(row)
        self._reset()

    def _reset(self) -> None:
        self._placed: list[Placed] = []
        self._taken: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._doomed: dict[str, Pod] = {}
        self._ranks: dict[Shape, Numbers] = {}
        self._stale: dict[Shape, set[int]] = {}

    def ranks(self, shape: Shape, placed: list[Placed]) -> Numbers:
        known = len(self._placed)
        if known > len(placed) or any(map(is_not, self._placed, placed)):
            self._reset()
        for each in placed[len(self._placed) :]:
            self._add(each)
        if shape not in self._ranks:
            if len(self._ranks) > _NODES_MIN:
                self._ranks, self._stale = {}, {}
            self._ranks[shape] = np.zeros(self._table.size)
            self._stale[shape] = set(self._evictable)
        usable = self._owner.slots.by_row(shape)
        for row in self._stale[shape] & self._evictable.keys():
            self._ranks[shape][row] = self._rank(shape, row, usable.item(row))
        self._stale[shape] = set()
        return self._ranks[shape]

    def _add(self, placed: Placed) -> None:
        shape = self._owner.search.shape_of[placed.pod.uid]
        victims, _ = self._victims(shape, placed.row)
        self._placed.append(placed)
        self._taken[placed.row].update(dict(shape.demands))
        self._doomed.update((pod.uid, pod) for pod in victims)
        # What a member of a gang costs depends on how many of that gang go already.
        keys = {gang_key(pod) for pod in victims if pod.gang}
        rows = {row for key in keys for row in self._rows_of[key]}
        for stale in self._stale.values():
            stale.update(rows, [placed.row])

    def _victims(self, shape: Shape, row: int) -> tuple[list[Pod], int]:
        """Those that one more member adds, and how many members they make room for."""
        pods = self._evictable.get(row, [])
        self._owner.spend(1 + len(pods) // 4)
        taken, victims = self._taken.get(row, Counter[str]()), []
        spare = {name: self._room[name].item(row) - taken[name] - n for name, n in shape.demands}
        for pod in (pod for pod in pods if pod.uid not in self._doomed):
            if any(0 < taken_by(pod, name) > left for name, left in spare.items()):
                victims.append(pod)
            else:
                spare = {name: left - taken_by(pod, name) for name, left in spare.items()}
        if any(pod.gang for pod in victims):
            members = [pod for pod in self._doomed.values() if pod.gang]
            self._owner.spend(len(members) // 8)
            victims = self._owner.gangs.with_their_gangs(members + victims)
            victims = [pod for pod in victims if pod.uid not in self._doomed]
        more = min((max(spare[name], 0) // n for name, n in shape.demands), default=0)
        return victims, min(1 + more, len(shape.pods))

    def _rank(self, shape: Shape, row: int, free_slots: float) -> float:
        victims, members = self._victims(shape, row)
        staying = [pod for pod in victims if not pod.terminating]
        if not staying:
            # With room to spare and yet no slot, some pod is in the way for another reason.
            return 0.01 if victims else 0 if free_slots or row in self._taken else 0.9 / members
        highest = max(pod.priority for pod in staying)
        level = sum(threshold <= highest for threshold in self._owner.thresholds)
        violations = self._owner.violating([*self._budgeted(staying), *staying])
        return (
            1e7 * bool(violations & {p.uid for p in staying}) + 1e6 * level + len(staying) / members
        )

    def _budgeted(self, pods: list[Pod]) -> Iterable[Pod]:
        """The pods that go already and may use up the same disruption budgets."""
        if not self._owner.cluster.ledger.objects["PodDisruptionBudget"]:
            return ()
        namespaces = {pod.namespace for pod in pods}
        self._owner.spend(len(self._doomed) // 4)
        return (pod for pod in self._doomed.values() if pod.namespace in namespaces)
