"""Finds, on each of some nodes, the fewest and least important pods whose removal makes room.

Like kube-scheduler, it compares the first nodes of the order given. It tries those whose least
possible cost is lowest, until no other can be better, and most searches end there. It is bounded in
steps, not seconds, so that it replays. After `_STEPS_IN_ORDER` it shuffles the rest by the
decision's time, so that a retry reaches other nodes, and passes over those that cannot spare a
budget or a higher priority. At `_STEPS_MAX` it keeps what it has found.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from heapq import heappop, heappush
from itertools import islice
from typing import NamedTuple

from berth.engine.filtering import looks_beyond_node, run_filters
from berth.engine.nominees import Nominees, affecting_rows
from berth.engine.pipeline import Pipeline
from berth.engine.plugin import Rejection
from berth.engine.preemption.budgets import beyond_budgets
from berth.engine.preemption.by_requests import Shortage
from berth.engine.preemption.gang_victims import GangVictims
from berth.engine.preemption.least_cost import LeastCost
from berth.engine.preemption.victim_cost import VictimCost, importance, victim_cost
from berth.engine.state.arrays import only_rows, stable_hash
from berth.engine.state.cluster import Cluster
from berth.engine.state.table import PodsByRow
from berth.engine.verdicts import Verdicts
from berth.model.config import BOUNDED_DECISIONS
from berth.model.kinds import PodDisruptionBudget
from berth.model.limits import filter_weight
from berth.model.pod import Pod

NOT_SEARCHED = "node(s) were not searched for victims, as the search reached its limit"

# A step is about 10 µs. Stored decisions rest on these figures and on what each action is
# charged, so they can change only behind a feature.
_STEPS_IN_ORDER = 50_000
_STEPS_MAX = 80_000
_PODS_CONFIRMED, _STEPS_CONFIRMING = 3000, 25_000
_ROWS_AT_ONCE = 100
# Trials on a node cost the square of its pods. A batch must be a small part of the steps.
_SQUARED_PODS_AT_ONCE = 15_000


class Eviction(NamedTuple):
    row: int
    victims: list[Pod]
    """Those on the row. `GangVictims.with_their_gangs` adds any that must go with them."""
    budget_violations: int


class _Rank(NamedTuple):
    """Less is better."""

    violations: int
    cost: VictimCost
    position: int


_NOTHING = _Rank(2**63, (2**63, 0, 0, 0), 0)


class _OutOfSteps(Exception):
    pass


class VictimSearch:
    """Evicts every pod of lower priority, then brings them back one by one: each that breaks the
    fit is a victim. Where pods only take room, sums decide; elsewhere the filters are run.
    """

    def __init__(
        self, pod: Pod, pipeline: Pipeline, cluster: Cluster, nominees: Nominees, now: datetime
    ) -> None:
        self._pod, self._pipeline, self._cluster = pod, pipeline, cluster
        self._nominees, self._now = nominees, now
        self._violating: set[str] = set()
        """UIDs of the pods whose eviction would break a budget, or has been refused."""
        self._found: list[Eviction] = []
        self._best, self._incurable_count = _NOTHING, 0
        self._position: dict[int, int] = {}
        """Of each row, in the order given."""
        self.gangs = GangVictims(pipeline, cluster)
        self._doomed: set[str] = set()
        """UIDs of the pods that go with their gang in any case, on the row in hand."""
        self._weight = filter_weight(pod, with_numa=bool(cluster.ledger.topologies))
        self._is_bounded = cluster.ledger.has_feature(BOUNDED_DECISIONS)
        self._steps = 0
        self.failures: list[Rejection] = []
        """Why nodes would not do even with all such pods gone, or that they were not searched."""

    def evictions(self, rows: list[int], enough: int, *, only_best: bool) -> list[Eviction]:
        """Until enough rows have one, and one of those is within all budgets.

        With `only_best`, some that can be no better than an earlier one count but are left out.
        """
        with suppress(_OutOfSteps):
            self._search(rows, enough, only_best=only_best)
            return self._found
        unsearched = only_rows(self._cluster.table.size, rows)
        for failure in self.failures:
            unsearched &= ~failure.nodes
        self.failures.append(Rejection(NOT_SEARCHED, unsearched))
        return self._found

    def _search(self, rows: list[int], enough: int, *, only_best: bool) -> None:
        if is_best_first := only_best and self._is_bounded:
            rows = self._confirmed(rows, enough)
        self._position = {row: position for position, row in enumerate(rows)}
        batches = self._best_first(rows, enough) if is_best_first else self._batches(rows)
        curable = (each for batch in self._or_at_random(batches) for each in self._curable(batch))
        for count, (row, victims) in enumerate(curable, 1):
            if victims is None and not (only_best and self._promise(row) > self._best):
                victims = self._shortage.victims(row, self._in_order_of_reprieve([row])[row])
            if victims and self.gangs.matter:
                victims = self._minding_gangs(row, victims)
            if victims:
                self._note(row, victims)
            if count >= enough and not (is_best_first or self._best.violations):
                break

    def _note(self, row: int, victims: list[Pod]) -> None:
        every = self.gangs.with_their_gangs(victims)
        if len(every) > len(victims):
            self._spend(len(every))
            self._violating.update(beyond_budgets(every, self._cluster))
            self._violating.update(self._cluster.ledger.refused_victims)
        violations = sum(victim.uid in self._violating for victim in every)
        self._found.append(Eviction(row, victims, violations))
        rank = _Rank(violations, victim_cost(every, self._now), self._position[row])
        self._best = min(self._best, rank)

    def _promise(self, row: int) -> _Rank:
        """The best that the row could turn out to be."""
        return _Rank(*self._least_cost.on(row), self._position[row])

    def _confirmed(self, rows: list[int], enough: int) -> list[int]:
        """Drops incurable rows from among the first, as they would not count towards `enough`.

        Where that would take long, a row counts until a trial shows it to be incurable.
        """
        pods_on, kept, taken = self._cluster.table.pods_on, list[int](), 0
        if len(rows) <= enough or sum(len(pods_on[r]) for r in rows[:enough]) > _PODS_CONFIRMED:
            return rows
        while len(kept) < enough and taken < len(rows) and self._steps < _STEPS_CONFIRMING:
            more = rows[taken : taken + enough - len(kept)]
            taken += len(more)
            for batch in self._batches(more):
                kept += (row for row, _ in self._curable(batch, only_emptying=True))
        self._incurable_count = 0
        return kept + rows[taken:]

    def _best_first(self, rows: list[int], enough: int) -> Iterator[list[int]]:
        """Of the rows that a search in order would reach, those that could still be the best."""
        queue: list[_Rank] = []
        taken = tried = 0

        def may_spare_budgets() -> bool:
            return not self._best.violations or bool(queue and not queue[0].violations)

        def promising() -> Iterator[int]:
            while queue and queue[0] < self._best:
                yield rows[heappop(queue).position]

        while True:
            wanted = enough + self._incurable_count
            while taken < len(rows) and (taken < wanted or not may_spare_budgets()):
                self._spend(1)
                heappush(queue, self._promise(rows[taken]))
                taken += 1
            # The first row is often the best. If it is not, rows cost less in larger batches.
            batch = next(self._batches(islice(promising(), tried + 1)), None)
            if batch is None:
                return
            tried += len(batch)
            yield batch

    def _minding_gangs(self, row: int, victims: list[Pod]) -> list[Pod]:
        """Empty if one is of a gang that outranks the pod. A gang that goes may spare others."""
        if any(self.gangs.priority(victim) >= self._pod.priority for victim in victims):
            return []
        doomed = {pod.uid for members in self.gangs.broken_by(victims) for pod in members}
        doomed &= self._cluster.table.pods_on[row].keys()
        if not doomed - {victim.uid for victim in victims}:
            return victims
        self._doomed = doomed
        try:
            fewer = self._by_trial([row]).get(row)
        finally:
            self._doomed = set()
        return fewer if fewer and self.gangs.broken_by(fewer) else victims

    def _spend(self, steps: int) -> None:
        self._steps += steps * self._is_bounded
        if self._steps > _STEPS_MAX:
            raise _OutOfSteps

    def _batches(self, rows: Iterable[int]) -> Iterator[list[int]]:
        batch: list[int] = []
        squared_pods = 0
        for row in rows:
            batch.append(row)
            squared_pods += self._weight * len(self._cluster.table.pods_on[row]) ** 2
            # The NUMA filter tries harder among few nodes, so a batch's size can change a verdict.
            is_costly = self._is_bounded and squared_pods > _SQUARED_PODS_AT_ONCE
            if len(batch) == _ROWS_AT_ONCE or is_costly:
                yield batch
                batch, squared_pods = [], 0
        if batch:
            yield batch

    def _or_at_random(self, batches: Iterator[list[int]]) -> Iterator[list[int]]:
        rest = set(self._position)
        for batch in batches:
            if self._steps >= _STEPS_IN_ORDER:
                break
            rest.difference_update(batch)
            yield batch
        else:
            return

        def may_spare_more(row: int) -> bool:
            self._spend(1)
            own, best = self._promise(row), self._best
            return (own.violations > 0, own.cost[0]) < (best.violations > 0, best.cost[0])

        names, salt = self._cluster.table.names, self._now.timestamp()
        shuffled = sorted(rest, key=lambda row: stable_hash(f"{salt} {names[row]}"))
        yield from self._batches(filter(may_spare_more, shuffled))

    def _curable(
        self, rows: list[int], *, only_emptying: bool = False
    ) -> Iterator[tuple[int, list[Pod] | None]]:
        """Each row where evictions make room, with its victims, or None if sums will tell them."""
        about, evictable = (self._pod, self._pipeline, self._cluster), self._evictable(rows)
        self._spend(self._weight * sum(map(len, evictable.values())) // 8)
        affecting = {*affecting_rows(*about, evictable), *self._nominees.affecting}
        needed = [row for row in rows if row in affecting or not self._shortage.curable.item(row)]
        alone = affecting if needed and looks_beyond_node(*about) else set()
        together = [row for row in needed if row not in alone]
        by_trial = partial(self._by_trial, only_emptying=only_emptying)
        tried = by_trial(together) if together else {}
        for row in rows:
            if row not in needed:
                yield row, None
            elif victims := (by_trial([row]) if row in alone else tried).get(row):
                yield row, victims
            else:
                self._incurable_count += 1

    def _by_trial(self, rows: list[int], *, only_emptying: bool = False) -> PodsByRow:
        """The rows take each step together, so they must not affect one another."""
        evictable = self._in_order_of_reprieve(rows)
        self._spend(4 * sum(map(len, evictable.values())))
        with self._cluster.transaction() as transaction:
            for pods in evictable.values():
                for pod in pods:
                    transaction.unplace(pod.uid)
            emptied = self._judge(rows)
            self.failures += emptied.rejections
            victims: PodsByRow = {row: [] for row in evictable if emptied.feasible[row]}
            if only_emptying:
                return {row: evictable[row] for row in victims}
            for step in range(max((len(evictable[row]) for row in victims), default=0)):
                returning = {r: evictable[r][step] for r in victims if step < len(evictable[r])}
                for row, pod in returning.items():
                    transaction.place(pod, row)
                fits = self._judge(list(returning)).feasible
                for row, pod in returning.items():
                    if not fits[row]:
                        transaction.unplace(pod.uid)
                        victims[row].append(pod)
        return victims

    def _judge(self, rows: list[int]) -> Verdicts:
        table, nominations = self._cluster.table, self._cluster.ledger.nominations
        a_run = self._weight * (20 + table.node_count // 100) + len(nominations) // 20
        # A plugin may work out anew each node whose pods have changed.
        self._spend(a_run + sum(15 + len(table.pods_on[row]) // 2 for row in rows))
        among = only_rows(table.size, rows)
        return run_filters(self._pod, self._pipeline, self._cluster, among)

    @cached_property
    def _shortage(self) -> Shortage:
        return Shortage(self._pod, self._pipeline, self._cluster)

    @cached_property
    def _least_cost(self) -> LeastCost:
        return LeastCost(self._pod, self._pipeline, self._cluster, self._now)

    def _evictable(self, rows: list[int]) -> PodsByRow:
        pods_on, priority = self._cluster.table.pods_on, self._pod.priority
        return {row: [p for p in pods_on[row].values() if p.priority < priority] for row in rows}

    def _in_order_of_reprieve(self, rows: list[int]) -> PodsByRow:
        """The most important first, but before them any whose eviction would break a budget."""
        evictable, refused = self._evictable(rows), self._cluster.ledger.refused_victims
        for pods in evictable.values():
            self._spend(len(pods))
            pods.sort(key=lambda pod: importance(pod, self._now))
            if self.gangs.matter:
                pods[:] = self.gangs.in_order_of_reprieve(pods)
            if refused or self._cluster.objects(PodDisruptionBudget):
                self._violating.update(pod.uid for pod in pods if pod.uid in refused)
                self._violating.update(beyond_budgets(pods, self._cluster))
                pods.sort(key=lambda pod: pod.uid not in self._violating)
            if self.gangs.matter:
                own, doomed = self._pod.priority, self._doomed
                pods.sort(key=lambda pod: (self.gangs.priority(pod) < own, pod.uid in doomed))
        return evictable
